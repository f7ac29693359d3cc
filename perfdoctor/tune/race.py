"""One line measured against another, at the least cost that the machine allows."""

from collections.abc import Callable
from dataclasses import replace

from perfdoctor.analysis.tuning.goal import WORTH_A_CHANGE, Weights, gain_of, weights_of
from perfdoctor.analysis.tuning.outcome import proved_gain
from perfdoctor.measure.budget import SLOW_LOAD_SECONDS
from perfdoctor.measure.job import Job
from perfdoctor.measure.looks import is_time_to_look
from perfdoctor.measure.pace import FEWEST_TOKENS
from perfdoctor.proof.trials import Trials
from perfdoctor.record.tuning import Attempt, Tuning
from perfdoctor.stats.decision import ALPHA, Gain, Question, decide_one
from perfdoctor.stats.sequential import FIRST_LOOK
from perfdoctor.tune.moves.move import Part

# Where two lines do not fit together, a load this long is not spent on measuring the leader again.
_DEAR_LOAD_SECONDS = 3.0
_WORK_A_LOAD, _LEAST_WORK = 0.1, 2.0
_FEWEST_BLOCKS = 4
# A search only chooses, so it can be wrong more often than a proof.
_IS_BETTER = Question(alpha=5 * ALPHA)
_NEVER = 1000
PRECISE = 1.12  # the top of an interval over its bottom


class Races:
    def __init__(self, job: Job, tuning: Tuning) -> None:
        self.trials = Trials(job)
        self.count = 0  # of the search, in this job
        self._job, self._tuning, self._recording = job, tuning, job.recording

    @property
    def load_seconds(self) -> float:
        return max(self._job.schedule.load_seconds([name]) for name in self._known())

    @property
    def alone(self) -> bool:
        """Whether a candidate is measured by itself, and held against what the leader did earlier."""
        return self._apart and self.load_seconds > _DEAR_LOAD_SECONDS

    @property
    def _apart(self) -> bool:
        return bool(self._job.schedule.crowded or self._job.plan.one_at_a_time)

    def cost(self, sides: int | None = None) -> float:
        """Seconds for the shortest race. The leader is usually loaded already."""
        *_, name = self._known()
        if sides:
            return self.trials.cost(name, sides) + sides * _WORK_A_LOAD * self.load_seconds
        return self.cost(1) if self.alone else self.cost(2) - (not self._apart) * self.load_seconds

    def proof_cost(self) -> float:
        """Return the seconds of the shortest proof. An interval on the first token takes several new prompts a side."""
        speeds = self._job.slicer.speeds
        prompts = 0.0
        if not self._apart and "ttft_ms" in self._weights(self._tuning.run, "both"):
            prompts = FIRST_LOOK * sum(speeds[name].prompt_seconds for name in (self._tuning.run, self._known()[-1]))
        return self.cost(2) + self.alone * self.cost(1) + prompts

    def is_quick(self) -> bool:
        return not self.alone and self.load_seconds <= SLOW_LOAD_SECONDS

    def share_of(self, part: Part, control: str) -> float:
        """Of the goal's time."""
        return sum(self._weights(control, part).values())

    def bears_on_the_goal(self, part: Part) -> bool:
        weights = weights_of(self._recording, self._tuning.goal, self._tuning.run)
        unmoved = {"generation": {"ttft_ms", "ttft_p95_ms"}, "prompt": {"gen_tps"}}.get(part, set())
        return not weights.keys() <= unmoved

    def run(self, attempt: Attempt, part: Part, needed: float, seconds: float) -> None:
        """Measures until it is plain on which side of `needed` the gain lies, and writes it into the attempt."""
        weights = self._weights(attempt.control, part)

        def gain(alpha: float = ALPHA) -> Gain | None:
            stage = attempt.stage if self._timed(attempt.stage, attempt.control) else None
            return gain_of(self._recording, weights, attempt.trial, attempt.control, stage, alpha, sequential=False)

        def over_needed(alpha: float) -> Gain | None:
            found = gain(alpha)
            return found.over(needed) if found else None

        def is_plain() -> bool:
            timed = self._timed(attempt.stage, attempt.trial)
            if self._apart and not self.is_quick():
                work = max(_LEAST_WORK, _WORK_A_LOAD * self.load_seconds)
                return len(names) > 1 or (len(timed) >= 2 and self._job.clock() - timed[0] >= work)
            is_due = is_time_to_look(self._recording, attempt.trial, attempt.stage, _FEWEST_BLOCKS)
            return is_due and decide_one(over_needed, _IS_BETTER) != "open"

        self.count += 1
        names = [attempt.trial] if self.alone else [attempt.control, attempt.trial]
        self._measure(attempt, names, weights, is_plain, seconds, short_answers=True)
        if not attempt.failure and (found := gain()):
            attempt.gain = found.ratio
        elif not attempt.failure:
            attempt.failure = "it gave no answer that could be timed"

    def prove(self, attempt: Attempt, seconds: float, goes_on: bool = False) -> None:
        """On new processes, since those that chose the line may have been lucky ones. One that `goes_on` has them."""

        # A gain is wanted to a useful precision, unless each further step costs slow loads.
        question = replace(WORTH_A_CHANGE, precision=PRECISE) if self.is_quick() else WORTH_A_CHANGE

        def is_settled() -> bool:
            if not is_time_to_look(self._recording, attempt.trial, attempt.stage):
                return False
            return decide_one(lambda _: proved_gain(self._recording, self._tuning, attempt), question) != "open"

        if not goes_on:
            self._job.fleet.stop_all()
        weights = self._weights(attempt.control, "both")
        self._measure(attempt, [attempt.control, attempt.trial], weights, is_settled, seconds, short_answers=False)

    def _measure(
        self,
        attempt: Attempt,
        names: list[str],
        weights: Weights,
        until: Callable[[], bool],
        seconds: float,
        short_answers: bool,
    ) -> None:
        job, slicer, profile = self._job, self._job.slicer, self._job.slicer.profile
        if first := weights.get("ttft_ms"):
            slicer.fresh_every = 1 if "gen_tps" not in weights else 2 if first > 0.3 else 4
            if short_answers and "gen_tps" not in weights and not profile.in_rounds:
                slicer.profile = replace(profile, gen_tokens=FEWEST_TOKENS)
        elif short_answers and "gen_tps" in weights:
            slicer.fresh_every = _NEVER
        placed = {
            (job.fleet.facts(name).numa, *job.fleet.commands[name].wrapper) for name in (attempt.control, attempt.trial)
        }
        # Pages stay on the node that first touched them, so each side has to place them anew.
        on_nodes = len(placed) > 1 and bool(self._recording.host and len(self._recording.host.numa_nodes) > 1)
        try:
            job.measure(names, attempt.stage, until, seconds, self.trials.place_pages if on_nodes else None)
        finally:
            slicer.fresh_every, slicer.profile = None, profile
        control, trial = (self._recording.run(name) for name in (attempt.control, attempt.trial))
        if trial.status != "ok":
            attempt.failure = trial.reason
        elif control.status != "ok":
            attempt.failure = f"the line that it was measured against failed: {control.reason}"
            control.status, control.reason = "ok", None  # what was measured of it still stands

    def _weights(self, control: str, part: Part) -> Weights:
        """A change to one part of the wait is judged on that part, where the other's noise cannot reach it."""
        weights = weights_of(self._recording, self._tuning.goal, control)
        metric = {"generation": "gen_tps", "prompt": "ttft_ms"}.get(part)
        return {name: share for name, share in weights.items() if name == metric} or weights

    def _timed(self, stage: str, run: str) -> list[float]:
        return [piece.at for piece in self._recording.slices_of(run, stage)]

    def _known(self) -> list[str]:
        """The user's line, and the leader if this job has measured it."""
        return [self._tuning.run, *[self._tuning.best] * (self._tuning.best in self._job.slicer.speeds)]
