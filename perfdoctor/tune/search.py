"""The search: the most promising move is raced against the best line, until none is left or the time is up.

An attempt that the recording already holds is not measured again, so a resumed job retraces its steps for nothing.
Every line is built from the user's and a move; none is read from the recording.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import reduce
from typing import Literal

from perfdoctor.analysis.diagnosis import suspects
from perfdoctor.analysis.figures.summary import summarise
from perfdoctor.analysis.tuning.goal import gain_in_words, weights_of
from perfdoctor.analysis.tuning.outcome import gains_over_start, of_the_best
from perfdoctor.causes.evidence.vram import spare_mib
from perfdoctor.measure.budget import SLOW_LOAD_SECONDS
from perfdoctor.measure.job import Job
from perfdoctor.measure.room import why_too_large
from perfdoctor.record.change import Change
from perfdoctor.record.facts import SAMPLER_SETTINGS
from perfdoctor.record.model import Model
from perfdoctor.record.tuning import Attempt, Share, Tuning
from perfdoctor.settings.edit import can_change
from perfdoctor.state.case import Case
from perfdoctor.tune.fill import Fill, capacity_to_fill, seconds_to_fill
from perfdoctor.tune.guard import cuts_the_workload, is_safe_unfilled, what_is_lost
from perfdoctor.tune.knobs import pinned
from perfdoctor.tune.line import TAKE_NO_MEMORY, Line
from perfdoctor.tune.moves.choice import open_moves
from perfdoctor.tune.moves.diagnosed import diagnosed_moves
from perfdoctor.tune.moves.move import Fit, Move, Part, Standing
from perfdoctor.tune.race import Races

# A move is kept if it gains this much:
_IN_PAIRS = 1.02  # where both lines are loaded together
_A_LOAD_APART = 1.04  # where they are loaded in turn, which is noisier
_IF_EXPECTED = 0.95  # where the hardware promises a gain, so that only a clear loss drops it
_ADDS_NOTHING = 1.015
_CLOSE = 0.97
USUAL_LOADS, _LOADS_TO_END = 12, 4  # without a budget from the user; to prove a line and fill its context
_LONGEST_RACE = 5  # times the shortest
_PROOF_SHARE, _FILL_SHARE, _REQUIRED_FILL_SHARE = 0.25, 0.25, 0.5


class Search:
    def __init__(self, job: Job, tuning: Tuning, races: Races, other_models: list[Model]) -> None:
        self._job, self._tuning, self._races, self._recording = job, tuning, races, job.recording
        self._summary = summarise(job.recording, job.recording.run(tuning.run))
        self._models = other_models
        self._pinned = pinned(tuning.keep, tuning.allow)
        self._seen: dict[str, set[Hashable]] = {}
        self._too_much: list[Fit] = []
        self._close: list[tuple[Move, str]] = []  # moves that nearly won, and against which line
        self._shares: dict[str, Share] = {}
        self._kept: dict[str, Move] = {}  # by knob, the latest
        tuning.best, tuning.untried, tuning.shares = tuning.run, [], []
        self.line = Line(self.case(tuning.run))
        profile = job.plan.profile
        read = (self._summary.prompt_tokens or 0) - profile.depth if profile.prompt else profile.prompt_tokens
        self._prompt_tokens = max(read, 1, profile.system_tokens, *(c.prompt_tokens for c in profile.calls))
        self._diagnosed: list[Move] = []
        moves = diagnosed_moves(suspects(job.recording), self._moves())
        self._diagnosed = [move for move in moves if self._may(move.change) and races.bears_on_the_goal(move.part)]

    def climb(self) -> None:
        with self._job.budget.keep_back(self._seconds_to_prune):
            self._try_diagnosed_together()
            self._pass()
            self._retry_close_ones()

    def _try_diagnosed_together(self) -> None:
        """Race all the diagnosed fixes at once. If they win, the search goes on from them."""
        moves: list[Move] = []
        for move in self._diagnosed:
            if all(move.change.touched.isdisjoint(other.change.touched) for other in moves):
                moves.append(move)
        line = reduce(Line.then, moves, self.line)
        if len(moves) < 2 or not self._is_offered(line.change):
            return
        attempt = self._attempt("search", line, self._spelt(line.change))
        if self._is_open(attempt) and (cost := self._races.cost()) <= self._spare():
            self._race(attempt, "both", _A_LOAD_APART, min(_LONGEST_RACE * cost, self._spare()))
            attempt.kept = (attempt.gain or 0.0) >= _A_LOAD_APART and all(self._holds(attempt, move) for move in moves)
        if not attempt.kept or attempt.failure:
            return
        for move in moves:
            self._seen.setdefault(move.knob, set()).update((move.value, move.was))
            self._shares[move.knob] = Share(move.knob, "", attempt.gain, behaviour=move.behaviour, together=True)
            self._kept[move.knob] = move
        self._adopt(line, attempt)

    def _retry_close_ones(self) -> None:
        # A change can give nothing until another is made.
        if again := [move for move, control in self._close if control != self._tuning.best and self._races.is_quick()]:
            for move in again:
                self._seen[move.knob].discard(move.value)
            untried = list(self._tuning.untried)
            self._pass()
            self._tuning.untried = untried

    def prune(self) -> None:
        """Takes each change out in turn. Where loads are dear, only those are tested whose gain was in doubt."""
        for knob in sorted(self.line.changed_knobs, key=lambda knob: self._shares[knob].gain or 0.0):
            share, rest, races, move = self._shares[knob], self.line.without(knob), self._races, self._kept[knob]
            in_doubt = (share.gain or 0.0) < self._needed(move) ** 2 and not move.expected
            if not rest.changed_knobs or not self._is_offered(rest.change) or not (races.is_quick() or in_doubt):
                continue
            attempt = self._attempt("without", rest, f"without {share.change}")
            if self._is_open(attempt):
                if self._spare() < races.cost():
                    continue
                seconds = min(_LONGEST_RACE * races.cost(), self._spare() / len(rest.changed_knobs))
                self._race(attempt, move.part, 1 / _ADDS_NOTHING, seconds)
            earlier, share.gain, share.alone = share.gain, None if attempt.failure else 1 / (attempt.gain or 1.0), True
            share.together = False
            # With dear loads, this measure and the one that kept the change are one load each, so they count alike.
            if (
                share.gain
                and (share.gain if races.is_quick() else (share.gain * (earlier or 1.0)) ** 0.5) < _ADDS_NOTHING
            ):
                self._adopt(rest, attempt)

    def fill(self, name: str, seconds: float) -> Attempt:
        """Give a line prompts as long as its context, unless it has had them. Return what that showed."""
        attempt, capacity = self.attempt_on("fill", name, name), capacity_to_fill(self.case(name))
        attempt.required = self.needs_a_fill(name)
        # An engine that fits itself may have chosen otherwise at a later load than when the line was raced.
        attempt.failure = attempt.failure or self._loss(name)
        if not capacity or attempt.failure:
            return attempt
        attempt.context, attempt.slots, attempt.slot_context = capacity.alone, capacity.slots, capacity.together
        if not attempt.is_full:
            self._job.progress.step("Filling the context" if capacity.slots == 1 else "Filling every slot")
            Fill(self._job, attempt, seconds).run()
            self._job.save()
        return attempt

    def needs_a_fill(self, name: str) -> bool:
        """Return whether only a whole fill can show that the line serves all that the user's does."""
        return not is_safe_unfilled(self.case(name), self._recording.run(name).change or Change())

    def drop_what_needs_a_fill(self) -> None:
        """Go on with the changes that take no memory, if the best line has any."""
        rest = self.line
        risky = [knob for knob in rest.changed_knobs if not rest.of(knob).touched <= TAKE_NO_MEMORY]
        for knob in risky:
            rest = rest.without(knob)
        if rest.change != Change() and self._is_offered(rest.change):
            self._tuning.untried += [f"a full context with {self._shares[knob].change}" for knob in risky]
            self._lead_with(rest, self._variant(rest))

    def fill_seconds(self) -> float:
        """Return what the last fill needs of the budget. A budget that the user did not give grows for it instead."""
        job, best, filled = self._job, self._tuning.best, of_the_best(self._tuning, "fill")
        if not job.budget.given:
            return self._races.load_seconds
        if filled and filled.is_full:
            return 0.0
        name, capacity = best if best in job.slicer.speeds else self._tuning.run, capacity_to_fill(self.case(best))
        seconds = seconds_to_fill(job, name, capacity, self._prompt_tokens) if capacity else 0.0
        share = _REQUIRED_FILL_SHARE if self.needs_a_fill(best) else _FILL_SHARE
        return self._races.load_seconds + min(seconds, share * job.budget.seconds)

    def attempt_on(
        self, kind: Literal["search", "without", "proof", "fill"], control: str, trial: str, change: str = ""
    ) -> Attempt:
        attempts = self._tuning.attempts
        if not (
            found := [each for each in attempts if (each.kind, each.control, each.trial) == (kind, control, trial)]
        ):
            attempts.append(Attempt(kind, control, trial, f"tune-{len(attempts) + 1}", change))
        return found[0] if found else attempts[-1]

    def takes_memory(self, trial: str, control: str) -> bool:
        """Whether the step from one line to the other can have made it need more."""
        ours, theirs = ((self._recording.run(name).change or Change()).settings for name in (trial, control))
        return any(ours.get(key) != theirs.get(key) for key in {*ours, *theirs} - TAKE_NO_MEMORY)

    def case(self, name: str) -> Case:
        run, recording = self._recording.run(name), self._recording
        summary = replace(self._summary, facts=run.facts, command=run.command)
        chosen = run.change.settings.values() if run.change else ()
        model = next((model for model in self._models if model.path in chosen), recording.model)
        return Case(summary, [], recording.host, model, recording.profile)

    def _pass(self) -> None:
        while moves := self._moves():
            move, line = moves[0], self.line.then(moves[0])
            self._seen.setdefault(move.knob, set()).update((move.value, move.was))
            attempt = self._attempt("search", line, self._spelt(line.as_typed(move.change)))
            needed = self._needed(move)
            if self._is_open(attempt):
                if (cost := self._races.cost()) > self._spare():
                    self._tuning.untried.append(attempt.change)
                    continue
                self._race(attempt, move.part, needed, min(_LONGEST_RACE * cost, self._spare() / len(moves)))
                attempt.kept = (attempt.gain or 0.0) >= needed and not attempt.failure and self._holds(attempt, move)
            if attempt.failure and move.fit:
                # With less on the GPU, the same move may yet work.
                self._too_much.append(move.fit)
                self._seen[move.knob].discard(move.value if move.fit.beside and len(self._too_much) < 4 else None)
            elif attempt.kept and not attempt.failure:
                earlier = self._shares.get(move.knob, Share("", "", 1.0)).gain or 1.0
                gain = earlier * (attempt.gain or 1.0)
                self._shares[move.knob] = Share(move.knob, "", gain, behaviour=move.behaviour)
                self._kept[move.knob] = move
                self._adopt(line, attempt)
            elif (attempt.gain or 0.0) > _CLOSE:
                self._close.append((move, attempt.control))

    def _needed(self, move: Move) -> float:
        """A load apart, a gain must stand out from the difference between two processes in its part of the wait."""
        if move.expected:
            return _IF_EXPECTED
        noise = (_A_LOAD_APART - 1) * self._races.share_of(move.part, self._tuning.best) * self._races.alone
        return max(_IN_PAIRS, 1 + noise)

    def _moves(self) -> list[Move]:
        tuning, best = self._tuning, self._tuning.best
        weights = weights_of(self._recording, tuning.goal, best)
        # The total rate of a round holds both parts of the wait.
        prompt_share = 0.5 if "total_tps" in weights else 1 - weights.get("gen_tps", 0.0)
        at_once = self._prompt_tokens * self._job.plan.profile.clients
        standing = Standing(self.case(best), self._may, at_once, self._seen, self._too_much, self._models, tuning.allow)
        moves = open_moves(standing, prompt_share, not self._races.is_quick())
        # A diagnosed fix comes first, unless the search has already been at its setting.
        diagnosed = [move for move in self._diagnosed if move.knob not in self._seen]
        proposed = {move.knob for move in moves}
        moves = [move for move in diagnosed if best == tuning.run or move.knob not in proposed] + moves
        facts = standing.case.facts
        return [
            move
            for move in moves
            if self.line.then(move).change not in (self.line.change, Change())
            and self._is_offered(self.line.then(move).change)
            and not why_too_large(self._recording, facts, move.change)
        ]

    def _may(self, change: Change) -> bool:
        return not change.touched & self._pinned and self._is_offered(change)

    def _is_offered(self, change: Change) -> bool:
        """Return whether the user's engine, in its version, has every setting of the change."""
        return can_change(self._job.fleet.commands[self._tuning.run], change, self._summary.facts.flags)

    def _attempt(self, kind: Literal["search", "without"], line: Line, change: str) -> Attempt:
        return self.attempt_on(kind, self._tuning.best, self._variant(line), change)

    def _variant(self, line: Line) -> str:
        """Return the name of the run that has this line."""
        in_flags = bool(line.change.touched & set(SAMPLER_SETTINGS))
        return self._races.trials.variant(self._tuning.run, line.change, to_print=in_flags)

    def _is_open(self, attempt: Attempt) -> bool:
        return attempt.gain is None and attempt.failure is None

    def _race(self, attempt: Attempt, part: Part, needed: float, seconds: float) -> None:
        so_far = f" (best so far: {self._lead()})" if self.line.changed_knobs else ""
        self._job.progress.step(f"Trying {attempt.change}{so_far}")
        self._races.run(attempt, part, needed, max(seconds, self._races.cost()))
        attempt.failure = attempt.failure or self._loss(attempt.trial)

    def _loss(self, name: str) -> str | None:
        """Return what the line serves less well than the user's, or None if nothing."""
        if cuts_the_workload(self._recording, self._tuning.run, name):
            return "it refused or shortened requests that your line served"
        return what_is_lost(self.line.start, self.case(name), self._tuning.allow)

    def _holds(self, attempt: Attempt, move: Move) -> bool:
        """A line that nearly fills the card is tested while it is loaded, before others are built on it."""
        if move.fit and (spare_mib(self.case(attempt.trial)) or 0.0) < 0 and attempt.trial in self._job.fleet.loaded:
            seconds = min(self._races.load_seconds, self._spare())
            attempt.failure = self.fill(attempt.trial, seconds).failure
        return not attempt.failure

    def _adopt(self, line: Line, attempt: Attempt) -> None:
        attempt.kept = True
        self._lead_with(line, attempt.trial)
        self._job.progress.say(f"Best so far, {self._lead()}: {self._spelt(line.change)}")

    def _lead_with(self, line: Line, name: str) -> None:
        tuning, self.line = self._tuning, line
        tuning.best, tuning.shares = name, [self._shares[knob] for knob in line.changed_knobs]
        for share in tuning.shares:
            share.change = self._spelt(line.as_typed(line.of(share.setting)))
        self._job.save()

    def _lead(self) -> str:
        """Return the best line's gain over the user's, in words."""
        return gain_in_words(self._tuning.goal, gains_over_start(self._tuning).get(self._tuning.best, 1.0))

    def _spelt(self, change: Change) -> str:
        return self._races.trials.spelt(self._tuning.run, change)

    def seconds_to_finish(self) -> float:
        """Return what the rest of the job needs if it is to hand back a line: the proof, and the fill."""
        races, budget = self._races, self._job.budget
        has_had_its_loads = races.count + 1 + _LOADS_TO_END >= USUAL_LOADS
        if not budget.given and races.load_seconds > SLOW_LOAD_SECONDS and has_had_its_loads:
            return budget.remaining()
        return max(races.proof_cost(), _PROOF_SHARE * budget.seconds * races.is_quick()) + self.fill_seconds()

    def _seconds_to_prune(self) -> float:
        changed = len(self.line.changed_knobs)
        return changed * self._races.cost() if changed > 1 and self._races.is_quick() else 0.0

    def _spare(self) -> float:
        return max(0.0, self._job.budget.spare())
