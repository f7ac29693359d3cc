"""Altered copies of runs, and one experiment on them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from perfdoctor.analysis.figures.ratios import gain_in
from perfdoctor.analysis.outcomes import STEADY_CLIENT, proof_of
from perfdoctor.analysis.proof import SPEED, judge_gain, share_saved
from perfdoctor.measure.job import Job
from perfdoctor.measure.looks import LEAST_BLOCKS, is_time_to_look
from perfdoctor.measure.naming import unused_name
from perfdoctor.measure.page_placement import place_pages
from perfdoctor.measure.rounds.pricing import LEAST_ROUNDS, SHORTEST_ANSWER
from perfdoctor.measure.sharing import at_load, one_process_serves
from perfdoctor.record.change import Change
from perfdoctor.record.facts import SETTINGS
from perfdoctor.record.recording import Experiment
from perfdoctor.settings.command import Command
from perfdoctor.settings.edit import with_change
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.render import spell
from perfdoctor.stats.decision import Question, decide_one

# The account and the ranking rest on the size of a gain, so its interval's top is wanted within this of its bottom.
_PRECISION = 1.28
_FIRST_LOOK = 6  # blocks, after which the engines may be started again
_DEAR = 0.15  # of the budget, for the smallest experiment
_LOOKS_WORSE, _FAR_WORSE = 0.9, 0.7
_SEARCH_BLOCKS, _SLICES_A_TURN = 24, 4


class Trials:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._recording = job.recording

    def variant(self, run: str, change: Change, to_print: bool = False) -> str:
        """The run that is the user's with `change` made. Its command is built here, never read from the recording.

        A sampler change goes into the request, which saves a load; in a command `to_print` it goes into the flags.
        """
        if change == Change():
            return run
        recording, fleet = self._recording, self._job.fleet
        stem = f"{run} {'fixed' if to_print else 'trial'}"
        known = [t.name for t in recording.runs if (t.trial_of, t.change) == (run, change) and t.name.startswith(stem)]
        name = known[0] if known else unused_name(stem, [other.name for other in recording.runs])
        if name not in fleet.commands:
            trial = fleet.add(name, self._changed(run, change, to_print))
            trial.trial_of, trial.change = run, change
        return name

    def _changed(self, run: str, change: Change, to_print: bool) -> Command:
        """with_change() puts a sampler change into the flags and the request alike; one is enough where it has the
        same effect."""
        command, flags = self._job.fleet.commands[run], self._recording.run(run).facts.flags
        changed = with_change(command, change, flags)
        if to_print or not command.about.changes_per_request:
            lean = replace(changed, request=command.request) if changed.args != command.args else changed
        else:
            lean = replace(with_change(command, at_load(change), flags), request=changed.request)
        whole, part = (facts_of(each, request=self._job.plan.profile.request) for each in (changed, lean))
        same = all(getattr(whole, name) == getattr(part, name) for name in SETTINGS)
        return lean if same and whole.other == part.other else changed

    def set_sides(self, experiment: Experiment, kept: Change, peer: str | None, to_print: bool) -> None:
        """With other sides than before, the experiment starts again in a new stage."""
        # Changes that were kept have narrowed the gap to a peer, so a test of that gap starts from the user's line.
        run, kept = experiment.run, Change() if peer else kept
        sides = self.variant(run, kept), self.variant(run, kept.then(experiment.change), to_print)
        if sides != (experiment.control, experiment.trial):
            experiment.stage = self.new_stage()
        experiment.control, experiment.trial = sides
        experiment.peer_control = experiment.peer_trial = ""
        if peer:
            # A gap that the setting itself makes would close too, so both controls get the slow run's value.
            mine, theirs = (self._recording.run(name).facts for name in (run, peer))
            unlike = [name for name in experiment.change.settings if getattr(mine, name) != getattr(theirs, name)]
            experiment.peer_control = self.variant(peer, Change({name: getattr(mine, name) for name in unlike}))
            experiment.peer_trial = self.variant(peer, experiment.change)

    def spelt(self, run: str, change: Change) -> str:
        facts = self._recording.run(run).facts
        return spell(change, self._job.fleet.commands[run].as_copy().engine, facts.flags) or STEADY_CLIENT

    def new_stage(self) -> str:
        used = {piece.stage for piece in self._recording.slices} | {e.stage for e in self._recording.experiments}
        return next(stage for n in itertools.count(1) if (stage := f"experiment-{n}") not in used)

    def cost(self, run: str, sides: int = 2, kept: Change | None = None, changes: Sequence[Change] = ()) -> float:
        """Seconds for the smallest experiment that could settle anything."""
        job, speed = self._job, self._job.slicer.speeds.get(run)
        loads, load_seconds = self.loads(run, sides, kept, changes), job.schedule.load_seconds([run])
        in_turn = loads > 1 and (job.schedule.crowded or job.plan.one_at_a_time)
        if job.plan.profile.in_rounds:
            rounds = 1 if job.plan.profile.repeats_prompts else LEAST_ROUNDS
            return loads * load_seconds + sides * rounds * job.slicer.prices.seconds(run, SHORTEST_ANSWER)
        a_slice = max(0.1, speed.slice_seconds(speed.least_tokens, fresh=False)) if speed else 1.0
        prompts = speed.prompt_seconds * (1 if in_turn else 2) if speed else 0.0
        return loads * load_seconds + sides * (prompts + a_slice * (_SLICES_A_TURN if in_turn else LEAST_BLOCKS))

    def loads(self, run: str, sides: int, kept: Change | None, changes: Sequence[Change]) -> int:
        """One for each side, unless a single process can answer for them all."""
        if kept is None or not changes:
            return sides
        control, fleet = self._changed(run, kept, to_print=False), self._job.fleet
        if not all(one_process_serves(control, self._changed(run, kept.then(c), to_print=False)) for c in changes):
            return sides
        ours = [name for name in fleet.loaded if run in (name, self._recording.run(name).trial_of)]
        return 0 if any(one_process_serves(control, fleet.commands[name]) for name in ours) else 1

    def pick(self, experiment: Experiment, kept: Change, candidates: list[Change], seconds: float) -> Change:
        """The most promising candidate. The slices that pick it are not used to confirm it."""
        run, stage = experiment.run, self.new_stage()
        control = self.variant(run, kept)
        trials = {self.variant(run, kept.then(change)): change for change in candidates}
        ends = self._job.remaining() - seconds
        while len(alive := self._sound(list(trials))) > 1 and self._sound([control]):
            self._measure(
                experiment, [control, *alive], stage, self._job.remaining() - ends, lambda n: n >= _SEARCH_BLOCKS
            )
            if alive == self._sound(alive):
                break
        gains = {name: self._answer_gain(name, control, stage) for name in self._sound(list(trials))}
        self._recording.run(control).status = "ok"  # if it fails again, the experiment itself says so
        experiment.tried = {self.spelt(run, trials[name]): gain for name, gain in gains.items() if gain}
        return trials[max(gains, key=lambda name: gains[name] or 0.0)] if gains else candidates[0]

    def test(self, experiment: Experiment, seconds: float) -> None:
        """Measure until there is a verdict, adding to whatever the experiment's stage already holds."""
        sides = [experiment.control, experiment.trial, experiment.peer_control, experiment.peer_trial]
        names = [name for name in sides if name]
        experiment.state, experiment.reason = "measured", None
        self._measure(experiment, names, experiment.stage, seconds, lambda _: self._is_settled(experiment))
        if failed := [self._recording.run(name) for name in names if name not in self._sound(names)]:
            experiment.state, experiment.reason = "crashed", failed[0].reason
            if failed[0].name != experiment.trial:
                experiment.state, experiment.reason = "skipped", f"a control failed: {failed[0].reason}"
                failed[0].status, failed[0].reason = "ok", None  # what was measured of it still stands
        self._job.save()

    def place_pages(self, name: str) -> None:
        if self._recording.model:
            self._job.progress.detail("placing the model's pages")
            place_pages(self._job.fleet.commands[name], self._recording.model)

    def _measure(
        self, experiment: Experiment, names: list[str], stage: str, seconds: float, enough: Callable[[int], bool]
    ) -> None:
        def until() -> bool:
            blocks = len(self._recording.slices_of(names[0], stage))
            return is_time_to_look(self._recording, names[0], stage, _FIRST_LOOK) and enough(blocks)

        # A process that made a run or a candidate stand out by luck must not go on to prove it.
        if not self._job.fleet.can_share(names):
            self._job.fleet.stop_all()
        self._job.measure(names, stage, until, seconds, self.place_pages if experiment.cause == "numa" else None)

    def _is_settled(self, experiment: Experiment) -> bool:
        """Return whether the experiment has a verdict, and the size of any gain is known well enough."""
        proof = proof_of(self._recording, experiment)
        if proof.outcome != "confirmed" or proof.is_counted:
            return proof.outcome != "open"
        # On a slow machine, the size of one gain would take the time in which another could be proved.
        if self.cost(experiment.run) > _DEAR * self._job.budget.seconds:
            return all(proof.gain(metric) > _FAR_WORSE or metric in proof.losses for metric in SPEED)
        best = max((metric for metric in proof.gains if metric in SPEED), key=proof.gain)
        gain = next(gain_in(effect) for effect in proof.effects if effect.metric == best)
        sized = decide_one(lambda _: gain, Question("gain", precision=_PRECISION)) == "faster"
        # A metric that looks worse is followed until it is known to be, or stops looking so.
        return sized and all(proof.gain(metric) > _LOOKS_WORSE or metric in proof.losses for metric in SPEED)

    def _sound(self, names: list[str]) -> list[str]:
        return [name for name in names if self._recording.run(name).status == "ok"]

    def _answer_gain(self, trial: str, control: str, stage: str) -> float | None:
        """How much sooner a whole answer comes, first token included."""
        sides = Experiment("", "", Change(), "measured", stage, control, trial)
        proof = judge_gain(self._recording, sides)
        saved = share_saved(self._recording, sides, {metric: proof.gain(metric) for metric in SPEED})
        return 1 / (1 - saved) if proof.effects else None
