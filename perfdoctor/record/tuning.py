"""What `tune` tried, and what that comes to."""

from dataclasses import dataclass, field
from typing import Literal

Goal = Literal["answer", "generation", "first-token", "throughput"]
FULL = 0.9  # a prompt of this share of a context fills it, since the rest is for the answer


def fills(tokens: int | None, context: int | None) -> bool:
    """Return whether a prompt of so many tokens is known to fill the context."""
    return bool(tokens and context and tokens >= FULL * context)


@dataclass
class Attempt:
    """One line measured against another.

    "search" tries a change, "without" takes one out of the best line again, "proof" measures that line against the
    user's, and "fill" gives it prompts as long as its context.
    """

    kind: Literal["search", "without", "proof", "fill"]
    control: str
    trial: str
    stage: str = ""
    change: str = ""  # as the user would type it
    gain: float | None = None  # in the goal, over the control, as it stood when the search decided
    kept: bool = False
    failure: str | None = None
    tokens: int | None = None  # of a fill: the longest prompt that was answered
    context: int | None = None  # of a fill: the longest that the line allows
    slots: int = 1  # of a fill: the prompts that the line takes at once
    slot_tokens: int | None = None  # of a fill: the longest prompt that was answered in every slot at once
    slot_context: int | None = None  # of a fill: the longest that the line allows then
    required: bool = False  # of a fill: nothing else shows that the line is safe

    @property
    def slots_are_full(self) -> bool:
        return self.slots == 1 or fills(self.slot_tokens, self.slot_context)

    @property
    def is_full(self) -> bool:
        return self.slots_are_full and fills(self.tokens, self.context)


@dataclass
class Share:
    """What one change gave."""

    setting: str  # as --keep names it
    change: str
    gain: float | None = None
    alone: bool = False  # measured by taking it out of the final line, and not while searching
    behaviour: str | None = None
    together: bool = False  # the gain is that of all the diagnosed fixes, which were tried at once


@dataclass
class Tuning:
    goal: Goal
    run: str
    best: str  # the run that leads so far
    keep: list[str] = field(default_factory=list)
    allow: list[str] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    shares: list[Share] = field(default_factory=list)  # of `best`
    untried: list[str] = field(default_factory=list)  # changes for which the budget had no room


@dataclass
class Tried:
    change: str
    gain: float | None  # over the user's line
    kept: bool
    failure: str | None


@dataclass
class Tuned:
    """A gain is a ratio, in which more than 1 is better."""

    goal: Goal
    run: str
    command: str  # the one to use: the user's own unless `proved`
    proved: bool = False
    steps: str | None = None  # where the changes go, for an engine whose line cannot hold them
    gain: float | None = None  # of the best line, on new processes
    gain_low: float | None = None
    gain_high: float | None = None
    candidate: str | None = None  # a line that looks better, and is not proved faster or not shown to be safe
    changes: list[Share] = field(default_factory=list)
    tried: list[Tried] = field(default_factory=list)
    untried: list[str] = field(default_factory=list)
    loads: int = 0
    gpu_free_mib: float | None = None
    ram_free_mib: float | None = None
    filled_tokens: int | None = None
    context_tokens: int | None = None
    slots: int = 1  # that were given a prompt at once
    filled_slot_tokens: int | None = None
    slot_context_tokens: int | None = None
