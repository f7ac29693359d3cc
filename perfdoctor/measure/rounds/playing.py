"""Plays one round against an engine: a thread for each client."""

import contextlib
import threading
import time
from collections.abc import Callable

from perfdoctor.engines.engine import Engine, OnPhase, Request
from perfdoctor.engines.process.failure import CONTEXT_TOO_SMALL
from perfdoctor.record.errors import EngineError
from perfdoctor.record.recording import Answer, RoundRequest
from perfdoctor.record.samples import Phase
from perfdoctor.workloads.conversations import Client, Turn

_BUSIEST_FIRST: tuple[Phase, ...] = ("generation", "prompt", "load", "idle")


class Round:
    def __init__(self, engine: Engine, request_for: Callable[[Turn], Request], on_phase: OnPhase) -> None:
        self._engine, self._request_for, self._on_phase = engine, request_for, on_phase
        self._done: list[RoundRequest] = []
        self._errors: list[Exception] = []
        self._phases: dict[int, Phase] = {}
        self._phase: Phase = "idle"
        self._lock, self._go, self._over = threading.Lock(), threading.Event(), threading.Event()
        self._began = 0.0

    def play(self, clients: list[Client]) -> list[RoundRequest]:
        """In the order of sending. The first error of any client is raised once all have stopped."""
        threads = [threading.Thread(target=self._run, args=pair, daemon=True) for pair in enumerate(clients)]
        try:
            for thread in threads:
                thread.start()
            self._began = time.perf_counter()
            self._go.set()
            for thread in threads:
                while thread.is_alive():
                    thread.join(0.5)  # on Windows, Ctrl-C does not interrupt a wait without a timeout
        finally:
            self._over.set()
            self._go.set()
        if self._errors:
            raise self._errors[0]
        if not any(each.answer.times for each in self._done) and any(each.answer.cut for each in self._done):
            raise EngineError(CONTEXT_TOO_SMALL)
        return sorted(self._done, key=lambda each: each.at)

    def _run(self, number: int, client: Client) -> None:
        try:
            with contextlib.suppress(StopIteration):
                self._converse(number, client)
        except Exception as error:
            self._errors.append(error)
            self._over.set()

    def _converse(self, number: int, client: Client) -> None:
        turn, count, longest = next(client), 0, 0
        self._go.wait()
        while not self._over.wait(max(0.0, self._began + turn.at - time.perf_counter())):
            said: list[str] = []
            request = self._request_for(turn)
            request.on_text = said.append
            at, answer = time.perf_counter() - self._began, self._ask(number, request)
            # A history only grows, so a shorter prompt was truncated.
            answer.cut |= bool(turn.messages) and 0 < (answer.prompt_tokens or 0) < longest
            longest, count = max(longest, answer.prompt_tokens or 0), count + 1
            shares = turn.shared, turn.steady
            self._done.append(RoundRequest(number + 1, count, at, answer, turn.tokens, *shares, len(turn.inputs)))
            if answer.cut and not answer.times and turn.messages:
                return  # no later turn would fit either
            turn = client.send("".join(said) or " word" * answer.gen_tokens)

    def _ask(self, number: int, request: Request) -> Answer:
        try:
            return self._engine.ask(request, lambda phase, pids: self._enter(number, phase, pids))
        except EngineError as error:
            if str(error) != CONTEXT_TOO_SMALL:
                raise
            return Answer(cut=True)

    def _enter(self, number: int, phase: Phase, pids: list[int]) -> None:
        """The engine is in the phase of its busiest client."""
        with self._lock:
            self._phases[number] = phase
            if (now := min(self._phases.values(), key=_BUSIEST_FIRST.index)) != self._phase:
                self._phase = now
                self._on_phase(now, pids)
