"""The steps, the creep and the spikes in a series of logarithms."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from perfdoctor.stats.change_points import noise_of
from perfdoctor.stats.decision import ALPHA
from perfdoctor.stats.lines import Piece
from perfdoctor.stats.pieces import pieces_of
from perfdoctor.stats.sequential import critical

# Smaller moves are real on a steady GPU, but nobody would act on them. Small steps still add up to a creep.
LEAST_STEP, LEAST_CREEP = 0.01, 0.02
# For a place that the search chose. Its price has already paid for most of that choice.
_STRICT_ALPHA = 0.003


@dataclass
class Move:
    before: int
    after: int
    log: float
    margin: float  # half of its 95% interval


@dataclass
class Trend:
    noise: float
    fitted: list[float]
    spikes: list[int]
    steps: list[Move] = field(default_factory=list)
    creeps: list[Move] = field(default_factory=list)
    latest: Move | None = None  # a last point that stands alone. The next one will tell a spike from a step.


def trend_of(logs: Sequence[float], marks: Collection[int] = ()) -> Trend:
    """`marks` are the points before which something is known to have changed, so that one point can show a step."""
    values, marks = np.array(logs, dtype=float), set(marks)
    noise = noise_of(values, marks)
    pieces, spikes = pieces_of(values, marks, noise.deviation)
    fitted = [piece.value_at(place) for piece in pieces for place in range(piece.start, piece.stop)]
    trend = Trend(noise.deviation, fitted, spikes)

    def move(before: int, after: int, log: float, error: float, least: float, alpha: float) -> list[Move]:
        is_sure = abs(log) >= max(least, error * critical(noise.freedom, alpha))
        return [Move(before, after, log, error * critical(noise.freedom, ALPHA))] if is_sure else []

    stretches = [pieces[:1]]  # of the pieces between two steps
    for after in pieces[1:]:
        before, gap = stretches[-1][-1], after.start - 0.5
        error = math.hypot(before.error_at(gap), after.error_at(gap))
        alpha = ALPHA if after.start in marks else _STRICT_ALPHA
        step = move(after.start - 1, after.start, after.value_at(gap) - before.value_at(gap), error, LEAST_STEP, alpha)
        trend.steps += step
        if step or after.start in marks:
            stretches.append([])
        stretches[-1].append(after)
    for stretch in stretches:
        trend.creeps += move(*_creep_along(stretch), LEAST_CREEP, _STRICT_ALPHA)
    if (last := len(values) - 1) in spikes:
        piece = pieces[-1]
        error = math.hypot(piece.error_at(last), math.sqrt(piece.variance))
        departure = move(last - 1, last, logs[last] - fitted[last], error, LEAST_STEP, ALPHA)
        trend.latest = next(iter(departure), None)
    return trend


def _creep_along(stretch: list[Piece]) -> tuple[int, int, float, float]:
    """Return where the movement starts and ends, its size and its error. Level ends are no part of it."""
    first, last = stretch[0], stretch[-1]
    if first is last:
        length = last.stop - 1 - first.start
        error = length * math.sqrt(first.variance / first.reach) if first.slope else 0.0
        return first.start, last.stop - 1, length * first.slope, error
    start = first.start if first.slope else first.stop - 1
    end = last.stop - 1 if last.slope else last.start
    return start, end, last.value_at(end) - first.value_at(start), math.hypot(first.error_at(start), last.error_at(end))
