"""A job's time, and the parts of it that are kept back for later steps."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

DEFAULT_BUDGET = 120.0
SLOW_LOAD_SECONDS = 10
# Work that is under way may overrun the budget by this share. Start-up and the report use the remainder of the 10%
# that is allowed.
OVERRUN = 0.05


@dataclass
class Budget:
    seconds: float
    given: bool  # by the user, so that it never grows
    spent: Callable[[], float]
    is_announced: bool = False  # from then on, the work is fitted to it
    enough: float = 0.0  # for one answer from each run, once the first load has shown it
    _kept_back: list[Callable[[], float]] = field(default_factory=list)

    def remaining(self) -> float:
        return self.seconds - self.spent()

    def spare(self) -> float:
        """Return the seconds left, less those that are kept back."""
        return self.remaining() - sum(seconds() for seconds in self._kept_back)

    @contextmanager
    def keep_back(self, seconds: Callable[[], float]) -> Iterator[None]:
        """Keep time for a later step. It is asked for anew each time, since its need changes as more is measured."""
        self._kept_back.append(seconds)
        try:
            yield
        finally:
            self._kept_back.remove(seconds)

    def at_most(self) -> float:
        """Return what may still be spent on work without which the loads so far would be wasted."""
        return self.remaining() + OVERRUN * self.seconds

    def forbids_load(self, seconds: float) -> bool:
        """A quick load is always made, since an answer that is a few seconds late beats none."""
        return self.given and seconds > max(self.at_most(), SLOW_LOAD_SECONDS)


def rounded_up(seconds: float) -> float:
    """Return the next multiple of ten seconds."""
    return 10.0 * math.ceil(seconds / 10)
