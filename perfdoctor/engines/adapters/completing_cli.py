"""The llama-cli that completes text: builds to about 7000, llama-completion, and the old `main`.

Its interactive mode cannot forget a turn, so every request has a process of its own.
"""

from collections.abc import Callable
from dataclasses import replace

from perfdoctor.engines.adapters.cli_base import Cli
from perfdoctor.engines.adapters.started import cached_prefix
from perfdoctor.engines.adapters.timers import timers_in
from perfdoctor.engines.chunks import answer_from, no_faster_than_made
from perfdoctor.engines.engine import OnPhase, Request
from perfdoctor.engines.process.engine_process import Piece
from perfdoctor.engines.process.failure import CONTEXT_TOO_SMALL, context_exceeded
from perfdoctor.record.errors import EngineError
from perfdoctor.record.recording import Answer

_READY = b"generate: n_ctx"  # its last log line before it takes up the prompt
_ATTEMPTS = 4
_END_OF_TEXT = b" [end of text]"


class CompletingCli(Cli):
    resident = False
    _saved_prefix = ""
    _wrapped = False

    def start(self, on_phase: OnPhase, on_progress: Callable[[str], None]) -> None:
        self._run(Request("Hello", 1), [], lambda _, pids: on_phase("load", pids), on_progress)
        on_phase("idle", [])

    def ask(self, request: Request, on_phase: OnPhase) -> Answer:
        try:
            return self._run(request, self._cache_args(request, on_phase), on_phase)
        finally:
            on_phase("idle", [])

    def _cache_args(self, request: Request, on_phase: OnPhase) -> list[str]:
        """A prefix outlives the process in a file, which is written once, outside the timing."""
        prefix, self._last_prompt = cached_prefix(request, self._last_prompt), request.prompt
        if "--prompt-cache-ro" not in self._abilities.flags:
            return []
        if prefix and not (self._saved_prefix and prefix.startswith(self._saved_prefix)):
            (self._launcher.folder / "prefix.bin").unlink(missing_ok=True)
            saving = ["--prompt-cache", self._launcher.path("prefix.bin")]
            self._run(replace(request, prompt=prefix, tokens=1), saving, lambda _, pids: on_phase("load", pids))
            # Two prompts may begin their own parts alike by chance.
            self._saved_prefix = prefix[:-16]
        if self._saved_prefix and request.prompt.startswith(self._saved_prefix):
            return ["--prompt-cache", self._launcher.path("prefix.bin"), "--prompt-cache-ro"]
        return []

    def _line_for(self, request: Request) -> list[str]:
        abilities = self._abilities
        turn = ["-cnv", "-st"] if request.chat and "-st" in abilities.flags else abilities.offered("-no-cnv")
        # `main` would otherwise write its log into the user's folder.
        log = ["--log-file", self._launcher.path("main")] if "--log-new" in abilities.flags else []
        prompt = ["-f", self._launcher.write("prompt.txt", request.prompt + "\n")]
        quiet = abilities.offered("--no-display-prompt", "--no-escape")
        return [*self._args_for(request), *self._seed_for(request), *turn, *log, *quiet, *prompt]

    def _run(
        self, request: Request, more: list[str], on_phase: OnPhase, on_progress: Callable[[str], None] | None = None
    ) -> Answer:
        launch = self._launcher.launch([*self._line_for(request), *more])
        # Newer builds can exit before their logging thread has written the last tokens and the timers.
        for _ in range(_ATTEMPTS):
            process = self._spawn(launch, talks=True, awaited=_READY)
            process.output.withhold(request.prompt)
            on_phase("load", process.pids())
            with process.working(on_progress or (lambda _: None)):
                said = self._listen(request, on_phase, first_load=on_progress is not None)
                if not process.ended(30) or process.status:
                    raise self._failure(request)
            process.stop()
            log = process.output.since(0)
            chunks, ended = _tokens_in(said, process.awaited_at or 0)
            if context_exceeded(log[-3000:]) and len(chunks) < 2:
                raise EngineError(CONTEXT_TOO_SMALL, process.output.last_lines())
            timers = timers_in(log)
            if process.awaited_at and (timers.generated or ended or len(chunks) >= request.tokens - 1):
                total = min(request.tokens, timers.generated or len(chunks) + ended) - ended
                answer = _not_before_prompt(timers.fill(answer_from(chunks, total)), timers.prompt_ms)
                return no_faster_than_made(answer)
        raise self.process.failure("it stopped early")

    def _listen(self, request: Request, on_phase: OnPhase, *, first_load: bool) -> list[Piece]:
        process, said = self.process, list[Piece]()
        echo = 0 if "--no-display-prompt" in self._abilities.flags else len(request.prompt.encode(errors="replace"))
        # With a small model it can be gone by the time that it is ready.
        if first_load and process.output.wait_for("\n", 0, 2):
            self._loaded()
            self._wrapped = len(process.pids()) > 1 or bool(self.command.container or self.command.wrapper)
        for piece in process.pieces():
            if piece.data is None:
                if first_load or self._wrapped or not self._has_seen_files:
                    self._loaded()
                if not said:
                    on_phase("prompt", process.pids())
            elif echo > 0:
                echo -= len(piece.data)
            else:
                said.append(piece)
                if len(said) in (1, request.tokens):
                    on_phase("idle" if len(said) == request.tokens else "generation", process.pids())
                # After the last token it may be gone before its memory can be read.
                if len(said) in (1, request.tokens - 1):
                    process.note_peak()
        return said

    def _failure(self, request: Request) -> EngineError:
        error = self.process.failure("it closed its output")
        facts = self.facts()
        # Its own complaint is among the lines that it can lose.
        gave_up_at_prompt = self.process.status == 1 and facts.features and not self.process.awaited_at
        if gave_up_at_prompt and facts.n_ctx and len(request.prompt) > facts.n_ctx:
            return EngineError(CONTEXT_TOO_SMALL, error.last_lines)
        return error


def _not_before_prompt(answer: Answer, prompt_ms: float | None) -> Answer:
    """The ready line passes through the logging thread, and so can reach us after the work has begun."""
    late = max(0.0, max(1e-6, (prompt_ms or 0) / 1000) - answer.times[0]) if answer.times else 0.0
    return replace(answer, times=[at + late for at in answer.times])


def _tokens_in(said: list[Piece], began: float) -> tuple[list[tuple[float, int]], bool]:
    """Without what it prints after the answer; and whether the answer ended by itself."""
    texts = [piece.data or b"" for piece in said]
    ended = _END_OF_TEXT in b"".join(texts[-3:])
    for ending in (b"\n\n", _END_OF_TEXT + b"\n"):
        if texts:
            texts[-1] = texts[-1].replace(b"\r\n", b"\n").removesuffix(ending)
            texts = texts if texts[-1] else texts[:-1]
    return [(piece.at - began, len(text)) for piece, text in zip(said, texts, strict=False)], ended
