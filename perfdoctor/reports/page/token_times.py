"""How long each token took, as one histogram a run on a shared axis."""

from collections import Counter
from dataclasses import dataclass

from perfdoctor.record.recording import Recording
from perfdoctor.record.result import Result, RunSummary
from perfdoctor.reports.page.axis import Axis

_BINS = 80


@dataclass
class Histogram:
    run: RunSummary
    path: str  # in a square of 100


def histograms(recording: Recording, result: Result) -> tuple[Axis, list[Histogram]] | None:
    waits = {run.name: _waits_ms(recording, run.name) for run in result.runs if run.token_ms}
    pooled = sorted(wait for each in waits.values() for wait in each if wait > 0)
    if not pooled:
        return None
    # Chunks that arrive together would stretch the axis to microseconds. They join the first bin; stalls all show.
    axis = Axis(
        max(pooled[len(pooled) // 100], pooled[len(pooled) // 2] / 30) / 1.3, pooled[-1] * 1.3, logarithmic=True
    )
    return axis, [Histogram(run, _path(waits[run.name], axis)) for run in result.runs if waits.get(run.name)]


def _waits_ms(recording: Recording, run: str) -> list[float]:
    slices = [s for s in recording.slices if s.run == run and s.stage == "compare" and s.kind != "warmup"]
    return [
        1000 * (answer.times[index] - answer.times[index - 1]) / count
        for piece in slices
        for answer in piece.answers
        for index, count in enumerate(answer.tokens)
        if index and count > 0
    ]


def _path(waits: list[float], axis: Axis) -> str:
    counts = Counter(min(_BINS - 1, int(axis.at(wait) * _BINS / 100)) for wait in waits)
    tallest, width = max(counts.values()), 100 / _BINS
    return "".join(
        f"M{place * width:g} 100v-{max(5, 92 * count / tallest):.1f}h{0.85 * width:g}V100z"  # one stall stays visible
        for place, count in sorted(counts.items())
    )
