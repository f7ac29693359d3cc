"""Levels, slopes and ramps, fitted to stretches of a series."""

import math
from dataclasses import dataclass, replace

import numpy as np

from perfdoctor.stats.change_points import Values, price_of_a_change

_PRICE_OF_A_SLOPE = 0.8  # as a share of a change's, since there is no place to choose
_FEWEST_ON_A_SLOPE = 4


@dataclass
class Piece:
    start: int
    stop: int
    weight: float  # of its points together
    middle: float
    mean: float
    slope: float
    reach: float  # the sum of its points' squared distances from the middle
    variance: float  # of its points about the line
    cost: float

    def value_at(self, place: float) -> float:
        return self.mean + self.slope * (place - self.middle)

    def error_at(self, place: float) -> float:
        from_slope = (place - self.middle) ** 2 / self.reach if self.slope else 0.0
        return math.sqrt(self.variance * (1 / self.weight + from_slope))


class Fitter:
    """Fits any stretch at once, from running sums. A spike has no weight, and a point in a restless stretch less."""

    def __init__(self, values: Values, weights: Values, deviation: float) -> None:
        self.variance = deviation**2
        self.price = price_of_a_change(len(values)) * self.variance
        self._offset = float(values[0])
        x, y = np.arange(len(values), dtype=float), values - self._offset
        terms = np.column_stack([np.ones(len(values)), x, y, x * x, x * y, y * y]) * weights[:, None]
        self._counts = np.concatenate([[0], np.cumsum(weights > 0)])
        self._sums = np.vstack([np.zeros(6), np.cumsum(terms, axis=0)])

    def count(self, start: int, stop: int) -> int:
        return int(self._counts[stop] - self._counts[start])

    def piece(self, start: int, stop: int) -> Piece:
        count = self.count(start, stop)
        weight, x, y, xx, xy, yy = (self._sums[stop] - self._sums[start]).tolist()
        reach, along, squares = xx - x * x / weight, xy - x * y / weight, yy - y * y / weight
        explained = along * along / reach if count >= _FEWEST_ON_A_SLOPE else 0.0
        slope, cost = 0.0, squares
        if explained > _PRICE_OF_A_SLOPE * self.price:
            squares -= explained
            slope, cost = along / reach, squares + _PRICE_OF_A_SLOPE * self.price
        # A restless stretch is judged by its own scatter, and a calm one by the whole series'.
        variance = max(self.variance, squares / max(1.0, count - 1 - bool(slope)))
        return Piece(start, stop, weight, x / weight, self._offset + y / weight, slope, reach, variance, cost)

    def ramp(self, start: int, stop: int, feet: range, tops: range) -> list[Piece]:
        """Return the best unbroken line that is level up to one of `feet`, slopes, and is level from one of `tops`.

        The slope bears the whole cost. A level that would hold no point is left out, and a line that
        is nearly a step gives no pieces.
        """
        foot, top = np.array(feet)[:, None], np.array(tops)[None, :]
        weight, _, y, _, _, yy = self._sums[stop] - self._sums[start]
        n, x, y_on, xx, xy, _ = np.moveaxis(self._sums[top] - self._sums[foot], -1, 0)
        n_after, _, y_after, *_ = np.moveaxis(self._sums[stop] - self._sums[top], -1, 0)
        # Least squares on z, which rises from 0 at the foot to 1 at the top.
        width = top - foot
        z = (x - foot * n) / width + n_after
        reach = (xx - 2 * foot * x + foot * foot * n) / width**2 + n_after - z * z / weight
        along = (xy - foot * y_on) / width + y_after - z * y / weight
        explained = along * along / np.maximum(reach, 1e-9)
        best = np.unravel_index(explained.argmax(), explained.shape)
        rise, squares = float(along[best] / max(reach[best], 1e-9)), float(yy - y * y / weight - explained[best])
        low = self._offset + float(y - rise * z[best]) / weight
        first, last = feet[best[0]], tops[best[1]]
        if self.count(first, last + 1) <= _FEWEST_ON_A_SLOPE:
            return []
        variance = max(self.variance, squares / max(1, self.count(start, stop) - 4))
        slope = replace(self.piece(first, last + 1), slope=rise / (last - first), variance=variance)
        slope.cost = squares + _PRICE_OF_A_SLOPE * self.price
        slope.mean = low + slope.slope * (slope.middle - first)
        levels = [(start, first, low), (last + 1, stop, low + rise)]
        pieces = [slope]
        for begin, end, mean in levels:
            if self.count(begin, end):
                pieces.append(replace(self.piece(begin, end), mean=mean, slope=0.0, variance=variance, cost=0.0))
            else:
                slope.start, slope.stop = min(slope.start, begin), max(slope.stop, end)
        return sorted(pieces, key=lambda piece: piece.start)
