"""How many standard errors wide an interval is, for one look at the data or for a look after every observation."""

import math

# Sequential intervals begin here: below it a spread is mostly luck.
FIRST_LOOK = 5
# Makes the chances spent over all looks add up to less than alpha; tests/stats/test_estimate.py holds it to that.
_SPENDING = 2.6


def critical(freedom: float, alpha: float, look: int | None = None) -> float:
    """Student's two-sided quantile. `look` counts the observations so far, when any count may be the last.

    Neighbouring looks share nearly all their data, so the chance of a first miss grows with log(look), not with look.
    A level that falls as 1 / log(look)^2 therefore has a finite sum however long the measuring goes on.
    """
    from scipy.special import stdtrit

    if look is not None:
        alpha /= _SPENDING * math.log(max(look, FIRST_LOOK)) ** 2
    return -float(stdtrit(freedom, alpha / 2))
