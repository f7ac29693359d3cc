"""Total time over total work, which unlike a trimmed mean holds rare stalls and costs that come late in a task.

An observation is a row of bands, each with its seconds and its units of work. A short one has only the first bands.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from perfdoctor.stats.estimate import Estimate, Spread, scatter

Row = Sequence[tuple[float, float]]

# How many times the machine's own noise a difference must be, and how many of its standard errors. One stall on one
# side makes 1 of the latter, two like ones 1.41, and three 1.73.
_BEYOND_NOISE, _SUSPECT, _REPEATED = 3.0, 1.3, 1.7
_STEADY = 0.04  # above this scatter, the machine itself can stall one side a few times running
ENOUGH_ROWS = 3


@dataclass
class Total:
    log: float  # of the seconds that a unit takes, each band weighing what it does in the longest row
    shares: list[float]  # what each row adds to the error of that
    long_rows: int

    @property
    def error(self) -> float:
        return _error(self.shares, self.long_rows)


def total(rows: Sequence[Row]) -> Total:
    bands = [[row[at] for row in rows if len(row) > at] for at in range(max(map(len, rows)))]
    widths = [max(units for _, units in band) for band in bands]
    work = [sum(units for _, units in band) for band in bands]
    paces = [sum(seconds for seconds, _ in band) / units for band, units in zip(bands, work, strict=True)]
    whole = max(sum(width * pace for width, pace in zip(widths, paces, strict=True)), 1e-12)
    weights = [width / units / whole for width, units in zip(widths, work, strict=True)]
    shares = [
        sum(weights[at] * (seconds - paces[at] * units) for at, (seconds, units) in enumerate(row)) for row in rows
    ]
    return Total(math.log(whole / sum(widths)), shares, len(bands[-1]))


def with_all_the_time(
    typical: Estimate, ours: Sequence[Row], theirs: Sequence[Row], groups: Sequence[Hashable] | None
) -> tuple[Estimate, float | None]:
    """The log ratio of paired times: `typical`, unless the totals show what that has trimmed away or never reached.

    The machine's stalls fall on both sides, so the steadier side shows how far they alone can move a total. The second
    value is a ratio that the totals suggest but have not repeated. An interval must reach it.
    """
    one, other = total(ours), total(theirs)
    centre, long_rows = one.log - other.log, min(one.long_rows, other.long_rows)
    excess = abs(centre - typical.centre)
    if not typical.spreads:
        return typical, None
    shares = [mine - yours for mine, yours in zip(one.shares, other.shares, strict=True)]
    whole = Estimate(centre, typical.count, spreads=[Spread(_error(shares, long_rows), long_rows - 1, typical.count)])
    whole.group(shares, groups)
    error, typical_error = (max(spread.error for spread in each.spreads) for each in (whole, typical))
    # A few long rows can agree by luck, so the short ones have their say on how restless the machine is.
    restless = min(scatter([math.log(max(row[0][0], 1e-12) / row[0][1]) for row in side]) for side in (ours, theirs))
    is_real = excess > _BEYOND_NOISE * math.sqrt(2) * max(min(one.error, other.error), restless / math.sqrt(long_rows))
    needed = _REPEATED if restless < _STEADY else _BEYOND_NOISE
    # Long and short rows that differ in their ratio also leave `typical` in doubt, where the totals are not.
    if long_rows >= ENOUGH_ROWS and ((is_real and excess >= needed * error) or error < typical_error / 2):
        return whole, None
    return typical, centre if is_real and excess >= _SUSPECT * error else None


def _error(shares: Sequence[float], long_rows: int) -> float:
    return math.hypot(*shares) * math.sqrt(long_rows / max(long_rows - 1, 1))
