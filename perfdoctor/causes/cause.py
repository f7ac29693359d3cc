"""What a cause is given, and what it answers. Each cause's file defines one CAUSE."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.cost import Cost

Slowed = Literal["work", "prompt", "generation", "load", "queue", "stall"]  # a part of the wait; work is both rates


@dataclass
class Suspicion:
    status: Literal["likely", "possible", "harmless"]
    summary: str
    evidence: list[str]
    # Its cost, where that is timed or predicted. A bare number from 0 to 1 only ranks it, and is never shown.
    stake: Cost | float = 0.0
    changes: list[Change] = field(default_factory=list)  # the best guess first; several make a search
    advice: str | None = None  # a fix that is no change of settings
    setting: str | None = None  # the field of Facts at fault, to tell a default from a choice
    behaviour: str | None = None
    settle: str | None = None  # for a hint: the log or command that would decide
    seconds: float | None = None  # of the logged wait, where the cause can count them
    rebuild: str | None = None  # a fix that needs a compiler, which the user of a host's own build cannot follow
    slows: Slowed | None = None  # where that is not its cause's usual part

    @property
    def weight(self) -> float:
        return self.stake.share if isinstance(self.stake, Cost) else self.stake


@dataclass
class Lacks:
    """The cause cannot be judged on this run, and the user could supply what is missing."""

    reason: str


@dataclass(frozen=True)
class Cause:
    id: str
    title: str
    explanation: str
    signs: str
    look_alikes: str
    remedy: str
    detect: Callable[[Case], Suspicion | Lacks | None]
    follows_from: tuple[str, ...] = ()  # causes that this one is folded under when both are found
    # "closes-gap": the change has a cost of its own, so it is made to a faster run too, and is never kept.
    proof: Literal["gain", "closes-gap"] = "gain"
    of_the_machine: bool = False  # runs that are measured together have it alike, whichever it is seen in
    takes_memory: bool = False
    is_last_resort: bool = False  # it is told only where the other findings leave its cost unexplained
    is_predicted: bool = False  # the expected speed already allows for it
    slows: Slowed = "work"

    @property
    def slows_a_rate(self) -> bool:
        """Whether it slows the work itself, rather than adding time in which none is done."""
        return self.slows in ("work", "prompt", "generation")
