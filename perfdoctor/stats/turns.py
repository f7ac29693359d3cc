"""Two sides that took turns, a whole load apart. A turn is one observation, and the machine moves between turns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from perfdoctor.stats.estimate import ENOUGH_GROUPS, Estimate, Spread
from perfdoctor.stats.sequential import FIRST_LOOK

# The machine's speed is followed by a broken line, with one more corner for each so many turns.
_TURNS_A_CORNER = 8
_SURE_SLOPE = 3.0  # standard errors
_MOST_WEIGHT = 1.25


@dataclass
class TurnLevel:
    ours: bool
    at: float
    log: float
    error: float  # from its own observations
    allowance: float  # how far such a turn is taken to stray, until the turns show it


def by_turn(turns: Sequence[TurnLevel], observations: int) -> Estimate:
    """Our side less theirs, by least squares, with the drift of the machine taken out wherever three turns show it."""
    import numpy as np

    times = np.array([turn.at for turn in turns])
    corners = np.quantile(times, np.linspace(0, 1, 2 + len(turns) // _TURNS_A_CORNER))
    lines = [np.interp(times, corners, unit) for unit in np.eye(len(corners))]
    design = np.column_stack([[turn.ours for turn in turns], *(lines if shows_drift(turns) else [np.ones(len(turns))])])
    logs, inverse = np.array([turn.log for turn in turns]), np.linalg.pinv(design)
    weights, freedom = inverse[0] ** 2, len(turns) - int(np.linalg.matrix_rank(design))
    # Once there are enough turns, their own errors show in their spread.
    own = freedom < ENOUGH_GROUPS - 1
    expected = weights @ [own * turn.error**2 + turn.allowance**2 for turn in turns]
    spreads = [Spread(0.0, math.inf, len(turns))]
    variance = 0.0
    if freedom:
        variance = np.sum((logs - design @ inverse @ logs) ** 2) / freedom
        spreads.append(Spread(math.sqrt(variance * weights.sum()), max(freedom, ENOUGH_GROUPS - 1), len(turns)))
    fewer = min(sum(turn.ours is side for turn in turns) for side in (True, False))
    estimate = Estimate(float(inverse[0] @ logs), max(observations, FIRST_LOOK), fewer, spreads)
    # A few turns can agree by luck, but no better than each is known.
    error = math.sqrt(max(variance * weights.sum(), weights @ [turn.error**2 for turn in turns]))
    estimate = estimate.allowing(math.sqrt(expected), freedom)
    return estimate.resting_on(fewer, math.sqrt(weights.sum()), error, freedom)


def shows_drift(turns: Sequence[TurnLevel]) -> bool:
    """Only a side that comes both before and after the other tells the machine's drift from their difference."""
    sides = [turn.ours for turn in sorted(turns, key=lambda turn: turn.at)]
    return sum(one != other for one, other in pairwise(sides)) >= 2


def slope_within(turns: Sequence[Sequence[tuple[float, float]]]) -> float:
    """How y follows x within each turn's points. It is 0 unless that is beyond doubt."""
    points: list[tuple[float, float]] = []
    for turn in filter(None, turns):
        x_mean, y_mean = (sum(column) / len(turn) for column in zip(*turn, strict=True))
        points += [(x - x_mean, y - y_mean) for x, y in turn]
    freedom, reach = len(points) - sum(map(bool, turns)) - 1, sum(x * x for x, _ in points)
    if freedom < ENOUGH_GROUPS or reach <= 0:
        return 0.0
    slope = sum(x * y for x, y in points) / reach
    error = math.sqrt(sum((y - slope * x) ** 2 for x, y in points) / freedom / reach)
    return slope if abs(slope) > _SURE_SLOPE * error else 0.0


def covariate_weight(turns: Sequence[Sequence[tuple[float, float]]]) -> float:
    """Fitted within turns, where the difference between the sides cannot leak into it."""
    return max(0.0, min(slope_within(turns), _MOST_WEIGHT))
