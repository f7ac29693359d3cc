"""Reads a reply as it comes, in any of the protocols, and keeps only its times and counts."""

import json
from dataclasses import dataclass, field
from typing import Any

_LONGEST_LINE = 16 << 20
_TEXTS = ("content", "text", "response", "partial_json", "tool_calls")
_THOUGHTS = ("reasoning_content", "reasoning", "thinking")
_COUNTS = {
    *("prompt_n", "cache_n", "predicted_n", "prompt_ms", "predicted_ms", "draft_n", "draft_n_accepted"),
    *("tokens_evaluated", "tokens_predicted", "n_prompt_tokens", "n_ctx"),
    *("prompt_tokens", "completion_tokens", "cached_tokens", "input_tokens", "output_tokens"),
    *("cache_read_input_tokens", "cache_creation_input_tokens"),
    *("prompt_eval_count", "prompt_eval_cached_count", "eval_count"),
    *("load_duration", "prompt_eval_duration", "eval_duration"),
}
_HOLDERS = ("usage", "timings", "prompt_tokens_details", "input_tokens_details", "response", "message", "error")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_TOO_LONG = ("exceed_context_size", "context_length_exceeded", "exceeds the available context", "exceeds the context")


@dataclass
class Reply:
    streamed: bool = True  # as the request asked
    first: float | None = None  # when text first came, and last
    last: float | None = None
    chunks: int = 0
    done: bool = False  # its last event came, whatever became of the connection afterwards
    failed: bool = False
    too_long: bool = False  # the server says that the prompt did not fit
    reasoned: bool = False
    counts: dict[str, float] = field(default_factory=dict)
    _rest: bytearray = field(default_factory=bytearray, repr=False)
    _at: float = 0.0

    def add(self, at: float, data: bytes) -> None:
        self._at = at
        self._rest += data
        if self.streamed and b"\n" in data:
            *lines, self._rest = self._rest.split(b"\n")
            for line in lines:
                self._line(line)
        if len(self._rest) > _LONGEST_LINE:
            self._rest = bytearray()

    def finish(self) -> None:
        rest, self._rest = self._rest, bytearray()
        if not self._line(rest):
            self.streamed = self.streamed or rest.startswith((b"data:", b"event:"))
            for line in rest.split(b"\n"):
                self._line(line)

    @property
    def prompt_tokens(self) -> int | None:
        """The whole prompt. Anthropic's input_tokens alone leave out the cached ones."""
        counts = self.counts
        whole = self._count("prompt_tokens", "tokens_evaluated", "prompt_eval_count", "n_prompt_tokens")
        if not whole and "cache_n" in counts and "prompt_n" in counts:
            return int(counts["cache_n"] + counts["prompt_n"])
        parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        return whole or int(sum(counts.get(name, 0) for name in parts)) or None

    @property
    def read_tokens(self) -> int | None:
        """Those of the prompt that did not come from the cache."""
        cached = self._count("cached_tokens", "cache_read_input_tokens", "prompt_eval_cached_count")
        if "prompt_n" in self.counts or cached is None or not self.prompt_tokens:
            return self._count("prompt_n")
        return max(0, self.prompt_tokens - cached)

    @property
    def gen_tokens(self) -> int:
        counted = self._count("completion_tokens", "predicted_n", "eval_count", "output_tokens", "tokens_predicted")
        # Anthropic's first event already holds a count, which a stream that is cut short never brings up to date.
        return counted if counted and self.done else max(counted or 0, self.chunks * self.streamed)

    @property
    def load_s(self) -> float | None:
        return self._seconds("", "load_duration")

    @property
    def prompt_s(self) -> float | None:
        return self._seconds("prompt_ms", "prompt_eval_duration")

    @property
    def generation_s(self) -> float | None:
        return self._seconds("predicted_ms", "eval_duration")

    def _count(self, *names: str) -> int | None:
        return next((int(self.counts[name]) for name in names if name in self.counts), None)

    def _seconds(self, in_ms: str, in_ns: str) -> float | None:
        counts = self.counts
        return counts[in_ms] / 1e3 if in_ms in counts else counts[in_ns] / 1e9 if in_ns in counts else None

    def _line(self, line: bytearray) -> bool:
        """Server-sent events and Ollama's lines alike hold one JSON object each."""
        is_error = line.startswith(b"error:")
        payload = line.removeprefix(b"data:").removeprefix(b"error:").strip()
        self.done = self.done or payload == b"[DONE]"
        try:
            event = json.loads(payload.decode(errors="replace")) if payload.startswith(b"{") else None
        except (ValueError, RecursionError):
            return False
        if event is not None:
            self._take({"error": event} if is_error else event)
        return event is not None

    def _take(self, event: dict[str, Any]) -> None:
        kind = event["type"] if isinstance(event.get("type"), str) else ""
        if event.get("error") or kind in ("error", "response.failed"):
            self.failed = True
            self.too_long = any(words in str(event.get("error")) for words in _TOO_LONG)
        choices = event.get("choices")
        choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else event
        said = choice.get("delta") or choice.get("message") or choice
        if isinstance(said, str):  # the responses route names in the event's type what the text is
            said = {"reasoning" if "reasoning" in kind else "text": said}
        said = said if isinstance(said, dict) else {}
        thought = any(isinstance(said.get(key), str) and said[key] for key in _THOUGHTS)
        text = any(isinstance(said.get(key), str | list) and said[key] for key in _TEXTS)
        if (thought or text) and not kind.endswith(".done"):
            self.first, self.last = self._at if self.first is None else self.first, self._at
            self.chunks += 1
            self.reasoned = self.reasoned or thought
        self.too_long = self.too_long or event.get("truncated") is True
        last = event.get("done") is True or event.get("stop") is True or kind in _LAST_EVENTS
        self.done = self.done or last or bool(choice.get("finish_reason")) or not self.streamed
        self._note(event, 3)

    def _note(self, holder: dict[str, Any], depth: int) -> None:
        for name in _COUNTS.intersection(holder):
            if type(value := holder[name]) in (int, float) and 0 <= value < (1e15 if "duration" in name else 1e9):
                self.counts[name] = value
        for name in _HOLDERS if depth else ():
            if isinstance(holder.get(name), dict):
                self._note(holder[name], depth - 1)
