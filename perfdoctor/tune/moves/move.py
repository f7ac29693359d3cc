"""A change that may help, and what is known when it is proposed."""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from perfdoctor.record.change import Change
from perfdoctor.record.model import Model
from perfdoctor.record.profile import Profile
from perfdoctor.state.case import Case

Part = Literal["generation", "prompt", "both"]


@dataclass(frozen=True)
class Fit:
    """So many layers, or so many layers' experts, on the GPU."""

    of: Literal["layers", "experts"]
    count: int
    beside: Hashable = None  # the other change that takes or frees memory, if there is one


@dataclass
class Move:
    knob: str
    value: Hashable  # a knob's value is tried once
    was: Hashable
    change: Change  # on top of the best line; its n_ctx is that of one slot while all are busy
    worth: float  # a guess at the share of its part's time that it saves, which sets the order of trying
    part: Part = "both"
    expected: bool = False  # it helps by the hardware's nature, so it is kept unless it measures slower
    fit: Fit | None = None
    behaviour: str | None = None
    gives_up: str | None = None  # the guarded setting that must be allowed, though the change does not touch it


@dataclass
class Standing:
    case: Case  # of the best line so far
    may: Callable[[Change], bool]  # whether the engine offers it, and the user has not pinned it
    prompt_tokens: int  # that the engine has to read at once
    seen: dict[str, set[Hashable]] = field(default_factory=dict)  # by knob
    too_much: list[Fit] = field(default_factory=list)
    other_models: list[Model] = field(default_factory=list)
    allow: Collection[str] = ()

    @property
    def profile(self) -> Profile:
        return self.case.profile or Profile()

    @property
    def clients(self) -> int:
        """Return how many clients of the workload may send at once."""
        return max(self.profile.clients, len({call.client for call in self.profile.calls}))

    @property
    def longest_request(self) -> int:
        """Return the most tokens that one client of the workload holds, its answer included."""
        profile = self.profile
        replayed = [call.prompt_tokens + call.gen_tokens for call in profile.calls]
        return max([profile.tokens_a_client(self.prompt_tokens // profile.clients), *replayed])

    def untried(self, knob: str, now: int, values: Iterable[int]) -> list[int]:
        """Speed has one peak along a count, so nothing is tried beyond a value that has lost."""
        lost = [value for value in self.seen.get(knob, ()) if isinstance(value, int) and value != now]
        fresh = (value for value in dict.fromkeys(values) if value >= 1 and value != now)
        return [value for value in fresh if not any(min(now, value) <= each <= max(now, value) for each in lost)]


def fits_itself(case: Case) -> bool:
    """Whether the build has --fit. Those builds also give each slot the whole of a unified cache."""
    return "--fit" in case.facts.flags
