"""An engine's log, in bounded memory."""

import re
import threading

HEAD_BYTES = 1 << 20  # the load, which holds most facts
TAIL_BYTES = 1 << 18

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
# What a verbose engine prints of prompts and answers.
_CONTENT = re.compile(
    r'"(?:prompt|content|text|messages)"\s*:|\bprompt(?: token\b[^s]|: ["\'])|next token'
    r"|\d+ -> '|tokenize the prompt|\b(?:old|new): \.\.\. |[Pp]arsing (?:PEG )?input|Parsed message|formatted: '"
    r"|\b(?:eval|last|tokens|embd_inp): \[ |':\d+(?:, '| \])|Parsing chat message|Partial parse"
    r"|level=TRACE|sampled token|\b(?:request|response): +[\[{d]"
)
# Our own polling during a load, which would bury the lines that tell why it failed.
_POLL = re.compile(r"request: GET /health \S+ 503$")
_FRAGMENT = 24


class Output:
    """Bytes go in from reader threads; they are decoded only on demand, never while tokens are being timed."""

    def __init__(self) -> None:
        self.size = 0
        self._head = bytearray()
        self._tail = bytearray()
        self._grew = threading.Condition()
        self._private: set[str] = set()

    def add(self, data: bytes) -> None:
        with self._grew:
            room = max(0, HEAD_BYTES - len(self._head))
            self._head += data[:room]
            self._tail += data[room:]
            del self._tail[:-TAIL_BYTES]
            self.size += len(data)
            self._grew.notify_all()

    def withhold(self, prompt: str) -> None:
        """Leave out of text() every line that quotes the beginning or the end of a line of this prompt."""
        for line in prompt.splitlines()[:200]:
            if len(line := line.strip()) >= _FRAGMENT // 2 and len(self._private) < 500:
                self._private |= {line[:_FRAGMENT], line[-_FRAGMENT:]}

    def since(self, offset: int) -> str:
        """What was added after `size` stood at `offset`, as far as it is kept."""
        with self._grew:
            dropped = self.size - len(self._head) - len(self._tail)
            tail = self._tail[max(0, offset - len(self._head) - dropped) :]
            head = self._head[offset:]
        gap = f"\n[{dropped} bytes left out]\n".encode() if dropped and head else b""
        return (head + gap + tail).decode(errors="replace")

    def wait_for(self, words: str, offset: int, seconds: float) -> bool:
        with self._grew:
            return self._grew.wait_for(lambda: words in self.since(offset), seconds)

    def text(self) -> str:
        whole = _ESCAPES.sub("", self.since(0).replace("\r\n", "\n").replace("\r", "\n"))
        quoted = [fragment for fragment in self._private if fragment in whole]
        lines = (line[:2000] for line in whole.split("\n") if not _POLL.search(line))
        return "\n".join(x for x in lines if not _CONTENT.search(x) and not any(part in x for part in quoted))

    def last_lines(self, count: int = 12) -> list[str]:
        return [line[:300] for line in self.text().split("\n") if line.strip()][-count:]
