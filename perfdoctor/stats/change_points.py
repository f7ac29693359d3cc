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


def stand_alone(values: Values, deviation: float) -> NDArray[np.bool_]:
    """Return which points lie far from the median of their neighbourhood."""
    padded = np.pad(values, _WINDOW // 2, mode="reflect")
    medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, _WINDOW), axis=1)
    return np.asarray(np.abs(values - medians) > SPIKE_DEVIATIONS * deviation)


def level_starts(values: Values, price: float) -> list[int]:
    """Return where each later level starts, so that the squared errors and a price for each are least in all.

    This is optimal partitioning. A level has at least two points.
    """
    count = len(values)
    if count < 4:
        return []
    sums = np.concatenate([[0.0], np.cumsum(values - values[0])])
    least = np.full(count + 1, np.inf)  # the cost of the best way to cut the first so many points
    least[0] = 0.0
    previous = np.zeros(count + 1, int)
    for stop in range(2, count + 1):
        starts = np.arange(max(0, stop - _LONGEST_LEVEL), stop - 1)
        # The points' own squares are the same for every way to cut them, and are left out.
        costs = least[starts] + price - (sums[stop] - sums[starts]) ** 2 / (stop - starts)
        best = costs.argmin()
        least[stop], previous[stop] = costs[best], starts[best]
    found = []
    start = int(previous[count])
    while start:
        found.append(start)
        start = int(previous[start])
    return found[::-1]
