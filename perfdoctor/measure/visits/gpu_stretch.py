"""A stretch of untimed generation for each run, long enough that the GPU's busy percent is that run's alone."""

import math

from perfdoctor.analysis.figures.gpu_load import SETTLING_SECONDS
from perfdoctor.analysis.figures.summary import summarise
from perfdoctor.measure.budget import Budget
from perfdoctor.measure.fleet import Fleet
from perfdoctor.measure.slicer import FIRST_PROMPT, Slicer
from perfdoctor.probes.sampling.sampler import Sampler
from perfdoctor.record.recording import Answer, Recording

_READINGS_SECONDS = 0.8
_ALWAYS_FROM_BUDGET = 20.0
_LEAST_CONTEXT = 2048  # of any server that does not tell its own


class GpuStretches:
    def __init__(
        self,
        recording: Recording,
        fleet: Fleet,
        slicer: Slicer,
        sampler: Sampler,
        budget: Budget,
    ) -> None:
        self.seconds = 0.0  # spent so far
        self._recording, self._fleet, self._slicer, self._sampler = recording, fleet, slicer, sampler
        self._budget = budget
        self._given: set[str] = set()

    def give(self, name: str, just_before: Answer | None) -> None:
        """`just_before` is an answer that the run has this moment finished, and that begins the stretch."""
        if name not in self._fleet.loaded:
            return
        self._given.add(name)
        resident, began = self._fleet.loaded[name].resident, self._budget.spent()
        done = just_before.times[-1] - just_before.times[0] if just_before and just_before.times and resident else 0.0
        owed = _READINGS_SECONDS + max(0.0, SETTLING_SECONDS - done)
        # Answers that come in one burst, or end at once, would never make up the stretch.
        gives_up = began + 2 * owed
        with self._sampler.untimed():
            while owed > 0 and (answer := self._generate(name, owed)) and answer.token_seconds and resident:
                owed = 0.0 if self._budget.spent() > gives_up else owed - (answer.times[-1] - answer.times[0])
        self.seconds += self._budget.spent() - began

    def is_wanted(self, name: str) -> bool:
        host = self._recording.host
        if not host or not host.gpus or name in self._given or name not in self._slicer.speeds:
            return False
        each, seconds = SETTLING_SECONDS + _READINGS_SECONDS, self._budget.seconds
        cheap = seconds >= _ALWAYS_FROM_BUDGET or each * len(self._recording.user_runs) <= seconds / 3
        if self._budget.forbids_load(self._slicer.speeds[name].idle_seconds):
            return False
        summary = summarise(self._recording, self._recording.run(name))
        return cheap and summary.gpus_used != [] and summary.gpu_busy is None

    def _generate(self, name: str, seconds: float) -> Answer | None:
        profile, context = self._slicer.profile, self._recording.run(name).facts.n_ctx or _LEAST_CONTEXT
        room = max(context - profile.depth - 2 * profile.prompt_tokens, profile.gen_tokens)
        tokens = 2 + math.ceil(1.1 * seconds / self._slicer.speeds[name].token_seconds)
        return self._slicer.take(name, -1, FIRST_PROMPT, min(tokens, room), fresh=False, kind="warmup")
