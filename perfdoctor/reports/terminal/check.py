"""A checkup in a terminal."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from rich.console import Console
from rich.text import Text

from perfdoctor.record.checkup import Checkup, GpuUse
from perfdoctor.record.result import RunSummary
from perfdoctor.reports.escape import plain
from perfdoctor.reports.terminal.findings import Detail, Line, command_lines, finding_lines, text_line
from perfdoctor.reports.terminal.machine import Row, host_rows, model_rows
from perfdoctor.reports.terminal.result import print_lines
from perfdoctor.reports.terminal.serving import next_step_lines, print_serving

_LABEL_WIDTH = 15
_BELOW = "build it for this machine, as below"
_STARTED = {"systemd": ", as a systemd service", "snap": ", as a snap"}
_STARTED |= dict.fromkeys(("docker", "compose"), ", in a container")
_FIRST_REAL_BUILD = 500  # a packager's shallow clone counts from 1


def print_checkup(checkup: Checkup, console: Console, verbose: bool = False) -> None:
    if checkup.running and not verbose:
        print_serving(checkup, console)
        return
    result, model, fit = checkup.result, checkup.model, checkup.fit
    print_lines(console, [text_line(result.verdict, "bold", 0)])
    notes = [("Note", note) for note in result.notes]
    for rows in (
        host_rows(checkup.host),
        model_rows(model, fit) if model and fit else [],
        _engine_rows(checkup),
        notes,
    ):
        print_rows(console, rows)
    # The reinstall command is shown with what it needs, so its finding would only repeat it.
    commands = {use.command for use in checkup.gpu_use if use.command}
    findings = [
        replace(each, fix=_BELOW) if (each.fix or "").endswith(tuple(commands)) else each for each in result.findings
    ]
    others = replace(result, findings=[finding for finding in findings if finding.cause != "cpu-only-build"])
    for section in (
        finding_lines(others, Detail.ALL if verbose else Detail.USUAL),
        *map(_reinstall_lines, _by_command(checkup.gpu_use)),
        *(next_step_lines(serving, result.findings) for serving in checkup.running),
    ):
        if lines := list(section):
            console.print()
            print_lines(console, lines)


def print_what_next(checkup: Checkup, console: Console) -> None:
    """Say what to type when no server is running."""
    has_an_engine = any(run.status == "ok" for run in checkup.result.runs)
    purpose = "To measure a model in each engine" if has_an_engine else "To see perfdoctor at work without an engine"
    console.print()
    print_lines(console, [text_line(f"No server is running. Start yours and run perfdoctor again. {purpose}:")])
    print_lines(console, command_lines("perfdoctor compare MODEL" if has_an_engine else "perfdoctor demo"))


def print_rows(console: Console, rows: Iterable[Row]) -> None:
    for number, (label, words) in enumerate(rows):
        if number == 0:
            console.print()
        width = max(20, console.width - 2 - _LABEL_WIDTH)
        # A path must stay whole to be copied.
        wrapped = textwrap.wrap(" ".join(plain(words).split()), width, break_long_words=False, break_on_hyphens=False)
        for index, part in enumerate(wrapped):
            console.print(Text.assemble((f"  {'' if index else label:<{_LABEL_WIDTH}}", "cyan"), part), soft_wrap=True)


def _engine_rows(checkup: Checkup) -> Iterator[Row]:
    uses = {use.run: use for use in checkup.gpu_use}
    described: dict[tuple[str, ...], str] = {}
    for run in checkup.result.runs:
        if run.status == "skipped":
            yield run.name, f"not found: {run.reason}"
            continue
        yield run.name, run.command
        use = uses[run.name]
        # On a machine without a GPU the verdict has said it all.
        telling = run.status == "failed" or use.uses_gpu or checkup.host.gpus or run.facts.host_app
        lines = (*_build(run, checkup), *([use.reason] if telling else []))
        first = described.setdefault(lines, run.name)
        yield from (("", line) for line in (lines if first == run.name else [f"the same as {first}"]))


def _build(run: RunSummary, checkup: Checkup) -> Iterator[str]:
    facts = run.facts
    version = [f"binding {facts.binding_version}"] if facts.binding_version else []
    version += [f"build {facts.build}"] if (facts.build or 0) >= _FIRST_REAL_BUILD else []
    version += [f"commit {facts.commit}"] if facts.commit else []
    version += [f"backends: {', '.join(facts.backends)}"] if facts.backends else []
    if facts.host_app:
        yield f"version {facts.host_version or 'unknown'}" + _STARTED.get(facts.launcher or "", "")
        if variables := [f"{name}={value}" for name, value in facts.host_settings.items() if name.isupper()]:
            yield " ".join(variables)
    elif version:
        yield "; ".join(version)
    if devices := Counter(f"{device.name} ({device.backend})" for device in facts.devices):
        yield "sees " + ", ".join(f"{count} x {name}" if count > 1 else name for name, count in devices.items())
    if simd := checkup.simd.get(run.name):
        unused = f"; unused: {' '.join(simd.unused)}" if simd.unused else ""
        yield f"SIMD: {' '.join(simd.used) or 'none that counts'}{unused}"


def _by_command(uses: list[GpuUse]) -> list[list[GpuUse]]:
    commands = dict.fromkeys(use.command for use in uses if use.command)
    return [[use for use in uses if use.command == command] for command in commands]


def _reinstall_lines(uses: list[GpuUse]) -> Iterator[Line]:
    names = " and ".join(use.run for use in uses)
    if wheel := uses[0].wheel:
        yield 2, Text(f"To install {names} prebuilt for this GPU:"), True
        yield 4, Text(plain(wheel), "bold"), False
        if "/cu1" in wheel:
            yield 4, Text("It needs the runtime libraries of that CUDA release, but no compiler."), True
    yield 2, Text(f"{'Or to' if wheel else 'To'} build {names} for this machine:"), True
    yield from (text_line(step, indent=4) for step in uses[0].first)
    yield 4, Text(plain(uses[0].command or ""), "bold"), False
