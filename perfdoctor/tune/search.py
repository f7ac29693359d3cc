"""The search: the most promising move is raced against the best line, until none is left or the time is up.

An attempt that the recording already holds is not measured again, so a resumed job retraces its steps for nothing.
Every line is built from the user's and a move; none is read from the recording.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Literal

from perfdoctor.analysis.figures.summary import summarise
from perfdoctor.analysis.tuning.goal import weights_of
from perfdoctor.analysis.tuning.outcome import gains_over_start
from perfdoctor.causes.cause import Case
from perfdoctor.causes.evidence.slots import context_a_client
from perfdoctor.causes.evidence.vram import spare_mib
from perfdoctor.measure.budget import SLOW_LOAD_SECONDS
from perfdoctor.measure.job import Job
from perfdoctor.measure.room import why_too_large
from perfdoctor.record.change import Change
from perfdoctor.record.facts import SAMPLER_SETTINGS
from perfdoctor.record.model import Model
from perfdoctor.record.tuning import Attempt, Share, Tuning
from perfdoctor.reports.tuning import percent
from perfdoctor.settings.edit import can_change
from perfdoctor.tune.fill import fill, seconds_to_fill
from perfdoctor.tune.knobs import pinned
from perfdoctor.tune.line import TAKE_NO_MEMORY, Line
from perfdoctor.tune.moves.choice import open_moves
from perfdoctor.tune.moves.move import Fit, Move, Standing
from perfdoctor.tune.race import Races

# The gain at which a move is kept: in pairs, a load apart, and where the hardware promises one.
_IN_PAIRS, _A_LOAD_APART, _IF_EXPECTED = 1.02, 1.04, 0.95
_ADDS_NOTHING = 1.015
_CLOSE = 0.97
USUAL_LOADS, _LOADS_TO_END = 12, 4  # without a budget from the user; to prove a line and fill its context
_LONGEST_RACE = 5  # times the shortest
_PROOF_SHARE, _FILL_SHARE = 0.25, 0.25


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

    def climb(self) -> None:
        self._pass()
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
            if not rest.changed_knobs or not (races.is_quick() or in_doubt):
                continue
            attempt = self._attempt("without", rest, f"without {share.change}")
            if self._is_open(attempt):
                if self._spare(pruning=True) < races.cost():
                    continue
                seconds = min(_LONGEST_RACE * races.cost(), self._spare(pruning=True) / len(rest.changed_knobs))
                self._race(attempt, move, 1 / _ADDS_NOTHING, seconds)
            earlier, share.gain, share.alone = share.gain, None if attempt.failure else 1 / (attempt.gain or 1.0), True
            # One load says no more than the one that made it look good.
            if (
                share.gain
                and (share.gain if races.is_quick() else (share.gain * (earlier or 1.0)) ** 0.5) < _ADDS_NOTHING
            ):
                self._adopt(rest, attempt)

    def fill(self, name: str, seconds: float) -> Attempt:
        attempt = self.attempt_on("fill", name, name)
        attempt.context = context_a_client(self.case(name)) if self._job.plan.profile.task == "generate" else None
        if not attempt.failure and (attempt.tokens is None or attempt.tokens < 0.9 * (attempt.context or 0)):
            self._job.progress.step("Filling the context")
            fill(self._job, attempt, seconds)
            self._job.save()
        return attempt

    def fill_seconds(self) -> float:
        """What the last fill needs of the budget. A budget that the user did not give grows for it instead."""
        job, best = self._job, self._tuning.best
        name = best if best in job.slicer.speeds else self._tuning.run
        seconds = seconds_to_fill(job, name, context_a_client(self.case(best)) or 0, self._prompt_tokens)
        return self._races.load_seconds + (min(seconds, _FILL_SHARE * job.budget.seconds) if job.budget.given else 0.0)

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
            attempt = self._attempt("search", line, self._spelt(move.change))
            needed = self._needed(move)
            if self._is_open(attempt):
                if (cost := self._races.cost()) > self._spare():
                    self._tuning.untried.append(attempt.change)
                    continue
                self._race(attempt, move, needed, min(_LONGEST_RACE * cost, self._spare() / len(moves)))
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
        standing = Standing(self.case(best), self._may, at_once, self._seen, self._too_much, self._models)
        moves = open_moves(standing, prompt_share, not self._races.is_quick())
        facts = standing.case.facts
        return [
            move
            for move in moves
            if self.line.then(move).change not in (self.line.change, Change())
            and not why_too_large(self._recording, facts, move.change)
        ]

    def _may(self, change: Change) -> bool:
        command, flags = self._job.fleet.commands[self._tuning.run], self._summary.facts.flags
        return not change.touched & self._pinned and can_change(command, change, flags)

    def _attempt(self, kind: Literal["search", "without"], line: Line, change: str) -> Attempt:
        in_flags = bool(line.change.touched & set(SAMPLER_SETTINGS))
        trial = self._races.trials.variant(self._tuning.run, line.change, to_print=in_flags)
        return self.attempt_on(kind, self._tuning.best, trial, change)

    def _is_open(self, attempt: Attempt) -> bool:
        return attempt.gain is None and attempt.failure is None

    def _race(self, attempt: Attempt, move: Move, needed: float, seconds: float) -> None:
        lead = gains_over_start(self._tuning).get(self._tuning.best, 1.0)
        so_far = f" (best so far: {percent(lead)})" if self.line.changed_knobs else ""
        self._job.progress.step(f"Trying {attempt.change}{so_far}")
        self._races.run(attempt, move.part, needed, max(seconds, self._races.cost()))
        had, has = context_a_client(self.line.start), context_a_client(self.case(attempt.trial))
        if not attempt.failure and had and has and has < had and "context" not in self._tuning.allow:
            attempt.failure = f"it shortens the context from {had:,} to {has:,} tokens"

    def _holds(self, attempt: Attempt, move: Move) -> bool:
        """A line that nearly fills the card is tested while it is loaded, before others are built on it."""
        if move.fit and (spare_mib(self.case(attempt.trial)) or 0.0) < 0 and attempt.trial in self._job.fleet.loaded:
            seconds = min(self._races.load_seconds, self._spare())
            attempt.failure = self.fill(attempt.trial, seconds).failure
        return not attempt.failure

    def _adopt(self, line: Line, attempt: Attempt) -> None:
        tuning, attempt.kept, self.line = self._tuning, True, line
        tuning.best, tuning.shares = attempt.trial, [self._shares[knob] for knob in line.changed_knobs]
        for share in tuning.shares:
            share.change = self._spelt(line.of(share.setting))
        self._job.save()
        gain = percent(gains_over_start(tuning).get(tuning.best))
        self._job.progress.say(f"Best so far, about {gain}: {self._spelt(line.change)}")

    def _spelt(self, change: Change) -> str:
        return self._races.trials.spelt(self._tuning.run, change)

    def _spare(self, pruning: bool = False) -> float:
        """The time left, less what the rest of the job needs if it is to hand back a line."""
        races, budget, changed = self._races, self._job.budget, len(self.line.changed_knobs)
        if (
            not budget.given
            and races.load_seconds > SLOW_LOAD_SECONDS
            and races.count + 1 + _LOADS_TO_END >= USUAL_LOADS
        ):
            return 0.0
        proof = max(races.cost(2) + races.alone * races.cost(1), _PROOF_SHARE * budget.seconds * races.is_quick())
        to_prune = changed * races.cost() if changed > 1 and races.is_quick() and not pruning else 0.0
        return max(0.0, self._job.remaining() - proof - to_prune - self.fill_seconds())
