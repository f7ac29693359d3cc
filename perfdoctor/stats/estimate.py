"""The centre of some logarithms and how well it is known, when they come in groups that share a process."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median, stdev

from perfdoctor.stats.sequential import FIRST_LOOK, critical

# Most pairs agree closely and the rest straddle a change of the machine's speed, so many are trimmed.
TRIM, _FIRST_TRIM, _LEAST_KEPT = 0.35, 0.2, 10
# Fewer groups still widen an interval, but cannot vouch for it.
ENOUGH_GROUPS = 4
# An allowance holds in full until there are enough groups, and has faded to half after this many more.
_HALF_LIFE = 3
# Groups that lie more deviations apart than this were disturbed, as by a busy core, so outliers are trimmed.
_DISTURBED = 6
# Two groups of unequal size have a little less than one degree of freedom.
_LEAST_FREEDOM = 0.5


@dataclass
class Spread:
    """One account of the error: a standard error, its degrees of freedom, and the observations behind it."""

    error: float
    freedom: float
    count: int


@dataclass
class Straying:
    """How far one process strays from the others of its command, and the degrees of freedom behind that figure."""

    deviation: float
    freedom: float


@dataclass
class Estimate:
    centre: float
    count: int
    groups: int = 1
    spreads: list[Spread] = field(default_factory=list)  # the first is of single observations
    even_groups: float = 1.0  # a group that has only just begun is not a whole one
    allowance: float = 0.0  # a standard error that is added to the first spread
    processes: int = 1  # of the side that had fewer
    leverage: float = 0.0  # the centre's error if processes stray by 1. It is 0 where they cannot have differed.
    straying: Straying | None = None  # as this estimate's own processes showed it

    def margin(self, alpha: float, sequential: bool = False, few_groups: bool = False) -> float | None:
        """Half the interval, by the most cautious account.

        With `few_groups` the measuring mostly ends within four of them, and pays for looking only from the fifth.
        """
        if not self.spreads or (sequential and self.count < FIRST_LOOK):
            return None

        def look(count: int) -> int | None:
            return count if sequential and not (few_groups and count < FIRST_LOOK) else None

        first, *others = (each.error * critical(each.freedom, alpha, look(each.count)) for each in self.spreads)
        return max([math.hypot(first, self.allowance * critical(math.inf, alpha, look(self.groups))), *others])

    def allowing(self, error: float, measured_freedom: float) -> "Estimate":
        """With an error that is assumed, of which less is needed the better the groups have measured it."""
        beyond = max(0.0, measured_freedom + 2 - ENOUGH_GROUPS)
        return replace(self, allowance=error * math.sqrt(_HALF_LIFE / (_HALF_LIFE + beyond)))

    def resting_on(self, processes: int, leverage: float, error: float, freedom: float) -> "Estimate":
        """Return the estimate with what its processes showed. `error` is that of the centre."""
        straying = Straying(error / leverage, freedom) if leverage and freedom >= _LEAST_FREEDOM else None
        return replace(self, processes=processes, leverage=leverage, straying=straying)

    def group(self, shares: Sequence[float], groups: Sequence[Hashable] | None) -> None:
        """Adds the cluster-robust error. `shares` are what each observation adds to the centre's error."""
        members: dict[Hashable, list[float]] = defaultdict(list)
        for share, group in zip(shares, groups or [], strict=False):
            members[group].append(share)
        if len(members) < 2:
            return
        sizes = [len(member) / len(shares) for member in members.values()]
        squares = sum(sum(member) ** 2 / (1 - size) for member, size in zip(members.values(), sizes, strict=True))
        self.groups, self.even_groups = len(members), 1 / sum(size * size for size in sizes)
        self.spreads.append(Spread(math.sqrt(squares), max(self.even_groups - 1, ENOUGH_GROUPS - 1), self.groups))


def trimmed(values: Sequence[float], groups: Sequence[Hashable] | None = None, trim: float = TRIM) -> Estimate:
    """The trimmed mean, with Tukey and McLaughlin's error and, for groups, the cluster-robust one beside it."""
    count = len(values)
    most = max(int(_FIRST_TRIM * count), (count - _LEAST_KEPT) // 2)
    cut = min(int(trim * count), most) if count > FIRST_LOOK else 0
    kept = sorted(values)[cut : count - cut]
    estimate = Estimate(math.fsum(kept) / len(kept), count)
    if count < 2:
        return estimate
    low, high = kept[0], kept[-1]
    clipped = [low if value < low else high if value > high else value for value in values]
    mean = math.fsum(clipped) / count
    scores = [value - mean for value in clipped]
    variance = sum(score * score for score in scores) / (len(kept) * (len(kept) - 1))
    estimate.spreads.append(Spread(math.sqrt(variance), len(kept) - 1, count))
    estimate.group([score / len(kept) for score in scores], groups)
    return estimate


def of_groups(values: Sequence[float], groups: Sequence[Hashable] | None, deviation: float) -> Estimate:
    """For groups that are taken to differ by `deviation`.

    Where they differ more than their members do, trimming would drop whole groups, so each counts once instead.
    """
    members: dict[Hashable, list[float]] = defaultdict(list)
    for value, group in zip(values, groups or [], strict=False):
        members[group].append(value)
    parts = [trimmed(member) for member in members.values() if len(member) > 2]
    centres = [part.centre for part in parts]
    steady = len(parts) > 1 and median(scatter(member) for member in members.values()) < deviation
    if not steady or max(centres) - min(centres) > _DISTURBED * deviation:
        return trimmed(values, groups)
    within = [part.spreads[0] for part in parts]
    error = math.hypot(*(spread.error for spread in within)) / len(parts)
    spreads = [
        Spread(error, sum(spread.freedom for spread in within), len(values)),
        Spread(stdev(centres) / math.sqrt(len(parts)), max(len(parts), ENOUGH_GROUPS) - 1, len(parts)),
    ]
    return Estimate(fmean(centres), len(values), len(parts), spreads, len(parts))


def scatter(values: Sequence[float]) -> float:
    """The standard deviation of the ordinary values, which a few wild ones do not move."""
    if len(values) < 2:
        return 0.0
    middle = median(values)
    return 1.4826 * median(abs(value - middle) for value in values)
