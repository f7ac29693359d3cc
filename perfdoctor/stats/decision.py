"""The one rule that says whether a side is faster than its reference, slower, the same, or still open.

`compare`, its experiments, `tune` and the gate differ only in the question that they ask.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

ALPHA = 0.05

Decision = Literal["faster", "slower", "same", "open"]


@dataclass
class Gain:
    """A side over its reference, turned so that more than 1 is better. Too few readings give no bounds."""

    ratio: float
    low: float | None = None
    high: float | None = None

    def over(self, mark: float) -> "Gain":
        """Return the gain as a multiple of one that it is to be held against."""
        return Gain(self.ratio / mark, self.low and self.low / mark, self.high and self.high / mark)


# Is given the chance that the interval may miss the truth. Returns None for a side that has not been measured.
Side = Callable[[float], Gain | None]


@dataclass(frozen=True)
class Question:
    """Every size here is a factor of 1 or more, and holds in both directions."""

    about: Literal["gain", "loss", "either"] = "either"  # the difference that is to be claimed or excluded
    matters: float = 1.0  # a smaller estimate is no difference
    beyond: float = 1.0  # the whole interval must lie past this for a difference
    tolerance: float = 1.0  # an interval that stays within this, in the direction asked about, is the same
    alpha: float = ALPHA  # the chance of claiming the difference wrongly, over all the sides together
    precision: float = math.inf  # a difference stays open until its interval is this narrow, or half its own size


def decide(sides: Sequence[Side], question: Question) -> list[Decision]:
    """Return a decision for each side."""
    return [_decide(side, question, question.alpha / len(sides)) for side in sides]


def decide_one(side: Side, question: Question) -> Decision:
    return decide([side], question)[0]


def _decide(side: Side, question: Question, strict_alpha: float) -> Decision:
    gain = side(max(ALPHA, strict_alpha))
    if not gain or not gain.low or not gain.high:
        return "open"
    width = gain.high / gain.low
    is_sized = width < max(question.precision, math.sqrt(max(gain.ratio, 1 / gain.ratio)))
    looks_faster = gain.ratio >= question.matters and gain.low > question.beyond
    looks_slower = 1 / gain.ratio >= question.matters and 1 / gain.high > question.beyond
    if is_sized and looks_faster and (question.about == "loss" or excludes_no_change(side(strict_alpha))):
        return "faster"
    if is_sized and looks_slower and (question.about == "gain" or excludes_no_change(side(strict_alpha))):
        return "slower"
    has_no_gain = question.about == "loss" or gain.high <= question.tolerance
    has_no_loss = question.about == "gain" or 1 / gain.low <= question.tolerance
    return "same" if has_no_gain and has_no_loss else "open"


def excludes_no_change(gain: Gain | None) -> bool:
    return bool(gain and gain.low and gain.high and not gain.low <= 1 <= gain.high)
