"""The proof step: try all the suspects together, then each alone on top of what has helped, to share out the credit."""

from dataclasses import dataclass, field
from functools import reduce

from perfdoctor.analysis.account import explained, gap_share
from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.analysis.differences import behaviour_of, changes_toward
from perfdoctor.analysis.one_story import is_stand_in
from perfdoctor.analysis.outcomes import (
    FIXED,
    NO_TIME,
    SETTING_DIFFERS,
    TOGETHER,
    best_command,
    proof_of,
    with_all_kept,
)
from perfdoctor.analysis.proof import MATTERS, SPEED, Proof, judge_gain
from perfdoctor.analysis.same_work import are_alike
from perfdoctor.analysis.verdict import is_slower
from perfdoctor.measure.budget import SLOW_LOAD_SECONDS
from perfdoctor.measure.job import Job
from perfdoctor.measure.room import why_too_large
from perfdoctor.proof.suspects import Suspect, all_at_once, promise_of, queue_of
from perfdoctor.proof.trials import Trials
from perfdoctor.record.change import Change
from perfdoctor.record.recording import Experiment
from perfdoctor.record.result import Comparison
from perfdoctor.reports.phrases import effect_phrase, telling_effects
from perfdoctor.settings.edit import can_change

# An experiment first gets this many times the least that it needs. One left open gets further, longer turns.
_FIRST_TURN, _LATER_TURN = 2.5, 6
_MOST_TURNS, _TURNS_IF_QUICK = 8, 2
_FOR_A_HINT = 0.1  # of the budget
_A_LITTLE = 2.0  # seconds beyond the least that a last measure needs


@dataclass
class Prover:
    job: Job
    early_stop: bool = True
    kept: dict[str, Change] = field(default_factory=dict)
    made: list[Experiment] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._recording = self.job.recording
        self._trials = Trials(self.job)
        result = diagnose(self._recording)
        live = [run for run in result.runs if run.name in self.job.plan.commands and run.status == "ok" and run.gen_tps]
        # In a sweep over depths, a proof at the least stands for the others.
        live = [run for run in live if run.depth == self.job.plan.profile.depth]
        self._runs = [run.name for run in sorted(live, key=lambda run: run.gen_tps or 0.0)]
        self._gaps = [
            gap
            for gap in result.comparisons
            if gap.metric in SPEED and is_slower(gap) and {gap.run, gap.against} <= set(self._runs)
            if are_alike(self._recording, gap.run, gap.against)
        ]
        self._queue = queue_of(self._recording, self._runs, self._can)
        self._runs.sort(key=lambda run: (run not in self._recording.named_runs, -promise_of(self._queue, run)))
        self._together: dict[str, Experiment] = {}
        self._looks = len(self._queue) + len({s.run for s in self._queue}) + 4 * len({gap.run for gap in self._gaps})

    def prove(self) -> None:
        self._forget_stale()
        # Listed before any is made, so that an interrupted job still shows what it meant to try.
        for suspect in self._queue:
            self._listed(suspect)
        with self.job.budget.keep_back(self._for_last_measures):
            self._try_suspects()
        for run in self._runs:
            self._measure_fixed(run)
            if best := best_command(self._recording, run):
                # A change that was proved by itself belongs in the command, though no time was left to measure both.
                self._list_command(best)

    def _list_command(self, best: Experiment) -> None:
        whole = with_all_kept(self._recording, best)
        if whole != best.change and self._can(best.run, whole):
            self._trials.variant(best.run, whole, to_print=True)

    def _try_suspects(self) -> None:
        for run in self._runs:
            self._try_what_is_free(run)
            self._try_together(run)
        for run in self._runs:
            for suspect in [suspect for suspect in self._queue if suspect.run == run]:
                self._try(suspect)
            # A gap is not left over while a suspect may still close it.
            self._more_turns([e for e in self.made if e.run == run and self._is_promising(e)], turn=0)
            self._search_differences(run)
            self._retry_masked(run)
        for turn in range(_MOST_TURNS):
            self._more_turns(self.made, turn)

    def _try_what_is_free(self, run: str) -> None:
        """A change that travels with the request needs no load while the run's process is up."""
        for suspect in [suspect for suspect in self._queue if suspect.run == run]:
            kept = self.kept.get(run, Change())
            # It still takes time, of which a mere hint gets little while a likely suspect waits.
            better_waits = not suspect.likely and any(other.likely for other in self._queue if other.run == run)
            if better_waits and _FIRST_TURN * self._trials.cost(run, 2, kept, suspect.changes) > self._spare() / 5:
                continue
            loads = self._trials.loads(run, 2, kept, suspect.changes)
            if loads == 0 or (loads == 1 and self._spare() > 2 * self._trials.cost(run)):
                self._try(suspect)

    def _try_together(self, run: str) -> None:
        """One experiment on every suspect gives a command to hand back, however few loads are left after it."""
        kept, facts = self.kept.get(run, Change()), self._recording.run(run).facts
        whole = all_at_once([suspect for suspect in self._queue if suspect.run == run], kept)
        if whole == kept or why_too_large(self._recording, facts, whole) or not self._can(run, whole):
            return
        experiment = self._together[run] = self._listed(Suspect(TOGETHER, run, [whole]))
        self.made.append(experiment)
        # There is one such test for each run, so together they get a share of the chance of error to themselves.
        experiment.looks = min(self._looks, 2 * len({each.run for each in self._recording.experiments}))
        experiment.cost_seconds = cost = self._trials.cost(run)
        if experiment.state == "pending" and self._affords(cost):
            self.job.progress.step(f"Testing {self._trials.spelt(run, whole)} in {run}")
            self._set_sides(experiment, Change())
            self._trials.test(experiment, max(cost, min(self._spare(), _FIRST_TURN * cost)))
        if self._proof(experiment).outcome == "confirmed":
            self._tell_proved(experiment)

    def _tell_proved(self, experiment: Experiment) -> None:
        gains = ", ".join(map(effect_phrase, telling_effects(self._proof(experiment).effects)))
        change = self._trials.spelt(experiment.run, experiment.change)
        self.job.progress.say(f"Proved in {experiment.run}: {change}. Measured: {gains}", "bold")

    def _forget_stale(self) -> None:
        """A resumed recording's verdicts are reused only for changes that this job proposes itself."""
        experiments = self._recording.experiments
        made = [e for e in experiments if e.cause != FIXED and e.state in ("measured", "crashed")]
        experiments[:] = [e for e in experiments if e.run not in self._runs or e in made]
        for experiment in experiments:
            experiment.kept = experiment.kept and experiment.run not in self._runs

    def _listed(self, suspect: Suspect) -> Experiment:
        for earlier in self._recording.experiments:
            if (earlier.cause, earlier.run) == (suspect.cause, suspect.run) and earlier.change in suspect.changes:
                return earlier
        experiment = Experiment(suspect.cause, suspect.run, suspect.changes[0], behaviour=suspect.behaviour)
        experiment.looks = self._looks
        self._recording.experiments.append(experiment)
        return experiment

    def _try(self, suspect: Suspect, may_keep: bool = True) -> Experiment:
        self._queue = [other for other in self._queue if other is not suspect]
        experiment, kept = self._listed(suspect), self.kept.get(suspect.run, Change())
        if experiment.state == "pending" and all(map(kept.holds, suspect.changes)):
            experiment.state, experiment.reason = "skipped", "another fix has already made its change"
        elif experiment.state == "pending" and not suspect.likely and self._is_too_dear_for_a_hint(suspect):
            experiment.reason = NO_TIME
        elif experiment.state == "pending":
            changes = [change for change in suspect.changes if not kept.holds(change)]
            self._first_turn(experiment, kept, changes)
        self.made.append(experiment)
        if may_keep:
            self._keep_if_it_helps(experiment)
        return experiment

    def _is_too_dear_for_a_hint(self, suspect: Suspect) -> bool:
        """Return whether it would keep the user waiting long, while a likely suspect is proved or still untried."""
        cost = self._trials.cost(suspect.run, 2, self.kept.get(suspect.run, Change()), suspect.changes)
        if suspect.cause == SETTING_DIFFERS or self.job.budget.given or cost < _FOR_A_HINT * self.job.budget.seconds:
            return False
        is_proved = bool(self.kept) or any(self._proof(each).outcome == "confirmed" for each in self._together.values())
        return is_proved or any(each.likely for each in self._queue)

    def _first_turn(self, experiment: Experiment, kept: Change, changes: list[Change]) -> None:
        run = self._recording.run(experiment.run)
        too_large = [why_too_large(self._recording, run.facts, kept.then(change)) for change in changes]
        changes = [change for change, reason in zip(changes, too_large, strict=True) if not reason]
        sides = 4 if self._peer(experiment) else 2
        experiment.cost_seconds = cost = self._trials.cost(run.name, sides, kept, changes)
        if not changes:
            experiment.state, experiment.reason = "skipped", too_large[0]
            return
        whole = self._together.get(run.name)
        if self._affords(cost) and not (whole and changes == [whole.change]):
            self.job.progress.step(f"Testing {experiment.cause} in {run.name}")
        experiment.change = changes[0]
        search = self._trials.cost(run.name, len(changes) + 1, kept, changes)
        if len(changes) > 1 and self._spare() > search + cost:
            experiment.change = self._trials.pick(experiment, kept, changes, min(2 * search, self._spare() - cost))
        # If it was the only suspect, it has been tried alone already.
        was_tried = whole is not None and whole.state != "pending" and kept == Change() and whole.change in changes
        if whole and was_tried and (whole.change == experiment.change or not self._affords(cost)):
            experiment.change = whole.change
            experiment.stage, experiment.control, experiment.trial = whole.stage, whole.control, whole.trial
            experiment.state, experiment.reason, experiment.looks = whole.state, whole.reason, whole.looks
            self.made = [other for other in self.made if other is not whole]
        elif self._affords(cost):
            self._set_sides(experiment, kept)
            share = self._spare() / (len(self._queue) + 1)
            self._trials.test(experiment, max(cost, min(share, _FIRST_TURN * cost)))
        else:
            experiment.reason = NO_TIME

    def _set_sides(self, experiment: Experiment, kept: Change) -> None:
        whole = self._together.get(experiment.run)
        is_whole = whole is not None and whole.stage != "" and whole.stage == experiment.stage and kept == Change()
        to_print = is_whole or experiment.cause in (FIXED, TOGETHER)
        self._trials.set_sides(experiment, kept, self._peer(experiment), to_print)

    def _peer(self, experiment: Experiment) -> str | None:
        """The faster run that a change with a cost of its own is made to as well."""
        faster = (gap.against for gap in self._gaps if gap.run == experiment.run and gap.metric == "gen_tps")
        able = (run for run in faster if self._can(run, experiment.change))
        return next(able, None) if is_stand_in(experiment.cause) else None

    def _more_turns(self, experiments: list[Experiment], turn: int) -> None:
        still_open = [experiment for experiment in experiments if self._is_worth_more(experiment, turn)]
        still_open.sort(key=self._promise, reverse=True)
        for place, experiment in enumerate(still_open):
            self._later_turn(experiment, len(still_open) - place)
            # The largest gain gets a second turn before smaller ones get their next.
            if experiment is not still_open[-1] and not place and self._is_worth_more(experiment, turn + 1):
                self._later_turn(experiment, len(still_open))

    def _promise(self, experiment: Experiment) -> float:
        """Its gain so far, as a multiple of the least that matters."""
        proof = self._proof(experiment)
        return max((proof.gain(metric) - 1) / (MATTERS[metric] - 1) for metric in SPEED)

    def _is_promising(self, experiment: Experiment) -> bool:
        return self._promise(experiment) >= 1

    def _later_turn(self, experiment: Experiment, waiting: int) -> None:
        cost, kept = self._cost_again(experiment), self.kept.get(experiment.run, Change())
        if self._affords(cost) and (experiment.cause == TOGETHER or not kept.holds(experiment.change)):
            self.job.progress.step(f"Testing {experiment.cause} in {experiment.run} further")
            self._set_sides(experiment, Change() if experiment.cause == TOGETHER else kept)
            share = self._spare() / waiting
            self._trials.test(experiment, max(cost, min(share, _LATER_TURN * cost) if self.early_stop else share))
            self._keep_if_it_helps(experiment)

    def _cost_again(self, experiment: Experiment) -> float:
        sides, kept = 4 if experiment.peer_trial else 2, self.kept.get(experiment.run, Change())
        changes = [] if experiment.cause == TOGETHER else [experiment.change]
        return self._trials.cost(experiment.run, sides, kept, changes)

    def _is_worth_more(self, experiment: Experiment, turn: int) -> bool:
        """A change that shows no gain gets one more turn. Slow loads tell so little that a given budget is used up."""
        if experiment.state != "measured" or self._proof(experiment).outcome != "open":
            return False
        slow = self.job.schedule.load_seconds([experiment.run]) > SLOW_LOAD_SECONDS
        # With quick loads, a gain that so many turns have not settled is too close to the limit to be worth more.
        promising = self._is_promising(experiment) and (turn < _TURNS_IF_QUICK or slow or not self.early_stop)
        if experiment.cause == TOGETHER:
            return promising and experiment.run not in self.kept
        if experiment.cause == SETTING_DIFFERS:
            # Nobody suspects these settings, so time is spent on confirming them but not on clearing them.
            return promising
        if is_stand_in(experiment.cause):
            return bool(experiment.peer_trial) and turn == 0
        return turn == 0 or promising or (slow and self.job.budget.given) or not self.early_stop

    def _keep_if_it_helps(self, experiment: Experiment) -> None:
        if experiment.state != "measured" or experiment.cause == TOGETHER:
            return
        if all(judge(self._recording, experiment).outcome == "confirmed" for judge in (judge_gain, proof_of)):
            whole = self._together.get(experiment.run)
            if not experiment.kept and not (whole and whole.stage == experiment.stage):
                self._tell_proved(experiment)
            experiment.kept = True
            # The account multiplies gains in the order in which they were kept.
            self._recording.experiments.sort(key=lambda other: other is experiment)
            self.kept[experiment.run] = self.kept.get(experiment.run, Change()).then(experiment.change)
        if experiment.cause == "numa":
            self.job.fleet.stop_all()
            self._trials.place_pages(self._trials.variant(experiment.run, self.kept.get(experiment.run, Change())))

    def _search_differences(self, run: str) -> None:
        """Settings that no cause knows: try them all at once, and halve a group only if it helps."""
        gap = next((gap for gap in self._gaps if gap.run == run and self._remains(gap)), None)
        if gap is None:
            return
        tested = {key for e in self.made if e.run == run and not e.peer_trial for key in e.change.touched}
        facts = self._recording.run(run).facts, self._recording.run(gap.against).facts
        changes = [c for c in changes_toward(*facts) if not c.touched & tested and self._can(run, c)]
        if changes:
            self._bisect(run, changes, gap)

    def _bisect(self, run: str, changes: list[Change], gap: Comparison) -> bool:
        """Whether anything was kept."""
        whole = reduce(Change.then, changes)
        experiment = self._try(Suspect(SETTING_DIFFERS, run, [whole], behaviour_of(whole)), may_keep=len(changes) == 1)
        if len(changes) == 1:
            # Left open, it would lose its credit to a group in which the other changes may do harm.
            self._more_turns([experiment], turn=0)
            return experiment.kept
        # A group that closes the gap and does harm elsewhere still holds the one change that helps.
        if experiment.state != "crashed" and gap.metric not in self._proof(experiment).gains:
            return False
        half = len(changes) // 2
        found = self._bisect(run, changes[:half], gap)
        if not found or self._remains(gap):
            found = self._bisect(run, changes[half:], gap) or found
        if not found:
            self._keep_if_it_helps(experiment)
        return found or experiment.kept

    def _retry_masked(self, run: str) -> None:
        """A fault can cost nothing until another is mended, so a gap that remains reopens what was tried too early."""
        for experiment in [e for e in self.made if e.run == run and e.state == "measured" and not e.kept]:
            if experiment.cause in (SETTING_DIFFERS, TOGETHER) or is_stand_in(experiment.cause):
                continue
            if run not in self.kept or self.kept[run].holds(experiment.change):
                continue
            cost, stale = self._cost_again(experiment), experiment.control != self._trials.variant(run, self.kept[run])
            if stale and self._spare() >= cost and any(gap.run == run and self._remains(gap) for gap in self._gaps):
                self.job.progress.step(f"Testing {experiment.cause} in {run} again")
                self._set_sides(experiment, self.kept[run])
                self._trials.test(experiment, min(self._spare(), _FIRST_TURN * cost))
                self._keep_if_it_helps(experiment)

    def _remains(self, gap: Comparison) -> bool:
        left = gap_share(gap) - sum(part.share for part in explained(self._recording, gap))
        return left / (1 - gap_share(gap)) > (0.05 if gap.metric == "gen_tps" else 0.15)

    def _measure_fixed(self, run: str) -> None:
        is_owed, kept = self._is_fixed_owed(run), self.kept.pop(run, None)
        if not kept or not is_owed:
            return
        cost = self._trials.cost(run)
        experiment = Experiment(FIXED, run, kept, reason=NO_TIME, cost_seconds=cost)
        self._recording.experiments.append(experiment)
        if self.job.budget.at_most() >= cost:
            self._set_sides(experiment, Change())
            self.job.progress.step(f"Measuring {run} with every change that helped")
            share = self.job.remaining() / (len(self.kept) + 1)
            self._trials.test(experiment, max(cost, min(share, _FIRST_TURN * cost)))

    def _is_fixed_owed(self, run: str) -> bool:
        """Not if the changes that were kept are those that were proved together."""
        whole = self._together.get(run)
        return not whole or whole.change != self.kept.get(run) or self._proof(whole).outcome != "confirmed"

    def _for_last_measures(self) -> float:
        """Return the time to measure each run's kept changes together, if it has no command yet and that can be had."""
        waiting = [run for run in self.kept if not (run in self._together and best_command(self._recording, run))]
        costs = (self._trials.cost(run) for run in waiting)
        return sum(cost + min(cost, _A_LITTLE) for cost in costs if cost < self.job.remaining())

    def _spare(self) -> float:
        return self.job.budget.spare()

    def _affords(self, seconds: float) -> bool:
        return self._spare() >= seconds

    def _proof(self, experiment: Experiment) -> Proof:
        return proof_of(self._recording, experiment)

    def _can(self, run: str, change: Change) -> bool:
        return can_change(self.job.fleet.commands[run], change, self._recording.run(run).facts.flags)
