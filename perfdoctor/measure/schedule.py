"""The order of visits: every run in each, so that drift of the machine falls on all alike."""

import itertools
import math
from collections.abc import Callable

from perfdoctor.measure.rounds.pricing import LEAST_ROUNDS
from perfdoctor.measure.slicer import Crowded
from perfdoctor.measure.visits.one_at_a_time import OneAtATime
from perfdoctor.measure.visits.side_by_side import SideBySide
from perfdoctor.measure.visits.stage import EXPERIMENT, Rig, Stage, balanced_orders


class Schedule:
    def __init__(self, rig: Rig) -> None:
        slices = rig.recording.slices
        # Learnt once, and then kept for the whole job, resumed or not.
        self.crowded = any(not piece.side_by_side for piece in slices if piece.stage == "compare")
        self.load_seconds = rig.load_seconds
        self._rig = rig
        self._visits = itertools.count(max((piece.visit for piece in slices), default=-1) + 1)

    def run(self, stage: Stage, after_visit: Callable[[], None]) -> None:
        rig, fleet, slicer = self._rig, self._rig.fleet, self._rig.slicer
        slicer.begin(stage.name, self._seconds_a_round(stage))
        fleet.stop_all(but=stage.runs)
        orders = balanced_orders(stage.runs, rig.rng)
        while alive := rig.alive(stage):
            slicer.visit = next(self._visits)
            order = [name for name in next(orders) if name in alive]
            alone = stage.one_at_a_time or (stage.one_at_a_time is None and self.crowded)
            alone = alone and len(order) > 1 and not fleet.can_share(order)
            if len({fleet.root(name).depth for name in order}) > 1:
                # A process goes through its depths from the least, since each is then read on top of the last.
                lines = [fleet.root(name).line for name in sorted(order, key=lambda name: name not in fleet.loaded)]
                order.sort(key=lambda name: (lines.index(fleet.root(name).line), fleet.root(name).depth or 0))
                alone = True
            else:
                order.sort(key=lambda name: alone and name not in fleet.loaded)
            slicer.wary = stage.one_at_a_time is None and not alone
            try:
                done = (OneAtATime if alone else SideBySide)(rig, stage).visit(order)
            except Crowded:
                self.crowded, done = True, False
                rig.progress.say("The engines do not fit together, so they are loaded one at a time.")
            after_visit()
            if done:
                return

    def _seconds_a_round(self, stage: Stage) -> float:
        """An experiment may shorten answers to get its rounds. The user's own are cut only by a given budget."""
        budget = self._rig.budget
        if stage.policy is EXPERIMENT:
            return stage.remaining() / (2 * LEAST_ROUNDS) / len(stage.runs)
        return budget.remaining() / 3 / len(stage.runs) if budget.given else math.inf
