"""The llama-cli that is only a chat client, from about build 7400. It stays loaded, waiting for input."""

import re
import time
from collections.abc import Callable
from dataclasses import replace

from perfdoctor.engines.adapters.cli_base import Cli
from perfdoctor.engines.adapters.started import cached_prefix
from perfdoctor.engines.adapters.timers import timers_in
from perfdoctor.engines.chunks import answer_from, cut_to, no_faster_than_made
from perfdoctor.engines.discovery.inspect import inspect_engine
from perfdoctor.engines.engine import OnPhase, Request
from perfdoctor.engines.process.engine_process import Piece
from perfdoctor.engines.process.failure import CONTEXT_TOO_SMALL, context_exceeded
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Answer
from perfdoctor.settings.dialects.config_ini import given_flags
from perfdoctor.settings.edit import without_flags

_WAITING = re.compile(rb"\n> $")
_ANSWERED = re.compile(rb"\[ Prompt: [^|\n]*\| Generation: [^\]\n]*\]\s*> $")
_SPINNER = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]|[-|/\\ ]?\x08")
# Gives the model the prompt alone, as the other front ends do; a chat template would add some thirty tokens.
_NO_TEMPLATE = ["--jinja", "--chat-template", "{% for message in messages %}{{ message.content }}{% endfor %}"]
_SHORT_ANSWER = 100
_TEMPLATE_FLAGS = {"--chat-template", "--chat-template-file", "--no-jinja"}


class ChatCli(Cli):
    """The answer's length and the sampler are flags, so a request that changes them may cost a new process."""

    _expected = Request("", 32)
    _args: list[str] | None = None
    _bare = True
    _length = 0
    _credit = 0.0  # seconds that surplus tokens may yet take, before a new process would have been cheaper
    _token_seconds = 0.0

    def expect(self, request: Request) -> None:
        self._expected = request

    def start(self, on_phase: OnPhase, on_progress: Callable[[str], None]) -> None:
        self._load(self._expected, on_phase, on_progress)
        on_phase("idle", self.process.pids())

    def facts(self) -> Facts:
        facts = super().facts()
        if facts.features or not facts.buffers or self.command.container:
            return facts
        # Its log leaves out the build and the feature line.
        built = inspect_engine(self.command)[0]
        told = Facts(build=built.build, commit=built.commit, features=built.features)
        return facts.over(replace(told, features_whole=built.features_whole))

    def _line_for(self, request: Request) -> list[str]:
        args = without_flags(replace(self.command, args=self._args_for(request)), "--no-show-timings").args
        bare = self._bare and not request.chat and not _TEMPLATE_FLAGS & given_flags(self.command)
        return [*args, "--show-timings", *(_NO_TEMPLATE if bare else [])]

    def _load(self, request: Request, on_phase: OnPhase, on_progress: Callable[[str], None]) -> None:
        self._args, self._length, began = self._line_for(request), request.tokens, time.perf_counter()
        process = self._spawn(self._launcher.launch([*self._args, *self._seed_for(request)]), talks=True)
        on_phase("load", process.pids())
        try:
            with process.working(on_progress):
                self._until(_WAITING)
        except EngineError as error:
            if _NO_TEMPLATE[-1] not in self._args or "template" not in " ".join(error.last_lines[-4:]):
                raise
            self._bare = False
            self._load(request, on_phase, on_progress)
        self._loaded()
        self._credit = time.perf_counter() - began

    def ask(self, request: Request, on_phase: OnPhase) -> Answer:
        prefix, self._last_prompt = cached_prefix(request, self._last_prompt), request.prompt
        longest = replace(request, tokens=max(request.tokens, self._length))
        self._credit -= (longest.tokens - request.tokens) * self._token_seconds
        try:
            if self._credit < 0 or self._line_for(longest) != self._args:
                self._load(request, on_phase, lambda _: None)
                # A slice must not be the first work of a process. A long answer outweighs its cold start.
                if prefix or request.tokens <= _SHORT_ANSWER:
                    self._turn(replace(request, prompt=prefix or "Hello"), lambda *_: None)
            answer = self._turn(request, on_phase)
            self._token_seconds = answer.token_seconds or self._token_seconds
            return cut_to(answer, request.tokens)
        finally:
            on_phase("idle", self.process.pids())

    def _turn(self, request: Request, on_phase: OnPhase) -> Answer:
        process, typed = self.process, _typed(request.prompt)
        offset, pids = process.output.size, process.pids()
        process.output.withhold(request.prompt)
        with process.working():
            on_phase("prompt", pids)
            sent = time.perf_counter()
            process.send(typed)
            said = self._until(_ANSWERED, lambda: on_phase("generation", pids))
            on_phase("idle", pids)
            process.send(b"/clear\n")
            self._until(_WAITING)
        text = b"".join(piece.data or b"" for piece in said).decode(errors="replace")
        if error := re.search(r"Error: (.*)\s+\[ Prompt: ", text):
            reason = CONTEXT_TOO_SMALL if context_exceeded(error[1]) else f"it answered with an error: {error[1][:200]}"
            raise EngineError(reason, process.output.last_lines())
        process.output.wait_for("total time", offset, 2)
        timers, chunks = timers_in(process.output.since(offset)), _tokens_in(said, sent)
        total = timers.generated
        if total and len(chunks) > total:
            chunks.pop()  # the line break that closes the answer
        answer = answer_from(chunks, total, ended_early=(total or 0) < self._length)
        return no_faster_than_made(timers.fill(answer))

    def _until(self, ending: re.Pattern[bytes], on_first: Callable[[], None] | None = None) -> list[Piece]:
        said, tail = [], b""
        for piece in self.process.pieces():
            said.append(piece)
            tail = (tail + (piece.data or b""))[-300:]
            if on_first and tail.strip():
                on_first()
                on_first = None
            if b"> " in tail[-12:] and ending.search(_SPINNER.sub(b"", tail)):
                return said
        if on_first is None and ending is _WAITING:
            self.process.output.add(tail)  # it reports a failed load on standard output
        raise self.process.failure("it closed its output")


def _typed(prompt: str) -> bytes:
    """A backslash continues the input; a slash at either end, or a backslash at the end, would be a command."""
    text = prompt.replace("\r", "").replace("\x00", "") or " "
    text = (" " if text.startswith("/") else "") + text + (" " if text.endswith(("/", "\\", "\n")) else "")
    return text.replace("\n", "\\\n").encode(errors="replace") + b"\n"


def _tokens_in(said: list[Piece], sent: float) -> list[tuple[float, int]]:
    texts = [_SPINNER.sub(b"", piece.data or b"").replace(b"\r", b"") for piece in said]
    left = max(0, b"".join(texts).rfind(b"\n[ Prompt: "))
    chunks: list[tuple[float, int]] = []
    for index, (piece, text) in enumerate(zip(said, texts, strict=True)):
        text, left = text[:left], max(0, left - len(text))
        if text and not (index == 0 and text == b"\n"):
            chunks.append((piece.at - sent, len(text)))
    return chunks
