"""One run and its surroundings: what its state is worked out from, and what a cause is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, TypeVar

from perfdoctor.logs.rules import Signs, signs_of
from perfdoctor.record.facts import EngineKind, Facts
from perfdoctor.record.host import Host
from perfdoctor.record.model import Model
from perfdoctor.record.profile import Profile
from perfdoctor.record.result import RunSummary
from perfdoctor.record.samples import Sample
from perfdoctor.settings.descriptions import Description, about
from perfdoctor.settings.hosts import HostApp, host_of

Value = TypeVar("Value")


@dataclass
class Case:
    """For a pasted log there is no host, model, profile or sample."""

    run: RunSummary
    peers: list[RunSummary] = field(default_factory=list)
    host: Host | None = None
    model: Model | None = None
    profile: Profile | None = None
    worked_out: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def facts(self) -> Facts:
        return self.run.facts

    @property
    def engine(self) -> EngineKind:
        """The front end whose syntax a fix is given in."""
        return self.facts.front_end or self.run.engine

    @property
    def about(self) -> Description:
        return about(self.engine)

    @cached_property
    def app(self) -> HostApp:
        """The program that hosts the engine."""
        return host_of(self.facts, is_fork=bool(self.log.fork))

    @property
    def generating(self) -> Sample | None:
        return self.run.usage.get("generation")

    @property
    def measured(self) -> bool:
        """perfdoctor sent the requests itself, so an experiment can answer what the evidence leaves open."""
        return self.run.gen_tps is not None and (self.host is not None or self.run.slices > 0)

    @property
    def watched(self) -> bool:
        """The requests were other clients'. Polling gives their rate, and nothing of their prompts."""
        run = self.run
        return self.profile is None and run.slices > 0 and run.ttft_ms is None and run.prompt_tokens is None

    @property
    def token_ms(self) -> float | None:
        rate = self.run.gen_tps or self.facts.gen_tps
        return 1000 / rate if rate else None

    @cached_property
    def log(self) -> Signs:
        return signs_of(self.facts)

    def times(self, lines: list[str]) -> int:
        """How often these lines, and those of their shape that were not kept, were printed."""
        return sum(line.count for line in self.facts.said if line.text in lines)

    def quote(self, *names: str) -> list[str]:
        """The lines that these facts were read from."""
        return list(dict.fromkeys(line for name in names for line in self.facts.quotes.get(name, [])))

    def show(self, *names: str) -> list[str]:
        """As quote(), with the bare value for a fact that is known and was read from no line."""
        known = [name for name in names if getattr(self.facts, name) not in (None, {}, [])]
        shown = (self.quote(name)[:2] or [f"{name} = {_value(getattr(self.facts, name))}"] for name in known)
        return list(dict.fromkeys(line for lines in shown for line in lines))


def once_a_case(function: Callable[[Case], Value]) -> Callable[[Case], Value]:
    """Keep a function's result with the case, for what many causes ask."""

    @wraps(function)
    def remembered(case: Case) -> Value:
        if function not in case.worked_out:
            case.worked_out[function] = function(case)
        value: Value = case.worked_out[function]
        return value

    return remembered


def _value(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(name for name, on in value.items() if on)
    return str(value).lower() if isinstance(value, bool) else str(value)
