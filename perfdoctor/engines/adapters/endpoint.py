"""A server that the user started, known by its URL. Only /v1/models and streamed completions or chat are needed."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from perfdoctor.engines.adapters.started import fields_for, may_ignore_end
from perfdoctor.engines.engine import Engine, OnPhase, Request
from perfdoctor.engines.http.completions import answer_to, body_for, in_phases, path_for, whole_stream
from perfdoctor.engines.http.embeddings import embedded
from perfdoctor.engines.http.props import facts_from_props, left_to_choose, model_meant, props_path, with_props
from perfdoctor.engines.http.urls import root_of
from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.process import tree
from perfdoctor.engines.process.output import HEAD_BYTES, TAIL_BYTES, Output
from perfdoctor.engines.process.watchdog import PATIENCE, hang_seconds
from perfdoctor.logs.read import facts_from_text
from perfdoctor.record.errors import Busy, EngineError
from perfdoctor.record.facts import SAMPLER_SETTINGS, Facts
from perfdoctor.record.recording import Answer
from perfdoctor.settings.command import Command
from perfdoctor.settings.descriptions import about


class Endpoint(Engine):
    owned = False

    def __init__(self, command: Command) -> None:
        self.command = command
        self._wire = Wire(root_of(command.url or ""), command.api_key, hang_seconds() * PATIENCE)
        self._processes = tree.members(command.pid) if command.pid else []
        self._told = Facts()
        self._model: str | None = None
        self._prompts: list[str] = []
        self._chat_only = False
        self._wants_usage = True
        self._counts_streams = True
        self._tokens_a_chunk = 1.0
        self._longest_wait = 0.0  # for a first token

    def start(self, on_phase: OnPhase, on_progress: Callable[[str], None]) -> None:
        if self.command.pid and not self._processes:
            raise EngineError(f"there is no process {self.command.pid}")
        reply = self._wire.get("/v1/models", 30)
        if reply.status == 429 or (reply.status == 503 and reply.retry_after is not None):
            raise Busy(reply.status, reply.retry_after)
        if reply.status in (401, 403):
            raise self._failure(f"it refused the request (HTTP {reply.status}): check the API key")
        if not isinstance(models := reply.json(), dict):
            loading = "it is still loading its model (HTTP 503)" if reply.status == 503 else None
            raise self._failure(reply.broken or loading or f"/v1/models gave no list of models (HTTP {reply.status})")
        if not (named := self.command.request.get("model")) and (names := left_to_choose(models)):
            raise self._failure(f"it has no local model loaded: add --model NAME, one of {', '.join(names[:12])}")
        path = props_path(model_meant(models, named))
        props = self._wire.get(path, 10 if path == "/props" else hang_seconds()).json()  # a router may load it first
        self._told = facts_from_props(props, models, named)
        self._model = self._told.model_name = named or self._told.model_name
        self._told = tree.library_facts(tree.mapped_files(self._processes)).over(self._told)
        on_phase("idle", [member.pid for member in self._processes])

    def ask(self, request: Request, on_phase: OnPhase) -> Answer:
        self._prompts = [*self._prompts[-50:], request.prompt]
        # /props shows the sampler's defaults, which a request overrides.
        sent = [name for name in fields_for(self.command, request) if name in SAMPLER_SETTINGS]
        for name in sent:
            setattr(self._told, name, None)
        pids, limit = [member.pid for member in self._processes], hang_seconds()
        # Once it has answered, its waits are known, unless the request is to stand in a queue.
        usual = self._longest_wait if self._longest_wait and not request.in_round else limit
        self._wire.timeout = max(limit, PATIENCE * min(usual, limit))
        if request.task != "generate":
            return embedded(self._wire, request, self._model, on_phase, pids, self._failure)
        return in_phases(self._send, request, on_phase, pids)

    def count_tokens(self, request: Request, on_phase: OnPhase) -> int | None:
        longest_wait = self._longest_wait
        streamed = request.stream and self._counts_streams
        count = self.ask(replace(request, tokens=1, stream=streamed), on_phase).prompt_tokens
        if count is None and streamed:
            # The Python server gives counts only in an answer that comes whole. Other servers may give no such answer.
            with contextlib.suppress(EngineError):
                count = super().count_tokens(request, on_phase)
            self._counts_streams = count is None
        # The wait for so short a prompt says nothing of how long the real ones may take.
        self._longest_wait = longest_wait
        return count

    def _send(self, request: Request, on_first: Callable[[], None] | None) -> Answer:
        if self._chat_only or "response_format" in fields_for(self.command, request):
            request = replace(request, chat=True)
        fields = fields_for(self.command, request)
        body = body_for(request, {"model": self._model, **fields} if self._model else fields)
        if self._wants_usage and request.stream:
            body["stream_options"] = {"include_usage": True}
        if about(self._told.front_end).request_dialect == "llama.cpp" and may_ignore_end(self.command, fields):
            body["ignore_eos"] = True
        reply = self._wire.post(path_for(request), body, on_first)
        if reply.status in (400, 422) and "stream_options" in body and "stream_options" in reply.text:
            self._wants_usage = False
            return self._send(request, on_first)
        if reply.status in (404, 405, 501) and not request.chat:
            self._chat_only = True
            return self._send(request, on_first)
        stream = whole_stream(reply, self._failure)
        # An answer that ends early and has no usage is counted as the last full one was packed.
        guess = None if stream.finish == "length" else round(len(stream.chunks) * self._tokens_a_chunk)
        if about(self._told.front_end).one_token_a_chunk:  # there a full context also ends in "length"
            guess = len(stream.chunks)
        answer = answer_to(request, stream, guess)
        self._longest_wait = max([self._longest_wait, *answer.times[:1]])
        if stream.finish == "length" and len(stream.chunks) > 3:
            self._tokens_a_chunk = answer.gen_tokens / len(stream.chunks)
        return answer

    def _failure(self, symptom: str) -> EngineError:
        if self._processes and not tree.alive(self._processes[0]):
            symptom = f"its process has ended: {symptom}"
        return EngineError(symptom, self._output().last_lines())

    def _output(self) -> Output:
        output = Output()
        for prompt in self._prompts:
            output.withhold(prompt)
        if self.command.log_path:
            with contextlib.suppress(OSError), open(self.command.log_path, "rb") as file:
                output.add(file.read(HEAD_BYTES))
                file.seek(max(file.tell(), file.seek(0, 2) - TAIL_BYTES))
                output.add(file.read(TAIL_BYTES))
        return output

    def facts(self) -> Facts:
        return with_props(facts_from_text(self.log()), self._told) if self.command.log_path else self._told

    def log(self) -> str:
        return self._output().text()

    def peak_memory_mib(self) -> float | None:
        return tree.peak_mib(self._processes)

    def stop(self) -> None:
        """It is the user's, and stays up."""
