"""Where a series of logarithms changes its level, and which of its points stand alone."""

import math
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from perfdoctor.stats.estimate import Straying, scatter
from perfdoctor.stats.processes import pooled

Values = NDArray[np.float64]

SPIKE_DEVIATIONS = 3.5
# In a window of five, two neighbours cannot move the median, so a level needs three points unless it is at an end.
_WINDOW = 5
_SLIGHT = 0.1  # of the range within that window
# A stretch of this many points has a noise of its own if that is so many times the whole series'.
_RESTLESS_WINDOW, _RESTLESS = 15, 2.5
_MOST_LOCAL_NOISE = 0.05  # wilder stretches are mostly several steps close together
_DEVIATIONS_A_MEDIAN = 1.4826
# What a point is taken to stray by, which matters only in a series too short to show it.
_ASSUMED = Straying(0.03, 0.25)
_ASSUMED_FREEDOM = 3.5
# The search cuts a longer level somewhere, which keeps its time linear. Such pieces are joined again afterwards.
_LONGEST_LEVEL = 400


def noise_of(values: Values, marks: Collection[int]) -> Straying:
    """Return how far a point strays, from the moves between neighbours. Steps and spikes are too few to matter."""
    moves = np.delete(np.diff(values), [mark - 1 for mark in marks])
    # A median of overlapping moves is worth about half as many degrees of freedom as there are moves.
    seen = Straying(scatter(moves.tolist()) / math.sqrt(2), max(0, len(moves) - 1) / 2)
    both = pooled([_ASSUMED, seen])
    return Straying(both.deviation, both.freedom + _ASSUMED_FREEDOM)


def price_of_a_change(count: int) -> float:
    """Return the variances that a change must explain. Noise offers more chances in a longer series."""
    return 5 + 4 * math.log(count)


def local_noise(values: Values, deviation: float) -> Values:
    """Return the noise at each point: the whole series', but for stretches that are plainly more restless."""
    if len(values) <= _RESTLESS_WINDOW:
        return np.full(len(values), deviation)
    moves = np.diff(values)
    windows = _windows(np.append(moves, moves[-1]), _RESTLESS_WINDOW)
    spreads = np.median(np.abs(windows - np.median(windows, axis=1, keepdims=True)), axis=1)
    local = np.minimum(spreads * _DEVIATIONS_A_MEDIAN / math.sqrt(2), _MOST_LOCAL_NOISE)
    return np.where(local > _RESTLESS * deviation, local, deviation)


def stand_alone(values: Values, noise: Values) -> NDArray[np.bool_]:
    """Return which points lie far from the median of their neighbourhood. Beside a leap, a slight miss is not far."""
    windows = _windows(values, _WINDOW)
    misses = np.abs(values - np.median(windows, axis=1))
    return np.asarray(misses > np.maximum(SPIKE_DEVIATIONS * noise, _SLIGHT * np.ptp(windows, axis=1)))


def _windows(values: Values, width: int) -> Values:
    return np.lib.stride_tricks.sliding_window_view(np.pad(values, width // 2, mode="reflect"), width)


def level_starts(values: Values, weights: Values, price: float) -> list[int]:
    """Return where each later level starts, so that the squared errors and a price for each are least in all.

    This is optimal partitioning. A level has at least two points.
    """
    count = len(values)
    if count < 4:
        return []
    sums = np.concatenate([[0.0], np.cumsum(weights * (values - values[0]))])
    masses = np.concatenate([[0.0], np.cumsum(weights)])
    least = np.full(count + 1, np.inf)  # the cost of the best way to cut the first so many points
    least[0] = 0.0
    previous = np.zeros(count + 1, int)
    for stop in range(2, count + 1):
        starts = np.arange(max(0, stop - _LONGEST_LEVEL), stop - 1)
        # The points' own squares are the same for every way to cut them, and are left out.
        costs = least[starts] + price - (sums[stop] - sums[starts]) ** 2 / (masses[stop] - masses[starts])
        best = costs.argmin()
        least[stop], previous[stop] = costs[best], starts[best]
    found = []
    start = int(previous[count])
    while start:
        found.append(start)
        start = int(previous[start])
    return found[::-1]
