"""A server that perfdoctor starts: on loopback, on a free port."""

import socket
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from perfdoctor.engines.adapters.started import StartedEngine
from perfdoctor.engines.engine import OnPhase, Request
from perfdoctor.engines.http.completions import in_phases, whole_stream
from perfdoctor.engines.http.embeddings import embedded
from perfdoctor.engines.http.events import Stream
from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.process.failure import CONTEXT_TOO_SMALL, PORT_TAKEN, context_exceeded
from perfdoctor.engines.process.launch import Launch
from perfdoctor.engines.process.tree import port_is_foreign
from perfdoctor.record.errors import EngineError
from perfdoctor.record.recording import Answer

_PORT_ATTEMPTS = 3


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class StartedServer(StartedEngine):
    _wire: Wire

    @abstractmethod
    def _prepare(self, port: int) -> tuple[Launch, Wire]: ...

    @abstractmethod
    def _send(self, request: Request, on_first: Callable[[], None] | None) -> Answer: ...

    def start(self, on_phase: OnPhase, on_progress: Callable[[str], None]) -> None:
        for attempt in range(1, _PORT_ATTEMPTS + 1):
            try:
                self._start_on(free_port(), on_phase, on_progress)
                break
            except EngineError as error:
                if str(error) != PORT_TAKEN or attempt == _PORT_ATTEMPTS:
                    raise
        self._loaded()
        on_phase("idle", self.process.pids())

    def _start_on(self, port: int, on_phase: OnPhase, on_progress: Callable[[str], None]) -> None:
        launch, self._wire = self._prepare(port)
        process, began = self._spawn(launch), time.monotonic()
        on_phase("load", process.pids())
        with process.working(on_progress):
            while (status := self._wire.get(self.command.about.ready_path, 2).status) not in (200, 401, 403):
                if process.status is not None:
                    raise process.failure("it stopped while loading")
                if status == 404 and self._is_ours(port):
                    raise process.failure(f"it does not offer {self.command.about.ready_path}")
                time.sleep(min(0.25, 0.01 + (time.monotonic() - began) / 50))
            if not self._is_ours(port):
                raise EngineError(PORT_TAKEN, process.output.last_lines())

    def _is_ours(self, port: int) -> bool:
        return bool(self.command.container) or not port_is_foreign(port, self.process.members(again=True))

    def ask(self, request: Request, on_phase: OnPhase) -> Answer:
        self.process.output.withhold(request.prompt)
        with self.process.working():
            if request.task != "generate":
                return embedded(self._wire, request, None, on_phase, self.process.pids(), self.process.failure)
            return in_phases(self._send, request, on_phase, self.process.pids())

    def _post(self, path: str, body: dict[str, Any], on_first: Callable[[], None] | None) -> Stream:
        process, offset = self.process, self.process.output.size

        def failure(symptom: str) -> EngineError:
            error = process.failure(symptom)
            # The Python server has sent its headers by then, so the reason is only in its log.
            if context_exceeded(process.output.since(offset)):
                return EngineError(CONTEXT_TOO_SMALL, error.last_lines)
            return error

        return whole_stream(self._wire.post(path, body, on_first, process.hear), failure)
