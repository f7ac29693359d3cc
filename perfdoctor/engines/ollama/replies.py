"""Reads a reply of /api/generate or /api/chat, once the timing is over."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from perfdoctor.engines.chunks import answer_from
from perfdoctor.engines.http.events import lines_of
from perfdoctor.engines.ollama.client import typed
from perfdoctor.record.recording import Answer

# After this many repeats of one token, it ends the stream without its last line.
_MOST_REPEATS = 30


@dataclass
class Lines:
    chunks: list[tuple[float, int]] = field(default_factory=list)  # time, and length of text
    text: str = ""  # without the thinking, which a client does not send back
    last: dict[str, Any] | None = None
    error: str | None = None

    @property
    def is_whole(self) -> bool:
        return self.last is not None or len(self.chunks) >= _MOST_REPEATS

    def count(self, name: str) -> int | None:
        found: int | None = typed(self.last, name, int)
        return found if found is None or found < 1e9 else None

    def seconds(self, name: str) -> float:
        return int(typed(self.last, name, int) or 0) / 1e9

    def answer(self) -> Answer:
        made = self.count("eval_count")
        answer = answer_from(self.chunks, made, ended_early=typed(self.last, "done_reason", str) != "length")
        answer.prompt_tokens = self.count("prompt_eval_count")
        answer.cached_tokens = self.count("prompt_eval_cached_count")
        return answer


def read_lines(reads: list[tuple[float, bytes]]) -> Lines:
    lines, parts = Lines(), []
    for at, event in _events(reads):
        if event.get("error"):
            lines.error = str(event["error"])[:300]
        said = typed(event, "message", dict) or event
        parts.append(text := typed(said, "content", str) or typed(said, "response", str) or "")
        if (size := len(text) + len(typed(said, "thinking", str) or "")) or said.get("tool_calls"):
            lines.chunks.append((at, size))
        if event.get("done") is True:
            lines.last = event
    lines.text = "".join(parts)
    return lines


def _events(reads: list[tuple[float, bytes]]) -> Iterator[tuple[float, dict[str, Any]]]:
    for at, line in lines_of(reads):
        try:
            event = json.loads(line.decode(errors="replace"))
        except (ValueError, RecursionError):
            continue
        if isinstance(event, dict):
            yield at, event
