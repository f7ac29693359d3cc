"""Asking one model of one Ollama server, whoever started it."""

import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from perfdoctor.engines.chunks import rate
from perfdoctor.engines.engine import Request
from perfdoctor.engines.http.wire import Reply
from perfdoctor.engines.ollama.client import LEAVING_SECONDS, Client, Loaded, Shown, typed
from perfdoctor.engines.ollama.names import choose
from perfdoctor.engines.ollama.replies import Lines, read_lines
from perfdoctor.engines.process.failure import context_exceeded
from perfdoctor.record.activity import Activity, Tally, Unload
from perfdoctor.record.errors import Busy, EngineError, UserError
from perfdoctor.record.events import Absence
from perfdoctor.record.recording import Answer
from perfdoctor.settings.command import Command
from perfdoctor.settings.dialects.ollama_options import RUNS_LLAMA_SERVER, release
from perfdoctor.settings.dialects.request import request_for

Failure = Callable[[str], EngineError]
_LACKS = ("grammar", "dry_multiplier", "logit_bias", "samplers", "mirostat", "xtc_probability")
_TAKES_LOCAL = (0, 18)
# A prompt that took this share of the time of a new one was read again, whatever it shares with the last.
_READ_AGAIN = 0.8


class Session:
    def __init__(self, command: Command, client: Client, failure: Failure) -> None:
        self.command, self.client, self._failure = command, client, failure
        self.version = client.version()
        if not self.version:
            raise failure("no Ollama answers at its address")
        try:
            self.name = choose(command.hosted.name if command.hosted else None, client.installed(), [])
        except UserError as error:
            raise EngineError(str(error)) from None
        self.shown = client.show(self.name) or Shown()
        # Under this spelling the server itself refuses to forward a prompt.
        guarded = release(self.version) >= _TAKES_LOCAL and client.show(f"{self.name}:local")
        self._asked_as = f"{self.name}:local" if guarded else self.name
        self.activity = Activity()
        self.loaded: Loaded | None = None  # as last seen
        self.sent: dict[str, Any] = {}  # the last request's fields
        self._lock = threading.Lock()
        self._under_way = 0
        self._prompts: deque[str] = deque(maxlen=1)
        self._cold_seconds: float | None = None  # for one token of a prompt that no cache held

    def load(self, expected: Request | None) -> None:
        fields = self._fields(expected or Request("", 0))
        fields = {name: fields[name] for name in ("options", "keep_alive") if fields.get(name) not in (None, {})}
        reply = self.client.load(self._asked_as, fields, self.shown.only_embeds)
        if reply.status != 200:
            raise self._refusal(reply, read_lines(reply.reads))
        self.loaded = self.client.find_loaded(self.name)

    def send(
        self, request: Request, on_first: Callable[[], None] | None, on_event: Callable[[float], None] | None = None
    ) -> Answer:
        if request.task == "rerank":
            raise EngineError("Ollama has no route for reranking")
        with self._lock:
            unloaded = None if self._under_way else self._why_unloaded()
            self._under_way += 1
        try:
            if request.task == "embed":
                return self._embed(request, unloaded)
            return self._generate(request, unloaded, on_first, on_event)
        finally:
            with self._lock:
                self._under_way -= 1

    def _generate(
        self,
        request: Request,
        unloaded: Unload | None,
        on_first: Callable[[], None] | None,
        on_event: Callable[[float], None] | None,
    ) -> Answer:
        path, body = self._body(request)
        # It cuts a long prompt without a word. Asked not to, it refuses; and is then asked as any client asks.
        reply = self.client.wire.post(path, {**body, "truncate": False}, on_first, on_event)
        if cut := reply.status != 200 and _is_too_long(reply.text[-2000:]):
            reply = self.client.wire.post(path, body, on_first, on_event)
        lines = read_lines(reply.reads)
        if lines.error or reply.status != 200 or reply.broken or not lines.is_whole:
            raise self._refusal(reply, lines)
        if request.on_text:
            request.on_text(lines.text)
        answer = lines.answer()
        context = self.loaded.context if self.loaded else None
        answer.cut = cut or bool(context and (answer.prompt_tokens or 0) >= context)
        with self._lock:
            self._count_load(unloaded, lines.seconds("load_duration"))
            self._add_rates(answer, lines, request.prompt)
        return answer

    def _embed(self, request: Request, unloaded: Unload | None) -> Answer:
        body = {**self._fields(request), "model": self._asked_as, "input": request.inputs or [request.prompt]}
        reply = self.client.wire.post("/api/embed", body)
        if not typed(told := reply.json(), "embeddings", list):
            raise self._refusal(reply, read_lines(reply.reads))
        with self._lock:
            self._count_load(unloaded, (typed(told, "load_duration", int) or 0) / 1e9)
        tokens = typed(told, "prompt_eval_count", int) or len(body["input"])
        return Answer([reply.reads[-1][0]], [tokens], prompt_tokens=tokens)

    def _fields(self, request: Request) -> dict[str, Any]:
        given = {**request.fields, **self.command.request}
        if lacking := [name for name in _LACKS if given.get(name)]:
            instead = "Give a json_schema instead" if "grammar" in lacking else "Leave it out of the profile"
            raise EngineError(f"Ollama has no {lacking[0]}, so it would do other work than was asked. {instead}.")
        fields = request_for(self.command.engine, given, request.chat or bool(request.messages))
        self.sent = fields | {"options": {**fields.get("options", {}), **self.command.keywords}}
        return self.sent

    def _body(self, request: Request) -> tuple[str, dict[str, Any]]:
        fields = self._fields(request)
        seed = {} if request.seed is None else {"seed": request.seed % 2**31}
        body = {**fields, "model": self._asked_as, "stream": request.stream}
        body["options"] = {**seed, **fields["options"], "num_predict": request.tokens}
        if request.chat or request.messages:
            messages = request.messages or [{"role": "user", "content": request.prompt}]
            return "/api/chat", {**body, "messages": list(map(native_message, messages))}
        # Without its template, the model reads the same tokens as in any other front end.
        return "/api/generate", {**body, "prompt": request.prompt, "raw": True}

    def _why_unloaded(self) -> Unload | None:
        """`load_duration` is no proof of a load, so the list of loaded models is asked between requests."""
        ends = time.monotonic() + LEAVING_SECONDS
        while (now := self.client.find_loaded(self.name)) and now.is_leaving and time.monotonic() < ends:
            time.sleep(0.01)
        before, self.loaded = self.loaded, now or self.loaded
        if now is None:
            has_expired = before is None or before.is_leaving or not self.client.loaded()
            return Absence(said="expired" if has_expired else None, another_came=True).why
        if before and before.context and now.context and before.context != now.context:
            # Another client has had it loaded with its own context, and this request changes it back.
            self.activity.note_contexts(before.context, now.context)
            self.loaded = before
            return Absence(options_changed=True).why
        return None

    def _count_load(self, unloaded: Unload | None, seconds: float) -> None:
        self.activity.placed += 1
        if unloaded:
            self.activity.loads.add(seconds)
            self.activity.reloads.setdefault(unloaded, Tally()).add(seconds)
            self._prompts.clear()

    def _add_rates(self, answer: Answer, lines: Lines, prompt: str) -> None:
        seconds, tokens = lines.seconds("prompt_eval_duration"), answer.prompt_tokens or 0
        if answer.cached_tokens is None and tokens:
            answer.cached_tokens = self._estimate_cached(prompt, tokens, seconds, answer.cut)
        self._prompts = deque([*self._prompts, prompt], maxlen=16)
        answer.reported_prompt_tps = rate(tokens - (answer.cached_tokens or 0), 1000 * seconds)
        # Its own runners time the steps between the tokens.
        steps = (lines.count("eval_count") or 1) - (release(self.version) < RUNS_LLAMA_SERVER)
        answer.reported_gen_tps = rate(steps, 1000 * lines.seconds("eval_duration")) if steps > 1 else None

    def _estimate_cached(self, prompt: str, tokens: int, seconds: float, cut: bool) -> int:
        """Most versions count the cached tokens in the prompt, and time only the others."""
        shared = max((len(os.path.commonprefix([prompt, old])) for old in self._prompts), default=0)  # noqa: RUF071
        share = shared / max(1, len(prompt))
        if share < 0.05:
            self._cold_seconds = min(self._cold_seconds or seconds / tokens, seconds / tokens)
            return 0
        if not self._cold_seconds:
            return min(tokens - 1, round(share * tokens))
        read = seconds / self._cold_seconds / tokens
        if (cut and share < 1) or (share > 0.5 and read > _READ_AGAIN + 1 - share):
            share = min(share, max(0.0, 1 - read))
        return min(tokens - 1, round(share * tokens))

    def _refusal(self, reply: Reply, lines: Lines) -> EngineError:
        if reply.status in (429, 503):
            return Busy(reply.status, reply.retry_after)
        if reply.status == 401:
            return self._failure("it refused the request (HTTP 401): check the API key")
        if lines.error or reply.status not in (0, 200):
            words = lines.error or " ".join(reply.text[:200].split())
            return self._failure(f"it answered with an error (HTTP {reply.status}): {words}")
        return self._failure(reply.broken or f"the stream broke off after {len(lines.chunks)} chunks")


def _is_too_long(text: str) -> bool:
    return context_exceeded(text) or "context length" in text


def native_message(message: dict[str, Any]) -> dict[str, Any]:
    """OpenAI's form has parts in place of a text, and a call's arguments as JSON in a string."""
    message = dict(message)
    if isinstance(parts := message.get("content"), list):
        message["content"] = "".join(typed(part, "text", str) or "" for part in parts)
    calls = []
    for call in typed(message, "tool_calls", list) or []:
        function = dict(typed(call, "function", dict) or {})
        if isinstance(text := function.get("arguments"), str):
            try:
                function["arguments"] = dict(json.loads(text))
            except (ValueError, TypeError):
                function["arguments"] = {"input": text}
        calls.append({"function": function})
    return message | ({"tool_calls": calls} if calls else {})
