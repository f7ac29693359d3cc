"""A visit in which each run has the machine to itself in turn.

A process is the unit of evidence, so many short turns tell more than a few long ones. The last run stays loaded and
begins the next visit, which makes the order A B A B and costs no load that brings no new process.
"""

import itertools
import math

from perfdoctor.measure.budget import SLOW_LOAD_SECONDS
from perfdoctor.measure.pace import FEWEST_TOKENS
from perfdoctor.measure.visits.stage import Rig, Stage

_SHORT_SLICES = 2  # before the whole answers, for their first tokens
_WORK_A_LOAD, _LEAST_SECONDS = 0.2, 0.3


class OneAtATime:
    def __init__(self, rig: Rig, stage: Stage) -> None:
        self._rig, self._stage = rig, stage
        self._blocks: list[tuple[int, int]] = []  # each with the serial of its prompt

    def visit(self, order: list[str]) -> bool:
        """True when the stage is over."""
        rig, stage = self._rig, self._stage
        rig.slicer.side_by_side = False
        for position, name in enumerate(order):
            rig.fleet.stop_all(but=[name])
            if error := rig.load(stage, name):
                rig.fleet.fail(name, error)
            if name in rig.alive(stage):
                self._turn(name, order[position + 1 :])
        alive = [name for name in order if name in rig.alive(stage)]
        another = 1.02 * rig.load_seconds(alive[:-1]) + sum(self._wanted_seconds(name) for name in alive) / 3
        return stage.until() or stage.remaining() < another

    def _turn(self, name: str, later: list[str]) -> None:
        rig, stage, speed = self._rig, self._stage, self._rig.speed(name)
        seconds, most = self._seconds(name, later)
        began, profile = stage.remaining(), rig.slicer.profile
        has_whole = rig.first_answer(stage, name)
        short = rig.pace(stage).tokens
        # An answer's end is worth a longer turn, since it can be slower than its start.
        for_one = max(0.7 * seconds, min(most / 2, rig.seconds(stage) / 4 / len(stage.runs)))
        whole = stage.whole_tokens.setdefault(name, max(short, speed.tokens_in(for_one, profile.gen_tokens)))
        since_fresh = math.inf
        for index in itertools.count():
            speed, spent = rig.speed(name), began - stage.remaining()
            tokens = short if index < _SHORT_SLICES else whole
            if index >= _SHORT_SLICES and has_whole and spent + speed.slice_seconds(tokens, False) / 2 > seconds:
                return
            fresh = since_fresh >= 2 * speed.prompt_seconds and spent + speed.slice_seconds(tokens) <= most
            if spent + speed.slice_seconds(tokens, fresh) > most:
                if index:
                    return
                tokens = max(FEWEST_TOKENS, speed.tokens_in(most - spent, tokens))
            if index == len(self._blocks):
                self._blocks.append((next(rig.blocks), next(rig.serials)))
            if not rig.slicer.take(name, *self._blocks[index], tokens, fresh):
                return
            # A prompt that is cheap beside the turn is new every time.
            cheap = speed.prompt_seconds < seconds / 10 or rig.slicer.fresh_every == 1
            since_fresh = math.inf if cheap else (0.0 if fresh else since_fresh) + tokens * speed.token_seconds
            has_whole = has_whole or index >= _SHORT_SLICES
            rig.show_rates(stage.runs)

    def _wanted_seconds(self, name: str) -> float:
        """A process has two turns, one in each visit."""
        speed = self._rig.speed(name)
        an_answer = 1.5 * self._rig.slicer.profile.gen_tokens * speed.token_seconds
        load = self._rig.load_seconds([name])
        for_stalls = speed.seconds_a_process / 2 if self._stage.policy.waits_for_stalls else 0.0
        return max(_LEAST_SECONDS, _WORK_A_LOAD * load, for_stalls, min(an_answer, max(load / 2, 4.0)))

    def _seconds(self, name: str, later: list[str]) -> tuple[float, float]:
        """This turn's length if as many visits as may be are to fit the stage, and the most that it may take."""
        rig, runs, wanted = self._rig, len(self._rig.alive(self._stage)), self._wanted_seconds(name)
        load = rig.load_seconds([name])
        unshared = (other for at, other in enumerate(later) if not rig.fleet.can_share([[name, *later][at], other]))
        loads = sum(rig.load_seconds([other]) or load for other in unshared)
        left, turns = self._stage.remaining() - loads, 1 + len(later)
        a_visit = 1.02 * (runs - 1) * load
        visits = max(0, int((left - turns * wanted / 2) / (a_visit + runs * wanted / 2)))
        share = (left - visits * a_visit) / (turns + visits * runs)
        # A turn is cut short only for the sake of one of the first visits, and the last one uses what is left.
        seconds = wanted if visits > 2 else max(wanted / 2, min(share, 2 * wanted))
        most = max((rig.budget.at_most() - loads) / turns, _LEAST_SECONDS if load < SLOW_LOAD_SECONDS else 0.0)
        return min(seconds, most), most
