"""Engines whose speed follows from their settings, on a clock that only they move."""

import contextlib
import os
import random
from dataclasses import dataclass, field
from itertools import accumulate
from unittest.mock import patch

from perfdoctor.engines.engine import Engine
from perfdoctor.record.facts import Facts
from perfdoctor.record.host import Host
from perfdoctor.record.recording import Answer
from perfdoctor.settings.effective import facts_of


@dataclass
class Machine:
    """`token_ms` and `first_ms` map a run's facts to its cost; either may raise EngineError."""

    token_ms: object = lambda facts: 4.0
    first_ms: object = lambda facts: 40.0
    load_seconds: float = 0.5
    noise: float = 0.03  # between requests
    process_spread: float = 0.0
    drift: object = lambda now: 1.0
    # More milliseconds for a token, by the run's facts, its place in the answer, and how many the process has made.
    extra_ms: object = None
    # In place of `first_ms`, where the prompt's length counts: by the run's facts, its new tokens and all its tokens.
    prompt_ms: object = None
    yardstick_follows: bool = False  # the drift
    pause_at: list = field(default_factory=list)  # when a request is to be suspended, and for how long
    pauses: tuple = (0, 0.0)
    host: Host = field(
        default_factory=lambda: Host("linux", logical_cpus=8, physical_cores=8, ram_mib=32768, bandwidth_gbs=50.0)
    )
    facts: object = lambda facts: Facts()
    now: float = 0.0
    rng: random.Random = field(default_factory=lambda: random.Random(1))
    loaded: list = field(default_factory=list)
    most_loaded: int = 0
    started: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def monotonic(self):
        return self.now

    def yardstick_ms(self, seconds, threads):
        assert all(engine.paused for engine in self.loaded)
        self.now += seconds
        return self.drift(self.now) if self.yardstick_follows else 1.0

    @contextlib.contextmanager
    def in_place_of_the_real_one(self):
        stand_ins = {
            "measure.fleet.open_engine": lambda command: ScriptedEngine(self, command),
            "measure.job.time": self,
            "measure.job.read_host": lambda: self.host,
            "measure.job.Sampler": lambda *_: _Probes(self),
            "measure.job.Pauses": lambda: _Probes(self),
            "measure.slicer.yardstick_ms": self.yardstick_ms,
            "compare.course.find_bench": lambda folder: None,
        }
        with contextlib.ExitStack() as patches:
            for name, stand_in in stand_ins.items():
                patches.enter_context(patch(f"perfdoctor.{name}", stand_in))
            yield self


class _Probes(contextlib.nullcontext):
    """The sampler, which reads nothing here, and the count of pauses."""

    failure = None

    def __init__(self, machine):
        super().__init__(self)
        self.so_far = lambda: machine.pauses

    def mark(self, *_):
        pass

    def untimed(self):
        return self


class ScriptedEngine(Engine):
    paused = False

    def __init__(self, machine, command):
        self.machine, self.command = machine, command
        self._known, self.made, self._cached = {}, 0, ""
        self.typed = self._facts(None)

    def _facts(self, fields):
        if (key := repr(fields or None)) not in self._known:
            self._known[key] = facts_of(self.command, logical_cpus=8, physical_cores=8, request=fields or None)
            self._known[key].command = " ".join(self.command.args[4:])
        return self._known[key]

    def start(self, on_phase, on_progress):
        machine = self.machine
        machine.now += machine.load_seconds
        self.luck = machine.rng.lognormvariate(0, machine.process_spread) if machine.process_spread else 1.0
        machine.started.append(self.command)
        machine.loaded.append(self)
        machine.most_loaded = max(machine.most_loaded, len(machine.loaded))
        machine.token_ms(self.typed)

    def ask(self, request, on_phase):
        machine = self.machine
        assert [engine for engine in machine.loaded if not engine.paused] == [self]
        machine.requests.append(request)
        pace = self.luck * machine.drift(machine.now) * machine.rng.lognormvariate(0, machine.noise) / 1000
        facts = self._facts(request.fields)
        first = machine.first_ms(facts) * pace if request.fresh else 0.001
        words = len(request.prompt.split()) if machine.prompt_ms else 128
        if machine.prompt_ms and request.fresh:
            known = len(os.path.commonprefix([self._cached.split(), request.prompt.split()]))  # noqa: RUF071
            first, self._cached = machine.prompt_ms(facts, max(1, words - known), words) * pace, request.prompt
        step = machine.token_ms(facts) * pace
        gaps = [step] * (request.tokens - 1)
        if machine.extra_ms:
            gaps = [step + machine.extra_ms(facts, at, self.made + at) * pace for at in range(1, request.tokens)]
        self.made += request.tokens
        if machine.pause_at and machine.pause_at[0][0] <= machine.now and gaps:
            _, seconds = machine.pause_at.pop(0)
            gaps[-1] += seconds
            machine.pauses = machine.pauses[0] + 1, machine.pauses[1] + seconds
        times = list(accumulate(gaps, initial=first))
        machine.now += times[-1]
        return Answer(times, [1] * request.tokens, prompt_tokens=words)

    def pause(self, paused):
        self.paused = paused

    def facts(self):
        assert not self.paused
        return self.machine.facts(self.typed)

    def log(self):
        return ""

    def peak_memory_mib(self):
        return 100.0

    def stop(self):
        if self in self.machine.loaded:
            self.machine.loaded.remove(self)
