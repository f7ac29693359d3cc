"""Reads a server's reply, in llama-server's form or OpenAI's, once the timing is over."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from perfdoctor.engines.chunks import answer_from
from perfdoctor.record.recording import Answer

_DONE = b"[DONE]"
_TEXT_KEYS = ("content", "text", "reasoning_content", "reasoning")
_TEXT = re.compile(rb'"(?:content|text|reasoning_content|reasoning|arguments|response|thinking)": ?"[^"]')


def carries_text(data: bytes) -> bool:
    return _TEXT.search(data) is not None


def is_last(data: bytes) -> bool:
    return b"data: " + _DONE + b"\n" in data[-18:].replace(b"\r", b"")


@dataclass
class Stream:
    chunks: list[tuple[float, int]] = field(default_factory=list)  # time, and length of text
    texts: list[str] = field(default_factory=list)  # of each chunk
    running_counts: list[int | None] = field(default_factory=list)
    finish: str | None = None
    done: bool = False
    reasoning_shown: bool = False
    error: str | None = None
    usage: dict[str, Any] = field(default_factory=dict)  # the last of every count and timer that it gave

    def number(self, *names: str) -> float | None:
        return next((value for name in names if (value := _number(self.usage.get(name))) is not None), None)

    def _own_rate(self) -> float | None:
        """Older servers divide all n tokens by the time of the last n - 1, which flatters a short answer."""
        tokens, ms = self.count("predicted_n"), self.number("predicted_ms")
        if tokens and tokens > 1 and ms:
            return 1000 * (tokens - 1) / ms
        return self.number("predicted_per_second") or None

    def count(self, *names: str) -> int | None:
        value = self.number(*names)
        return None if value is None else int(value)

    def answer(self, asked: int, generated: int | None = None) -> Answer:
        """`generated` is the count of tokens where the engine gave it by another route."""
        total = self.count("completion_tokens", "predicted_n", "tokens_predicted") or generated
        if total is None and self.finish in ("length", "limit"):
            total = asked
        counts = [count for count in self.running_counts if count]
        steps = [after - before for before, after in pairwise([0, *counts])]
        if len(counts) == len(self.chunks) and all(step > 0 for step in steps):
            answer = Answer([at for at, _ in self.chunks], steps)
        elif hidden := self._hidden(total):
            answer = answer_from(self.chunks, (total or 0) - hidden, ended_early=True)
            answer.tokens[0] += hidden
        else:
            answer = answer_from(self.chunks, total, ended_early=self.finish not in ("length", "limit"))
        answer.prompt_tokens = self.count("prompt_tokens", "tokens_evaluated")
        answer.cached_tokens = self.count("cache_n", "cached_tokens")
        if (evaluated := self.count("prompt_n")) is not None:
            answer.prompt_tokens = answer.prompt_tokens or evaluated + (answer.cached_tokens or 0)
            answer.cached_tokens = max(0, answer.prompt_tokens - evaluated)
        answer.reported_gen_tps = self._own_rate() if (total or 0) > 1 else None
        answer.reported_prompt_tps = self.number("prompt_per_second") or None
        answer.drafted, answer.accepted = self.count("draft_n"), self.count("draft_n_accepted")
        return answer

    def _hidden(self, total: int | None) -> int:
        """Tokens that were counted and never sent, such as hidden reasoning. They were made before the first chunk.

        Unless the server says so, it takes chunks that read as single tokens, and a wait with room for the rest.
        """
        count = len(self.chunks)
        if not total or count < 2 or total <= count + 1:
            return 0
        if (reasoned := self.count("reasoning_tokens")) and not self.reasoning_shown:
            return min(reasoned, total - count)
        several = sum(len(text.split()) > 1 or (len(text) > 2 and not text.isascii()) for text in self.texts)
        first, gap = self.chunks[0][0], (self.chunks[-1][0] - self.chunks[0][0]) / (count - 1)
        return total - count if several < count / 10 and first > 0.7 * (total - count) * gap else 0


def read_stream(reads: list[tuple[float, bytes]]) -> Stream:
    """Also takes a reply that is one JSON object."""
    stream = Stream()
    for at, payload in _payloads(reads):
        if payload == _DONE:
            stream.done = True
            continue
        try:
            event = json.loads(payload.decode(errors="replace"))
        except (ValueError, RecursionError):
            continue
        if isinstance(event, dict):
            _take(stream, at, event)
    return stream


def _payloads(reads: list[tuple[float, bytes]]) -> Iterator[tuple[float, bytes]]:
    if reads and reads[0][1].lstrip().startswith(b"{"):
        yield reads[-1][0], b"".join(data for _, data in reads)
        return
    for at, line in lines_of(reads):
        if line.startswith(b"data:"):
            yield at, line[5:].strip()
        elif line.startswith(b"error:"):
            yield at, b'{"error":' + line[6:] + b"}"


def lines_of(reads: list[tuple[float, bytes]]) -> Iterator[tuple[float, bytes]]:
    """Each with the time of the read that ended it. The last needs no line end."""
    pending: list[bytes] = []
    for at, data in [*reads, *((at, b"\n") for at, _ in reads[-1:])]:
        pending.append(data)
        if b"\n" in data:
            *lines, rest = b"".join(pending).split(b"\n")
            pending = [rest]
            yield from ((at, line) for line in lines)


def _take(stream: Stream, at: float, event: dict[str, Any]) -> None:
    if error := event.get("error"):
        stream.error = str(_part(event, "error").get("message") or error)[:300]
        return
    choices = event.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else event
    said = _part(choice, "delta") or _part(choice, "message") or choice
    text = "".join(part for key in _TEXT_KEYS if isinstance(part := said.get(key), str))
    stream.reasoning_shown |= bool(said.get("reasoning_content") or said.get("reasoning"))
    if text or said.get("tool_calls") or (event.get("stop") is False and event.get("tokens")):
        stream.chunks.append((at, len(text)))
        stream.texts.append(text)
        counted = _number(event.get("tokens_predicted"))
        stream.running_counts.append(None if counted is None else int(counted))
    if event.get("stop") is True:
        stream.finish = str(event.get("stop_type") or ("limit" if event.get("stopped_limit") else "stop"))
        stream.usage["truncated"] = event.get("truncated")
    elif choice.get("finish_reason"):
        stream.finish = str(choice["finish_reason"])
    usage = _part(event, "usage")
    stream.usage |= {key: event[key] for key in ("tokens_predicted", "tokens_evaluated") if key in event}
    stream.usage |= {**usage, **_part(usage, "prompt_tokens_details"), **_part(usage, "completion_tokens_details")}
    stream.usage |= _part(event, "timings")


def _part(event: dict[str, Any], key: str) -> dict[str, Any]:
    value = event.get(key)
    return value if isinstance(value, dict) else {}


def _number(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 <= value < 1e9 and math.isfinite(value) else None
