"""Ways to make a recording smaller that leave its figures and findings as they are."""

import re
from collections.abc import Iterator
from dataclasses import replace

from perfdoctor.analysis.figures.usage import usage_by_phase
from perfdoctor.record.recording import Recording, Run

_LONGEST_LINE = 300
_TROUBLE = re.compile(r"(?i)warn|error|fail")
_OF_THE_MODEL = ("n_layer", "n_embd", "n_vocab", "n_expert", "n_ctx_train", "architecture", "model_name")


def gist_of(run: Run, most: int) -> str:
    """The lines that the facts and findings were read from and the last ones, each kind once, in the log's order."""
    lines = [line for line in run.log.split("\n") if line.strip()] or run.last_lines
    kinds = {re.sub(r"[\d\s]+", " ", line): at for at, line in enumerate(lines)}
    quoted = [text for name, texts in run.facts.quotes.items() if name not in _OF_THE_MODEL for text in texts]

    def weight(at: int) -> tuple[bool, bool, int]:
        neat = " ".join(lines[at].split())
        return at >= len(lines) - 5 or bool(_TROUBLE.search(neat)), any(text in neat for text in quoted), at

    chosen = sorted(sorted(kinds.values(), key=weight)[-most:]) if len(lines) > most else range(len(lines))
    rest = [f"[{len(lines) - len(chosen):,} more lines are in the .zip attachment]"] * (len(chosen) < len(lines))
    return "\n".join([*(lines[at][:_LONGEST_LINE] for at in chosen), *rest])


def ends_of(log: str, characters: int) -> str:
    """A log's start, which tells of the load, and its end, which tells how it went."""
    if len(log) <= characters:
        return log
    head, tail = log[: characters * 2 // 3], log[-(characters // 3) :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    return f"{head}\n[{len(log) - len(head) - len(tail):,} characters left out]\n{tail}"


def ever_smaller(recording: Recording) -> Iterator[tuple[Recording, int, list[str]]]:
    """The recording, then smaller ones: each with the step at which to take its samples for CSV, and what was cut."""
    yield recording, 1, []
    recording, logs_cut = _with_short_logs(recording, 200_000)
    if logs_cut:
        yield recording, 1, logs_cut
    values = sum(12 + len(each.cpu_per_core or []) + 10 * len(each.gpus) for each in recording.samples)
    step = 1 + values // 1_000_000
    samples_cut = [f"samples.csv holds one sample in {step}"] if step > 1 else []
    if samples_cut:
        yield recording, step, logs_cut + samples_cut
    runs = dict.fromkeys(each.run for each in recording.samples if each.run)
    totals = [
        replace(total, run=run, phase=phase)
        for run in runs
        for phase, total in usage_by_phase(recording.samples, run).items()
    ]
    samples_cut.append("the recording holds one summed sample for each run and phase; the page was drawn from them all")
    recording = replace(recording, samples=totals)
    yield recording, step, logs_cut + samples_cut
    recording, more_cut = _with_short_logs(recording, 10_000)
    yield recording, step, (more_cut or logs_cut) + samples_cut


def _with_short_logs(recording: Recording, characters: int) -> tuple[Recording, list[str]]:
    long = sum(len(run.log) > characters for run in recording.runs)
    runs = [replace(run, log=ends_of(run.log, characters)) for run in recording.runs]
    return replace(recording, runs=runs), [f"{long} of the logs keep only their start and end"] if long else []
