"""What a machine's earlier gates show of its noise: between processes, and between jobs."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median_low

from perfdoctor.record.history import Entry
from perfdoctor.record.recording import Metric, ProcessSpread
from perfdoctor.stats.decision import ALPHA
from perfdoctor.stats.estimate import Straying
from perfdoctor.stats.processes import pooled
from perfdoctor.stats.sequential import critical

_LATEST_JOBS = 20
_LEAST_MOVES = 2
_LEAP = 6  # times the usual move
# Two jobs that agree closely are no promise that a third will.
_LEAST_DRIFT = 0.005


def jobs_like(entry: Entry, entries: Sequence[Entry]) -> list[Entry]:
    """Return the other gates that did this one's work on this kind of machine, with the settings of either side."""
    settings = [side.settings for side in (entry.baseline, entry.candidate) if side]
    gates = (each for each in entries if each.baseline and each.id != entry.id)
    return [each for each in gates if each.did_the_work_of(entry) and each.candidate.settings in settings]


def known_spreads(jobs: list[Entry]) -> list[ProcessSpread]:
    """Return how far processes strayed in the latest of these jobs, for each metric and schedule."""
    seen: dict[tuple[Metric, bool], list[Straying]] = {}
    for job in jobs[-_LATEST_JOBS:]:
        for each in job.spreads:
            seen.setdefault((each.metric, each.side_by_side), []).append(Straying(each.deviation, each.freedom))
    together = {key: pooled(strayings) for key, strayings in seen.items()}
    return [ProcessSpread(*key, each.deviation, each.freedom) for key, each in together.items()]


def known_drift(jobs: list[Entry], metric: Metric) -> float | None:
    """Return the share by which the machine may move from one job to another, or None if too few jobs show it.

    A job's baseline is mostly the last job's candidate, or else its baseline again. Whichever of the two has moved
    less over the jobs is taken to be the same build, and its moves to be the machine's.
    """
    timed = [job for job in jobs if _opening(job, metric) and metric in job.candidate.figures][-_LATEST_JOBS:]
    neighbours = list(pairwise(timed))
    from_candidate = [_opening(job, metric) / last.candidate.figures[metric] for last, job in neighbours]
    from_baseline = [_opening(job, metric) / _opening(last, metric) for last, job in neighbours]
    readings = [_moves_of_the_machine(ratios, neighbours) for ratios in (from_candidate, from_baseline)]
    moves = min(readings, key=_root_mean_square)
    if len(moves) < _LEAST_MOVES:
        return None
    return max(_LEAST_DRIFT, math.expm1(min(_root_mean_square(moves) * critical(len(moves), ALPHA), 1.0)))


def _moves_of_the_machine(ratios: list[float], neighbours: list[tuple[Entry, Entry]]) -> list[float]:
    """Return the moves as logarithms. A job with a saved baseline ran only a new build, so its leap is left out."""
    moves = [abs(math.log(ratio)) for ratio in ratios]
    leap = _LEAP * max(median_low(moves or [0.0]), _LEAST_DRIFT)
    return [
        move
        for move, (last, job) in zip(moves, neighbours, strict=True)
        if move < leap or (last.paired and job.paired) or last.candidate.is_same_as(job.candidate)
    ]


def _opening(job: Entry, metric: Metric) -> float:
    """Return the figure of the oldest build that the job itself measured, or 0."""
    side = job.baseline if job.paired and job.baseline else job.candidate
    return side.figures.get(metric, 0.0)


def _root_mean_square(moves: list[float]) -> float:
    return math.sqrt(fmean(move * move for move in moves)) if moves else math.inf
