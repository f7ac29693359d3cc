"""Ollama, by its native API: a server of perfdoctor's own over the user's store, or the user's server as it is."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace

import psutil

from perfdoctor.engines.adapters.server_base import StartedServer, free_port
from perfdoctor.engines.engine import Engine, OnPhase, Request
from perfdoctor.engines.http.completions import in_phases
from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.ollama.client import Client
from perfdoctor.engines.ollama.server import PLATFORMS, blob_of, home_for, logged_loads, runners_of
from perfdoctor.engines.ollama.session import Session
from perfdoctor.engines.ollama.told import facts_of_session
from perfdoctor.engines.process import tree
from perfdoctor.engines.process.launch import Launch
from perfdoctor.engines.process.output import Output
from perfdoctor.engines.process.watchdog import PATIENCE, hang_seconds
from perfdoctor.logs.read import facts_from_text
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Answer, Run
from perfdoctor.settings.command import Command
from perfdoctor.settings.environment import bearing_on_speed, environment_of, of_ollama

_SAFE = {"OLLAMA_NOPRUNE": "1", "OLLAMA_NO_CLOUD": "1", "OLLAMA_DEBUG_LOG_REQUESTS": ""}


def open_ollama(command: Command) -> Engine:
    return RunningOllama(command) if command.url else PrivateOllama(command)


class PrivateOllama(StartedServer):
    def __init__(self, command: Command) -> None:
        self._copied = command.hosted.server if command.hosted else None
        if self._copied:
            # The user's server never saw this shell's variables.
            unset = dict.fromkeys([*of_ollama(os.environ), *bearing_on_speed(os.environ)])
            command = replace(command, env={**unset, **command.env})
        super().__init__(command)
        self._session: Session | None = None
        self._expected: Request | None = None

    def expect(self, request: Request) -> None:
        self._expected = request

    def survey(self) -> Facts:
        """What it logs as it starts, its devices above all. No model is loaded."""
        try:
            super()._start_on(free_port(), lambda *_: None, lambda _: None)
            self.process.output.wait_for("inference compute", 0, 5)
        finally:
            self.stop()
        return facts_from_text(self.log())

    def _prepare(self, port: int) -> tuple[Launch, Wire]:
        env = {**_SAFE, "OLLAMA_HOST": f"{self._launcher.listen_host}:{port}"}
        if not self.command.container:
            store = (self.command.hosted and self.command.hosted.store) or self._launcher.path("models")
            env |= {"OLLAMA_MODELS": store, **home_for(self._launcher.folder)}
        return self._launcher.launch(self.command.args, env, port), Wire(f"http://127.0.0.1:{port}")

    def _start_on(self, port: int, on_phase: OnPhase, on_progress: Callable[[str], None]) -> None:
        super()._start_on(port, on_phase, on_progress)
        with self.process.working(on_progress):
            self._session = Session(self.command, Client(self._wire), self.process.failure)
            self._session.load(self._expected)

    def ask(self, request: Request, on_phase: OnPhase) -> Answer:
        self.process.output.withhold(request.prompt)
        with self.process.working():
            return in_phases(self._send, request, on_phase, self.process.pids())

    def _send(self, request: Request, on_first: Callable[[], None] | None) -> Answer:
        assert self._session
        reloads = self._session.activity.loads.count
        answer = self._session.send(request, on_first, self.process.hear)
        if self._session.activity.loads.count > reloads:
            self.process.settle()  # every load has a new runner
        return answer

    def pause(self, paused: bool) -> None:
        """A runner that is on its way out would be frozen with its memory, and leave in the next slice."""
        super().pause(paused and not (self._session and self._session.activity.loads.count))

    def facts(self) -> Facts:
        logged = facts_from_text(self.log()).over(self._told)
        if not self._session:
            return replace(logged, front_end=self.command.engine)
        facts = facts_of_session(self._session, environment_of(self.command, os.environ), logged)
        if self._copied:
            return replace(facts, launcher=self._copied.launcher, platform=self._copied.platform)
        facts.launcher = "docker" if self.command.container else "shell"
        return replace(facts, platform=PLATFORMS.get(sys.platform))


class RunningOllama(Engine):
    owned = False

    def __init__(self, command: Command) -> None:
        assert command.url and command.hosted and command.hosted.server
        self.command, self._server = command, command.hosted.server
        self._client = Client(Wire(command.url, command.api_key, hang_seconds() * PATIENCE))
        self._session: Session | None = None
        self._expected: Request | None = None
        self._logged: Run | None = None
        self._runners: list[psutil.Process] = []
        self._peak = 0.0

    def expect(self, request: Request) -> None:
        self._expected = request

    def start(self, on_phase: OnPhase, on_progress: Callable[[str], None]) -> None:
        self._session = Session(self.command, self._client, EngineError)
        self._session.load(self._expected)
        on_phase("idle", self._pids())

    def ask(self, request: Request, on_phase: OnPhase) -> Answer:
        assert self._session
        try:
            return in_phases(self._session.send, request, on_phase, self._pids())
        finally:
            self._pids()

    def _pids(self) -> list[int]:
        """The server starts a runner at each load, and one for each other model."""
        if self._server.pid and self._session and not any(map(tree.alive, self._runners[:-1])):
            self._runners = runners_of(self._server.pid, self._session.shown.weights)
        self._peak = max(self._peak, tree.peak_mib(self._runners) or 0.0)
        return [member.pid for member in self._runners]

    def _last_load(self) -> Run:
        """Its log holds every model's loads, and the journal is slow to read."""
        if self._logged is None and self._session:
            blob = blob_of(self._session.shown.weights) or "?"
            ours = [run for run in logged_loads(self._server) if (run.facts.model_path or "").endswith(blob)]
            self._logged = ours[-1] if ours else Run("", "log")
        return self._logged or Run("", "log")

    def facts(self) -> Facts:
        if not self._session:
            return Facts(front_end=self.command.engine)
        logged = replace(self._last_load().facts, gen_tps=None, prompt_tps=None, timings=[], requests=0)
        facts = facts_of_session(self._session, self._server.variables, logged)
        return replace(facts, launcher=self._server.launcher, platform=self._server.platform or facts.platform)

    def log(self) -> str:
        output = Output()
        output.add(self._last_load().log.encode(errors="replace"))
        return output.text()

    def peak_memory_mib(self) -> float | None:
        return self._peak or None

    def stop(self) -> None:
        """It is the user's, and stays up."""
