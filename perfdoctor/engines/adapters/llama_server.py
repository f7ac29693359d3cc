"""llama-server, and `llama serve`."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perfdoctor.engines.adapters.server_base import StartedServer
from perfdoctor.engines.adapters.started import fields_for, may_ignore_end
from perfdoctor.engines.chunks import no_faster_than_made
from perfdoctor.engines.discovery.abilities import abilities_of
from perfdoctor.engines.engine import Request
from perfdoctor.engines.http.completions import answer_to, body_for, path_for
from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.process.failure import CONTEXT_TOO_SMALL
from perfdoctor.engines.process.launch import Launch
from perfdoctor.record.errors import EngineError
from perfdoctor.record.recording import Answer
from perfdoctor.settings.edit import flag_value, without_workload
from perfdoctor.settings.environment import environment_of
from perfdoctor.settings.parsing.container import host_path


class LlamaServer(StartedServer):
    _in_rounds = False
    _ram_cache_is_off = False

    def expect(self, request: Request) -> None:
        self._in_rounds = request.in_round

    def _prepare(self, port: int) -> tuple[Launch, Wire]:
        abilities = abilities_of(self.command)
        self._told.flags = list(abilities.flags)
        args = abilities.with_readable_log(without_workload(self.command)).args
        unset = self._setting("--cache-ram", "LLAMA_ARG_CACHE_RAM") is None and abilities.offered("--cache-ram")
        self._ram_cache_is_off = bool(unset) and not self._in_rounds
        if self._ram_cache_is_off:
            # Each of our prompts is new, and the server would copy every one to RAM within the next request.
            # Conversations do come back, and for them that cache is part of what is measured.
            args = [*args, "--cache-ram", "0"]
        launch = self._launcher.launch([*args, "--host", self._launcher.listen_host, "--port", str(port)], port=port)
        return launch, Wire(f"http://127.0.0.1:{port}", self._api_key())

    def _setting(self, flag: str, variable: str) -> str | None:
        return flag_value(self.command, flag) or environment_of(self.command, os.environ).get(variable)

    def _api_key(self) -> str | None:
        keys = self.command.api_key or self._setting("--api-key", "LLAMA_API_KEY")
        if not keys and (path := self._setting("--api-key-file", "LLAMA_ARG_API_KEY_FILE")):
            path = host_path(box, path) or "" if (box := self.command.container) else path
            with contextlib.suppress(OSError):  # the server's own complaint says more
                lines = Path(path).read_text("utf-8", "replace").splitlines()
                return next((line for line in lines if line and not line.startswith("#")), None)
        return keys.split(",")[0] if keys else None

    def _send(self, request: Request, on_first: Callable[[], None] | None) -> Answer:
        fields = fields_for(self.command, request)
        body = body_for(request, fields)
        if may_ignore_end(self.command, fields):
            body["ignore_eos"] = True
        if self._ram_cache_is_off and not request.in_round:
            # Without that cache idle slots are never cleared, and our old prompts in them would slow every token.
            body.setdefault("id_slot", 0)
        if request.chat and request.stream:
            body["stream_options"] = {"include_usage": True}
        # Its own route counts the tokens in every chunk.
        path, body = (path_for(request), body) if request.chat else ("/completion", _native(body))
        stream = self._post(path, body, on_first)
        answer = answer_to(request, stream)
        # Older builds cut the prompt or shift the context, and say so only here.
        answer.cut = bool(stream.usage.get("truncated")) and answer.gen_tokens >= request.tokens
        if answer.cut and not request.in_round:
            raise EngineError(CONTEXT_TOO_SMALL, self.process.output.last_lines())
        return no_faster_than_made(answer)


def _native(body: dict[str, Any]) -> dict[str, Any]:
    body["n_predict"] = body.pop("max_tokens")
    wanted = body.pop("response_format", None)
    if isinstance(wanted, dict) and wanted.get("type") != "text" and "grammar" not in body:
        schema = wanted.get("schema") or (wanted.get("json_schema") or {}).get("schema")
        body.setdefault("json_schema", schema or {"type": "object"})
    return body
