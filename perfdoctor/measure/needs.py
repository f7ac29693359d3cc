"""The seconds that each part of a job needs, from the loads and speeds seen so far."""

from dataclasses import dataclass

from perfdoctor.measure.looks import LEAST_BLOCKS
from perfdoctor.measure.pace import LEAST_TOKENS, WARMUP_TOKENS, Costs
from perfdoctor.stats.sequential import FIRST_LOOK

BLOCKS_FOR_RATES = 4
_SLICES_IN_AN_ANSWER = 3
_THOROUGH_BLOCKS, _THOROUGH_ROUNDS = 6, 12
_LOAD_WITH_ITS_WORK = 1.4  # a process works for a share of the time that it took to load


@dataclass
class Needs:
    """A run that has not been loaded yet is taken to be like the slowest that has."""

    runs: list[Costs]
    loads: list[float]  # one for each process, with its warm-up. The depths of a sweep share a process.
    gen_tokens: int

    @property
    def round_seconds(self) -> float:
        return max(run.round_seconds for run in self.runs)

    def one_answer_each(self) -> float:
        return sum(self.loads) + sum(run.slice_seconds(WARMUP_TOKENS, fresh=False) for run in self.runs)

    def rates(self) -> float:
        """Return the seconds for a rate and an interval of every run: a longer answer, and a few short ones."""
        if self.round_seconds:
            return sum(self.loads) + sum(run.round_seconds for run in self.runs) * (1 if len(self.runs) == 1 else 2)
        answers = sum(run.slice_seconds(_SLICES_IN_AN_ANSWER * run.least_tokens) for run in self.runs)
        return sum(self.loads) + answers + BLOCKS_FOR_RATES * sum(map(_short_slice, self.runs))

    def proof(self, is_counted: bool = False) -> float:
        """Return the seconds for one experiment on the slowest run. Counts settle it in fewer rounds than times do."""
        if self.round_seconds:
            return 2 * (max(self.loads) + (1 if is_counted else FIRST_LOOK) * self.round_seconds)
        slowest = max(self.runs, key=lambda run: run.token_seconds)
        return 2 * (max(self.loads) + 2 * slowest.prompt_seconds + LEAST_BLOCKS * _short_slice(slowest))

    def two_visits(self) -> float:
        """Return the seconds for two processes of every run, each with whole answers."""
        return 2 * sum(self.loads) + self._thorough_work() + _THOROUGH_ROUNDS * self.round_seconds

    def a_visit(self) -> float:
        """Return the seconds for one more process of every run, on a steady machine."""
        rounds = _THOROUGH_BLOCKS * sum(run.round_seconds for run in self.runs)
        return _LOAD_WITH_ITS_WORK * sum(self.loads) + (rounds or self._thorough_work())

    def _thorough_work(self) -> float:
        slices = sum(_THOROUGH_BLOCKS * run.slice_seconds(run.least_tokens) for run in self.runs)
        answers = sum(run.slice_seconds(self.gen_tokens) for run in self.runs if run.least_tokens >= LEAST_TOKENS)
        return slices + answers


def _short_slice(run: Costs) -> float:
    return run.slice_seconds(run.least_tokens, fresh=False)
