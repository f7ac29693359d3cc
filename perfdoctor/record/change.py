"""One thing to alter about a run, in no engine's dialect."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Change:
    """In `settings` and `env`, None removes the entry.

    A key of `settings` is one of facts.SETTINGS, or a key of Facts.other. A sampler setting is altered wherever the
    run gets it from: its flags, or the request. `wrapper` replaces the numactl or taskset prefix.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str | None] = field(default_factory=dict)
    wrapper: list[str] | None = None
    steady_client: bool = False  # the server stays as it is, and a replayed client only adds to its history

    @property
    def touched(self) -> set[str]:
        return {*self.settings, *self.env, *["wrapper"] * (self.wrapper is not None), *["client"] * self.steady_client}

    def holds(self, part: "Change") -> bool:
        return self.then(part) == self

    def then(self, later: "Change") -> "Change":
        wrapper = self.wrapper if later.wrapper is None else later.wrapper
        steady = self.steady_client or later.steady_client
        return Change({**self.settings, **later.settings}, {**self.env, **later.env}, wrapper, steady)
