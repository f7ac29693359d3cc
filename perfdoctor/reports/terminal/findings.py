"""Findings as lines of a terminal."""

from collections.abc import Iterator
from enum import IntEnum

from rich.text import Text

from perfdoctor.analysis.outcomes import PROVED_TOGETHER, SETTING_DIFFERS
from perfdoctor.analysis.proof import SPEED, TOO_WIDE
from perfdoctor.analysis.verdict import is_slower, weighs_alike
from perfdoctor.record.finding import FLAGGED, Finding
from perfdoctor.record.number import listed
from perfdoctor.record.result import Result
from perfdoctor.record.wait import spoken
from perfdoctor.reports.escape import plain
from perfdoctor.reports.phrases import effect_phrase, telling_effects

Line = tuple[int, Text, bool]  # indent, text, and whether it may be wrapped: a command must stay one line to be copied

_STYLES = {"confirmed": "bold red", "likely": "yellow", "possible": "cyan", "ruled-out": "green", "harmless": "dim"}
_DETAIL, _FIX = 13, "Fix: "
_QUOTES, _QUOTE_LENGTH = 3, 200


class Detail(IntEnum):
    BARE = -1
    LEAST = 0
    FEW = 1
    BRIEF = 2
    SHORT = 3
    USUAL = 4
    ALL = 5


# How many causes get an entry of their own, unless more are confirmed. The others are only named.
_ENTRIES = {Detail.BARE: 1, Detail.LEAST: 1, Detail.FEW: 2, Detail.BRIEF: 3, Detail.SHORT: 4}
_FIXES_SHOWN = {Detail.BARE: 1, Detail.LEAST: 2, Detail.FEW: 3}


def finding_lines(result: Result, detail: Detail, quoting: bool = True) -> Iterator[Line]:
    """With `quoting`, a finding that was not measured shows the lines that it rests on."""
    present = [run.name for run in result.runs if run.status != "skipped"]
    measured = any(run.gen_tps for run in result.runs)
    groups = _grouped(result.findings, detail == Detail.ALL, measured)
    # Of the runs in which a cause is as sure, the verdict's subject speaks for it, or else the slowest.
    rates = {run.name: 0.0 if run.name == result.subject else run.gen_tps or 0.0 for run in result.runs}
    groups = [sorted(group, key=lambda it: (it.status != group[0].status, rates.get(it.run, 0.0))) for group in groups]
    leading = [group for group in groups if not group[0].root]
    shared = [group for group in leading if measured and detail < Detail.ALL and _is_shared(group, result)]
    leading = [group for group in leading if group not in shared]
    named: list[list[Finding]] = []
    if detail in _ENTRIES:
        confirmed = sum(group[0].status == "confirmed" for group in leading)
        count = max(_ENTRIES[detail], min(confirmed, {Detail.BARE: 1, Detail.LEAST: 3}.get(detail, 4)))
        entries = [group for group in leading if group[0].status in FLAGGED][:count]
        leading, named = entries, [group for group in leading if group not in entries]
    for group in leading:
        yield from _entry(group, present, detail, quoting=detail == Detail.ALL or (quoting and not measured))
        for consequence in (other[0] for other in groups if detail >= Detail.SHORT):
            if consequence.root == group[0].cause and any(finding.run == consequence.run for finding in group):
                yield _detail(f"Leads to {consequence.cause}: {consequence.summary}")
                yield from (_detail(f"> {line}", "dim") for line in consequence.evidence if detail == Detail.ALL)
    for status in _STYLES:
        if causes := [group[0].cause for group in named if group[0].status == status]:
            yield 2, _status(status) + Text(plain(", ".join(causes))), True
    if shared:
        everywhere = ", ".join(group[0].cause for group in shared)
        yield text_line(f"In every run, so no part of a gap: {everywhere}", "dim")


def _grouped(findings: list[Finding], verbose: bool, measured: bool) -> list[list[Finding]]:
    """A cause in several runs is one entry, which its best-ranked finding leads."""
    groups: dict[object, list[Finding]] = {}
    for index, finding in enumerate(findings):
        key: object = (finding.cause, finding.status, finding.root)
        if verbose:
            key = index if finding.effects else (key, finding.summary, finding.fix)
        elif finding.cause == SETTING_DIFFERS:
            key = (key, finding.status == "confirmed" and finding.fix)
        elif measured:
            key = finding.cause
        groups.setdefault(key, []).append(finding)
    return list(groups.values())


def _is_shared(group: list[Finding], result: Result) -> bool:
    """Whether there is a gap, and this untested condition holds on both sides of it."""
    measured = {run.name for run in result.runs if run.gen_tps}
    costs = {finding.run: finding.weight for finding in group if finding.status in ("likely", "possible")}
    everywhere = measured <= set(costs) and weighs_alike(min(costs.values()), max(costs.values()))
    return everywhere and any(is_slower(gap) for gap in result.comparisons if gap.metric in SPEED)


def _entry(group: list[Finding], present: list[str], detail: Detail, quoting: bool) -> Iterator[Line]:
    first = group[0]
    alike = [finding for finding in group if finding.status == first.status]
    runs = list(dict.fromkeys(finding.run for finding in alike))
    where = "" if len(present) == 1 else " in every run" if len(runs) == len(present) else f" in {listed(runs)}"
    heading = _status(first.status) + Text.assemble((plain(first.cause), "bold"), (plain(where), "dim"))
    if first.status in FLAGGED and (seconds := sum(finding.seconds or 0.0 for finding in alike)):
        heading.append(f", about {spoken(seconds)}")
    if first.status == "confirmed" and detail <= Detail.LEAST:
        heading.append("".join(f": {effect_phrase(effect)}" for effect in telling_effects(first.effects)[:1]))
    yield 2, heading + Text(f": {_effects(first)}" if first.status == "ruled-out" else ""), True
    if first.status in FLAGGED or detail == Detail.ALL:
        yield from _details(first, quoting, detail)
        yield from _fixes([finding for finding in group if finding.status in FLAGGED] or [first], detail)
    elif first.status == "harmless" or first.cause == SETTING_DIFFERS:
        yield _detail(first.summary, "dim")
        if first.status == "harmless" and first.fix and detail >= Detail.USUAL:
            yield _detail(f"A little better: {first.fix}", "dim")
    if detail < Detail.USUAL:
        return
    if first.effects and len(alike) > 1:
        yield _detail(f"The figures are for {first.run}; --verbose gives each its own.", "dim")
    if others := [f"{finding.status.replace('-', ' ')} in {finding.run}" for finding in group if finding not in alike]:
        yield _detail(f"It is {', '.join(others)}.", "dim")


def _status(status: str) -> Text:
    return Text.assemble((f"{status.replace('-', ' '):<11}", _STYLES[status]))


def _details(finding: Finding, quoting: bool, detail: Detail) -> Iterator[Line]:
    verbose, confirmed = detail == Detail.ALL, finding.status == "confirmed"
    if detail > Detail.FEW or not confirmed:
        unchosen = " (a default that you never chose)" if detail >= Detail.SHORT else " (a default)"
        yield _detail(finding.summary + unchosen * finding.from_default)
    for line in finding.evidence[: None if verbose else _QUOTES] if quoting else []:
        yield _detail(f"> {line if verbose or len(line) <= _QUOTE_LENGTH else line[:_QUOTE_LENGTH] + '…'}", "dim")
    if confirmed:
        yield from [_detail(f"Measured: {_effects(finding)}")] * (detail > Detail.LEAST)
    elif finding.open_reason == TOO_WIDE and finding.effects:
        yield _detail(f"Not settled yet: {_effects(finding)}")
    elif finding.open_reason == PROVED_TOGETHER:
        yield _detail(f"Open: {finding.open_reason}")
    elif finding.open_reason and (quoting or finding.effects or finding.status == "possible"):
        so_far = f": {_effects(finding)}" if finding.effects else ""
        yield _detail(f"{'Open' if finding.effects else 'To settle it'}: {finding.open_reason}{so_far}")


def _fixes(findings: list[Finding], detail: Detail) -> Iterator[Line]:
    """Yield each different fix of one cause, with the runs that it is for."""
    runs_by_fix: dict[str, list[str]] = {}
    for finding in findings:
        if finding.fix:
            runs_by_fix.setdefault(finding.fix, []).append(finding.run)
    is_for_all = len(runs_by_fix) == 1 and all(finding.fix for finding in findings)
    shown = list(runs_by_fix.items())[: _FIXES_SHOWN.get(detail)]
    for fix, runs in shown:
        label = _FIX if is_for_all else f"Fix for {listed(list(dict.fromkeys(runs)))}: "
        for index, line in enumerate(fix.splitlines()):
            text = Text.assemble("" if index else plain(label), (plain(line), "bold"))
            yield _DETAIL + len(_FIX) * bool(index), text, not _is_command(line)
    if findings[0].behaviour and findings[0].status != "confirmed":
        yield _detail(f"This also changes: {findings[0].behaviour}")


def _is_command(line: str) -> bool:
    return any(word in line for word in ("pip install", "cmake ", "CMAKE_ARGS"))


def _effects(finding: Finding) -> str:
    return ", ".join(effect_phrase(effect) for effect in telling_effects(finding.effects))


def _detail(text: str, style: str = "") -> Line:
    return text_line(text, style, _DETAIL)


def text_line(text: str, style: str = "", indent: int = 2) -> Line:
    return indent, Text(plain(text), style), True


def command_lines(command: str) -> Iterator[Line]:
    return ((4, Text(plain(line), "bold"), False) for line in command.splitlines())
