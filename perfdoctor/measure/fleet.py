"""The engines of a job: starting them, asking them, and recording what they did."""

import os
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TypeVar

from perfdoctor.engines.engine import Engine, OnPhase, Request
from perfdoctor.engines.open import open_engine
from perfdoctor.measure.budget import Budget
from perfdoctor.measure.progress import Progress
from perfdoctor.measure.rounds.playing import Round
from perfdoctor.measure.sharing import as_started, one_process_serves
from perfdoctor.probes.gpu.gpus import cards_opened_by
from perfdoctor.probes.pauses import Pauses
from perfdoctor.probes.sampling.process_counters import descendants
from perfdoctor.probes.sampling.sampler import Sampler
from perfdoctor.record.errors import Busy, EngineError, UserError
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Answer, Load, Recording, RoundRequest, Run
from perfdoctor.record.samples import Phase
from perfdoctor.settings.command import Command
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.render import render
from perfdoctor.workloads.conversations import Client, Turn

_T = TypeVar("_T")
_TRIES_IF_BUSY, _LEAST_WAIT, _LONGEST_WAIT = 6, 2.0, 60.0


class Fleet:
    def __init__(
        self,
        recording: Recording,
        sampler: Sampler,
        progress: Progress,
        budget: Budget,
        clock: Callable[[], float],
        pauses: Pauses,
    ) -> None:
        self.commands: dict[str, Command] = {}
        self.command_for: Callable[[str], Command] = self.commands.__getitem__  # what is started for a run
        self.loaded: dict[str, Engine] = {}
        self.first_token_at: float | None = None  # of the latest answer
        self._recording = recording
        self._sampler = sampler
        self._progress = progress
        self._budget = budget
        self.clock, self.pauses = clock, pauses
        self._earlier: dict[str, Facts] = {}
        self._process: dict[str, int] = {}
        self._pids: dict[str, list[int]] = {}
        self._shared: set[int] = set()
        self._last_process = max((piece.process for piece in recording.slices), default=0)

    def add(self, name: str, command: Command) -> Run:
        """A run that a resumed recording already has keeps its slices, and gets another chance if it failed."""
        self.commands[name] = command
        if name not in [run.name for run in self._recording.runs]:
            self._recording.runs.append(Run(name, command.kind))
        run = self._recording.run(name)
        run.command, run.status, run.reason, run.last_lines = render(command), "ok", None, []
        if run.loads:
            self._earlier[name] = run.facts
        else:
            run.facts = self._typed_facts(name)
        return run

    def start(self, name: str, stage: str, expected: Request) -> None:
        if host := self.host_for(name):
            self._join(name, host, stage)
            return
        engine = open_engine(as_started(self.command_for(name)))
        engine.expect(expected)
        self.loaded[name] = engine
        self._process.pop(name, None)
        self.alone(name)
        began, paused = self.clock(), self.pauses.so_far()[1]
        self._progress.detail(f"loading {name}")

        def say(text: str) -> None:
            self._progress.detail(f"{name}, {text}")

        try:
            self.patiently(name, lambda: engine.start(self._on_phase(name), say))
        finally:
            self._sampler.mark(None, "idle", [])
        seconds = self.clock() - began - (self.pauses.so_far()[1] - paused)
        load = Load(stage, self._next_process(name), began, seconds)
        self._recording.run(name).loads.append(load)

    def patiently(self, name: str, work: Callable[[], _T]) -> _T:
        """A shared server may be busy for a moment. What it turns away is counted, and tried again when it says."""
        waited = 0.0
        for attempt in range(_TRIES_IF_BUSY - 1):
            try:
                return work()
            except Busy as busy:
                self.run(name).turned_away += 1
                wait = 0.25 * 2**attempt if busy.retry_after is None else busy.retry_after
                if (waited := waited + wait) > min(_LONGEST_WAIT, max(self._budget.remaining(), _LEAST_WAIT)):
                    raise
                self._progress.detail(f"{name} is busy: waiting {wait:.0f} s")
                time.sleep(wait)
        return work()

    def _join(self, name: str, host: str, stage: str) -> None:
        self.observe(host)
        self.loaded[name], self._process[name] = self.loaded[host], self._process[host]
        self._shared.add(self._process[name])
        self._recording.run(name).loads.append(replace(self._recording.run(host).loads[-1], stage=stage))

    def can_share(self, names: list[str]) -> bool:
        """Whether they are one of the user's lines and its trials, alike but for what each request carries."""
        roots = {(root := self.root(name)).line or root.name for name in names}
        return len(roots) == 1 and all(one_process_serves(self.commands[names[0]], self.commands[n]) for n in names)

    def root(self, name: str) -> Run:
        """The user's run that this one is, or is a trial of."""
        return self.run(self.run(name).trial_of or name)

    def host_for(self, name: str) -> str | None:
        """A loaded run whose process can answer for this one too."""
        return next((other for other in self.loaded if other != name and self.can_share([name, other])), None)

    def beside(self, name: str) -> list[Run]:
        """The other runs that perfdoctor has loaded."""
        others = (n for n, engine in self.loaded.items() if engine is not self.loaded.get(name) and engine.owned)
        return [self._recording.run(other) for other in others]

    def between_loads(self) -> list[Run]:
        """The loaded runs that hold no memory now, and take it again for each request."""
        return [self._recording.run(name) for name, engine in self.loaded.items() if not engine.resident]

    def shared_process(self, name: str) -> int | None:
        """The run's process, if that has answered for another run too."""
        process = self._process.get(name)
        return process if name in self.loaded and process in self._shared else None

    def ask(self, name: str, request: Request) -> tuple[Answer, int]:
        """The answer, and the process that gave it."""
        engine, self.first_token_at = self.alone(name), None
        answer = engine.ask(request, self._on_phase(name))
        return answer, self._process[name] if engine.resident else self._next_process(name)

    def play(
        self, name: str, clients: list[Client], request_for: Callable[[Turn], Request]
    ) -> tuple[list[RoundRequest], int]:
        self.first_token_at = None
        return Round(self.alone(name), request_for, self._on_phase(name)).play(clients), self._process[name]

    def alone(self, name: str) -> Engine:
        """The engine, with all the others frozen."""
        self.freeze(but=self.loaded[name])
        return self.loaded[name]

    def freeze(self, but: Engine | None) -> None:
        """An idle engine is not quiet: the threads of OpenMP and BLAS libraries spin for up to 200 ms after their work,
        which is the whole of the next slice. Metal is the exception: it keeps the weights in memory only while a thread
        of the engine goes on asking for that.
        """
        for name, engine in sorted(self.loaded.items(), key=lambda item: item[1] is but):
            facts = self.facts(name)
            engine.pause(engine is not but and not (facts.on_gpu and "Metal" in facts.backends))

    def run(self, name: str) -> Run:
        return self._recording.run(name)

    def facts(self, name: str) -> Facts:
        return self._recording.run(name).facts

    def carry_into(self, name: str, stage: str) -> None:
        """An engine that stays loaded for another stage has its memory recorded there too."""
        loads = self._recording.run(name).loads
        if loads[-1].stage != stage:
            self.observe(name)
            loads.append(replace(loads[-1], stage=stage))

    def observe(self, name: str) -> None:
        """Bring the run's facts, log and peak memory up to date."""
        run, engine = self._recording.run(name), self.alone(name)
        try:
            told = engine.facts()
            facts = told.over(self._typed_facts(name, told.flags))
            if _rebuilt(self._earlier.get(name, facts), facts):
                self.loaded.pop(name).stop()
                raise UserError(
                    f"{name} is now another build than the recording measured. "
                    "Add it as a new run with --run and a new --name, or leave out --resume."
                )
            # A shared process logs the settings of the other run's requests too.
            if self.shared_process(name) is None or (run.line and not self._recording.experiments):
                run.facts, run.log = facts, engine.log()
            if self._recording.host and self._recording.host.gpus:
                pids = [member for pid in self._pids.get(name, []) for member in (pid, *descendants(pid))]
                run.gpus_opened = cards_opened_by(pids) or run.gpus_opened
            if run.loads and run.loads[-1].process <= self._process.get(name, 0):
                run.loads[-1].peak_memory_mib = engine.peak_memory_mib() or run.loads[-1].peak_memory_mib
        except EngineError:
            run.log = engine.log()
            return
        # From the same slices as our own figure, so that the two can stand side by side.
        answers = [answer for piece in self._recording.slices_of(name) for answer in piece.answers]
        if rated := [(answer.gen_tokens, answer.reported_gen_tps) for answer in answers if answer.reported_gen_tps]:
            run.facts.gen_tps = sum(tokens for tokens, _ in rated) / sum(tokens / rate for tokens, rate in rated)

    def stop(self, name: str) -> None:
        if engine := self.loaded.get(name):
            try:
                self.observe(name)
            finally:
                self.loaded.pop(name, None)
                if engine not in self.loaded.values():
                    engine.stop()

    def stop_all(self, but: list[str] | None = None) -> None:
        """A process that can answer for one of `but` stays too."""
        for name in list(self.loaded):
            if not any(name == kept or self.can_share([name, kept]) for kept in but or []):
                self.stop(name)

    def fail(self, name: str, error: EngineError) -> None:
        run = self._recording.run(name)
        run.status, run.reason, run.last_lines = "failed", str(error), error.last_lines
        self._sampler.mark(None, "idle", [])
        for other in [other for other, engine in self.loaded.items() if engine is self.loaded.get(name)]:
            self.stop(other)
        self._progress.say(f"{name} failed: {error}")

    def _on_phase(self, name: str) -> OnPhase:
        def on_phase(phase: Phase, pids: list[int]) -> None:
            self._pids[name] = pids
            if phase == "generation" and self.first_token_at is None:
                self.first_token_at = self.clock()
            self._sampler.mark(None if phase == "idle" else name, phase, pids)

        return on_phase

    def _next_process(self, name: str) -> int:
        self._last_process += 1
        self._process[name] = self._last_process
        return self._last_process

    def _typed_facts(self, name: str, offered: Collection[str] = ()) -> Facts:
        command, host, profile = self.commands[name], self._recording.host, self._recording.profile
        facts = facts_of(
            command,
            logical_cpus=host.logical_cpus if host else None,
            physical_cores=host.physical_cores if host else None,
            environ={} if command.url or command.container else os.environ,
            request=profile.request if profile else None,
            offered=offered,
        )
        facts.command = facts.command or render(command)
        return facts


def _rebuilt(before: Facts, now: Facts) -> bool:
    names = ("build", "commit", "binding_version", "features")
    return any((was := getattr(before, n)) and (seen := getattr(now, n)) and was != seen for n in names)
