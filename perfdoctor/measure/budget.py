"""A job's time, and what it can buy in loads and tokens."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from perfdoctor.measure.pace import LEAST_TOKENS, Costs

DEFAULT_BUDGET = 120.0
SLOW_LOAD_SECONDS = 10
# Work that is under way may run over by this share. The rest of a tenth is for starting and for the report.
_OVERRUN = 0.05
_WORK_A_SLOW_LOAD = 0.15


@dataclass
class Budget:
    seconds: float
    given: bool  # by the user, so that it never grows
    spent: Callable[[], float]
    enough: float = 0.0  # for one answer from each run, once the first load has shown it
    least_loads: int = 0  # a budget that may grow does so until it holds these
    for_a_proof: float = 0.0  # what it has grown by for an engine that crawls, which only experiments may spend

    def remaining(self) -> float:
        return self.seconds - self.spent()

    def at_most(self) -> float:
        """What may still be spent on work without which the loads so far would be wasted."""
        return self.remaining() + _OVERRUN * self.seconds

    def forbids_load(self, seconds: float) -> bool:
        """A quick load is always made, since an answer that is a few seconds late beats none."""
        return self.given and seconds > max(self.at_most(), SLOW_LOAD_SECONDS)

    def plan(self, runs: int, load_seconds: float, speed: Costs, gen_tokens: int, lines: int = 0) -> str:
        """Settles the budget after the first load, and says what it holds. Runs of one line share a load."""
        lines = lines or runs
        least = self.spent() + (lines - 1) * load_seconds + runs * speed.slice_seconds(6, fresh=False)
        slices = 6 * speed.slice_seconds(LEAST_TOKENS) + speed.slice_seconds(gen_tokens)
        if speed.crawls:
            slices = 6 * speed.slice_seconds(speed.least_tokens)
            self.for_a_proof = 0.0 if self.given else 16 * speed.slice_seconds(speed.least_tokens, fresh=False)
        # Rounds are long, and a proof needs several of them too.
        one_pass = 2 * lines * load_seconds + runs * slices + 12 * speed.round_seconds
        self.enough = 10 * math.ceil(1.1 * (least + runs * 3 * LEAST_TOKENS * speed.token_seconds) / 10)
        if not self.given:
            self.seconds += max(0.0, one_pass - self.seconds / 2) + self.for_a_proof
        elif least > (1 + _OVERRUN) * self.seconds:
            return (
                f"--budget {self.seconds:g} cannot hold one answer from each run, since a load and its first "
                f"{'round' if speed.round_seconds else 'prompt'} take {load_seconds + speed.round_seconds:.0f} s. "
                f"--budget {self.enough:g} would."
            )
        quick = load_seconds <= SLOW_LOAD_SECONDS
        work = max(speed.seconds_a_process, 3 * load_seconds) if quick else _WORK_A_SLOW_LOAD * load_seconds
        if not self.given:
            self.seconds = max(self.seconds, math.ceil(self.least_loads * (load_seconds + work)))
        if speed.round_seconds:
            rounds = max(1, int((self.seconds - runs * load_seconds) / speed.round_seconds))
            held = f"{rounds} round{'s' * (rounds > 1)} of {speed.round_seconds:.1f} s"
            return f"Plan: {self.seconds:.0f} s holds about {held}."
        loads = max(lines, int(self.seconds / (load_seconds + work)))
        tokens = max(0.0, self.seconds - loads * load_seconds) / speed.token_seconds
        return (
            f"Plan: {self.seconds:.0f} s holds about {loads} load{'s' * (loads > 1)} of {load_seconds:.1f} s, "
            f"and {float(f'{tokens:.2g}'):,.0f} tokens."
        )
