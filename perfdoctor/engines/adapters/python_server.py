"""llama-cpp-python's own server, `python -m llama_cpp.server`."""

import json
import os
from collections.abc import Callable
from dataclasses import replace

from perfdoctor.engines.adapters.binding import Binding
from perfdoctor.engines.adapters.profiling import spied_on
from perfdoctor.engines.adapters.server_base import StartedServer
from perfdoctor.engines.adapters.started import fields_for
from perfdoctor.engines.adapters.timers import Timers, timers_in
from perfdoctor.engines.discovery.inspect import interpreter_of
from perfdoctor.engines.discovery.packages import package_facts
from perfdoctor.engines.engine import Request
from perfdoctor.engines.http.completions import answer_to, body_for, path_for
from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.process.launch import Launch
from perfdoctor.record.change import Change
from perfdoctor.record.facts import SETTINGS, Facts
from perfdoctor.record.recording import Answer, PythonProfile
from perfdoctor.settings.edit import can_change, model_of, with_change, without_flags, without_workload
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.environment import environment_of
from perfdoctor.settings.parsing.line import default_command


class PythonServer(StartedServer):
    _prints_timers = True

    def _prepare(self, port: int) -> tuple[Launch, Wire]:
        command, host = without_workload(self.command), self._launcher.listen_host
        # These variables win over both its flags and its config.
        env = {"HOST": host, "PORT": str(port), "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
        if command.config is not None:
            config = {**command.config, "host": host, "port": port}
            env["CONFIG_FILE"] = self._launcher.write("config.json", json.dumps(config, default=str))
            command = without_flags(command, "--config_file")
        args = command.args
        if any(os.path.basename(word) == "uvicorn" for word in args[:3]):
            args = [*args, "--host", host, "--port", str(port)]
        key = command.api_key or environment_of(command, os.environ).get("API_KEY")
        return self._launcher.launch(args, env, port), Wire(f"http://127.0.0.1:{port}", key)

    def _loaded(self) -> None:
        super()._loaded()
        self._prints_timers = "llama_model_loader" in self.process.output.since(0)

    def facts(self) -> Facts:
        return package_facts(self.command).over(super().facts())

    def _send(self, request: Request, on_first: Callable[[], None] | None) -> Answer:
        fields, output = fields_for(self.command, request), self.process.output
        offset = output.size
        stream = self._post(path_for(request), body_for(request, fields), on_first)
        # Its streams carry no counts. With `verbose` on, its log does.
        # Among other clients' requests, the timers in it could be anyone's.
        readable = self._prints_timers and not request.in_company
        printed = readable and output.wait_for("total time", offset, 2)
        self._prints_timers = printed if readable else self._prints_timers
        timers = timers_in(output.since(offset)) if printed else Timers()
        answer = answer_to(request, stream, _generated(timers, len(stream.chunks), request.tokens))
        if printed:
            timers.fill(answer)
        if answer.prompt_tokens is None and not request.chat and not request.in_company:
            counted = self._wire.post("/extras/tokenize/count", {"input": request.prompt}).json()
            answer.prompt_tokens = counted.get("count") if isinstance(counted, dict) else None
        return answer

    def profile_python(self, request: Request, seconds: float) -> PythonProfile | None:
        found = spied_on(self, self.process.pids(), request, seconds)
        if isinstance(found, PythonProfile):
            return found
        if (twin := self._twin()) is None:
            return None
        # Two copies of the model may not fit.
        self.process.stop()
        try:
            twin.start(lambda *_: None, lambda _: None)
            profile = twin.profile_itself(request, seconds, found)
        finally:
            twin.stop()
        self.start(lambda *_: None, lambda _: None)
        return replace(profile, note=f"{profile.note}. It ran Llama() with the server's settings, so HTTP is not in it")

    def _twin(self) -> Binding | None:
        python, model = interpreter_of(self.command), model_of(self.command)
        if python is None or model is None:
            return None
        twin, facts = default_command("python", python, model), facts_of(self.command).over(self.facts())
        for name in SETTINGS:
            change = Change({name: getattr(facts, name)})
            if name != "grammar" and getattr(facts, name) is not None and can_change(twin, change):
                twin = with_change(twin, change)
        request = {**twin.request, **self.command.request}
        return Binding(replace(twin, env=self.command.env, wrapper=self.command.wrapper, request=request))


def _generated(timers: Timers, chunks: int, asked: int) -> int:
    """It sends each token by itself, unless the token is part of a character. A full context also ends in "length"."""
    return min(asked, max(chunks, timers.generated or 0))
