"""Llama() in the user's own interpreter."""

import json
import os
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from perfdoctor.engines.adapters.profiling import profile_from, spied_on, stacks_from_calls
from perfdoctor.engines.adapters.started import StartedEngine, as_line, fields_for
from perfdoctor.engines.chunks import answer_from, rate
from perfdoctor.engines.discovery.packages import package_facts
from perfdoctor.engines.engine import OnPhase, Request
from perfdoctor.engines.http.completions import body_for, in_phases
from perfdoctor.engines.process.failure import sign_in
from perfdoctor.engines.process.guardian import SCRIPTS
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Answer, PythonProfile
from perfdoctor.record.user_script import UserScript
from perfdoctor.settings.command import Command

_LOOP = "the loop that reads the stream"


class Binding(StartedEngine):
    def __init__(self, command: Command) -> None:
        super().__init__(command)
        self._script = deepcopy(command.captured.told) if command.captured else None
        self._callback_seconds: dict[str, float] = {}
        self._callback_tokens: Counter[str] = Counter()

    def start(self, on_phase: OnPhase, on_progress: Callable[[str], None]) -> None:
        script, wanted = self._worker()
        process = self._spawn(self._launcher.launch([script], {"PYTHONIOENCODING": "utf-8"}), talks=True)
        on_phase("load", process.pids())
        with process.working(on_progress):
            told = self._order("load", wanted)
        settings = {name: value for name, value in told["settings"].items() if value is not None}
        self._told = Facts(binding_version=told["version"], library=told["library"], **settings)
        self._told.origin = dict.fromkeys(settings, "log")
        self._loaded()
        on_phase("idle", process.pids())

    def _worker(self) -> tuple[str, dict[str, Any]]:
        """Return the program to run, and what it needs to load the model."""
        command, captured = self.command, self.command.captured
        if not captured or not captured.words:
            return self._launcher.write("worker.py", (SCRIPTS / "worker.py").read_text("utf-8")), command.keywords
        loop = next((each.name for each in captured.told.callbacks if each.kind == "loop"), None)
        wanted = {"words": captured.words, "model_number": captured.model_number, "loop": loop}
        return str(SCRIPTS / "script_worker.py"), wanted | {"keywords": command.keywords, "env": command.env}

    def facts(self) -> Facts:
        return replace(super().facts().over(package_facts(self.command)), script=deepcopy(self._script))

    def ask(self, request: Request, on_phase: OnPhase) -> Answer:
        self.process.output.withhold(request.prompt)
        with self.process.working():
            return in_phases(self._send, request, on_phase, self.process.pids())

    def profile_python(self, request: Request, seconds: float) -> PythonProfile | None:
        self._order("admit", os.getpid())
        found = spied_on(self, self.process.pids(), request, seconds)
        return found if isinstance(found, PythonProfile) else self.profile_itself(request, seconds, found)

    def profile_itself(self, request: Request, seconds: float, why: str) -> PythonProfile:
        with self.process.working():
            calls = self._order("profile", {"body": self._body(request), "seconds": seconds})["calls"]
        note = f"py-spy could not attach ({why}), so this is cProfile, which overstates Python"
        note += " and counts a grammar as sampling"
        return profile_from(stacks_from_calls(calls), "cProfile", note)

    def _body(self, request: Request) -> dict[str, Any]:
        fields = {**request.fields, **self.command.request}
        left_out = [name for name, value in fields.items() if value is None]
        return body_for(request, fields_for(self.command, request)) | {"left_out": left_out}

    def _note_callbacks(self, done: dict[str, Any], script: UserScript) -> None:
        for callback in script.callbacks:
            if (seconds := done.get("callback_seconds", {}).get(callback.name)) and done["generated"] > 0:
                self._callback_seconds[callback.name] = self._callback_seconds.get(callback.name, 0.0) + seconds
                self._callback_tokens[callback.name] += done["generated"]
                callback.token_ms = 1000 * self._callback_seconds[callback.name] / self._callback_tokens[callback.name]
        if done.get("loop_was_not_read") and _LOOP not in script.lost:
            script.lost.append(_LOOP)

    def _send(self, request: Request, on_first: Callable[[], None] | None) -> Answer:
        done = self._order("ask", self._body(request), on_first)
        answer, timers = answer_from(done["chunks"], max(0, done["generated"])), done["timers"]
        answer.prompt_tokens, answer.cached_tokens = done["prompt_tokens"] or None, done["cached_tokens"]
        answer.reported_gen_tps = rate(timers["n_eval"], timers["t_eval_ms"])
        answer.reported_prompt_tps = rate(timers["n_p_eval"], timers["t_p_eval_ms"])
        if self._script:
            self._note_callbacks(done, self._script)
        return answer

    def _order(self, order: str, argument: Any, on_first: Callable[[], None] | None = None) -> Any:
        process, offset, pending = self.process, self.process.output.size, b""
        process.send(as_line([order, argument]))
        for piece in process.pieces():
            *lines, pending = (pending + (piece.data or b"")).split(b"\n")
            for reply in map(_reply, lines):
                if "done" in reply:
                    return reply["done"]
                if error := reply.get("error"):
                    process.output.wait_for(error.partition(":")[0] + ":", offset, 2)
                    sign = sign_in(process.output.since(offset)[-6000:] + "\n" + error)
                    raise EngineError(sign or f"it failed with {error[:300]}", process.output.last_lines())
                if on_first and reply:
                    on_first()
                    on_first = None
        raise process.failure("it closed its output")


def _reply(line: bytes) -> dict[str, Any]:
    """A wrapper or a site hook may print before the worker has taken over standard output."""
    try:
        reply = json.loads(line)
    except ValueError:
        return {}
    return reply if isinstance(reply, dict) else {}
