"""A cause applied to a run, and the ratios that back it."""

from dataclasses import dataclass, field
from typing import Literal

from perfdoctor.record.change import Change
from perfdoctor.record.recording import RATES, Metric

Status = Literal["confirmed", "likely", "possible", "ruled-out", "harmless"]
FLAGGED: tuple[Status, ...] = ("confirmed", "likely", "possible")


@dataclass
class Effect:
    """A ratio with its interval. The bounds are None when the data gives none."""

    metric: Metric
    ratio: float
    low: float | None = None
    high: float | None = None

    def as_gain(self) -> "Effect":
        """The same effect turned so that more than 1 is better."""
        if self.metric in RATES:
            return self
        return Effect(self.metric, 1 / self.ratio, self.high and 1 / self.high, self.low and 1 / self.low)


@dataclass
class Finding:
    cause: str
    run: str
    status: Status
    summary: str = ""  # one line
    evidence: list[str] = field(default_factory=list)
    fix: str | None = None
    effects: list[Effect] = field(default_factory=list)
    cost: float | None = None  # share of the speed that it takes, 0 to 1: measured, counted or predicted
    from_default: bool = False  # the user never chose the setting
    root: str | None = None  # the cause that this one follows from
    behaviour: str | None = None  # what else the fix alters
    open_reason: str | None = None  # what would settle it, or why an experiment did not
    changes: list[Change] = field(default_factory=list)  # candidates for an experiment
    seconds: float | None = None  # of the logged wait: counted, or its cost's share of the parts that it slows
    is_counted: bool = False  # its seconds come from the clock
    # These two only rank it. Where the cost is known they follow from that; otherwise they are its cause's guess.
    weight: float = 0.0
    weighed_s: float | None = None


@dataclass
class Unchecked:
    cause: str
    reason: str
