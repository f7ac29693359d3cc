"""A request for text and its reply, as bytes with their times. The relay's thread fills it, and another reads it."""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from perfdoctor.engines.relay.compression import Decompressor
from perfdoctor.record.relayed import Ending, Route

# Bytes past these limits are still passed on; they are only not looked at.
MAX_BODY_BYTES = 32 << 20  # as sent, and also once decompressed
MAX_UNREAD_BYTES = 16 << 20
_BYTES_A_READ = 150  # what Python spends on keeping one

_ROUTES: dict[str, Route] = {
    "api/chat": "ollama-chat",
    "api/generate": "ollama-generate",
    "chat/completions": "chat",
    "v1/completions": "completions",
    "completions": "completion",
    "completion": "completion",
    "responses": "responses",
    "v1/messages": "messages",
    "infill": "infill",
}
_ROUTE = re.compile(rf"/({'|'.join(_ROUTES)})/?$")


def route_of(method: str, path: str) -> Route | None:
    """None for a request that asks for no text. Any prefix may stand before a route."""
    found = _ROUTE.search(path) if method == "POST" else None
    return _ROUTES[found[1]] if found else None


@dataclass(eq=False)
class Exchange:
    route: Route
    at: float
    agent: str = ""  # the User-Agent
    key: str = field(default="", repr=False)
    encoding: str = ""  # the Content-Encoding of the request
    reply_encoding: str = ""
    # What a router said of its models just before it got the request: loaded, unloaded, loading or sleeping.
    statuses: dict[str, str] = field(default_factory=dict)
    sent: bool = False  # the request's body is whole
    status: int = 0
    ending: Ending = "answered"
    ended: float | None = None
    _body: bytearray | None = field(default_factory=bytearray, repr=False)
    _reads: deque[tuple[float, bytes]] = field(default_factory=deque, repr=False)
    _reply: Decompressor | None = field(default=None, repr=False)
    # One counter for each thread, so that neither needs a lock.
    _added: int = 0
    _taken: int = 0
    overflowed: bool = False

    def add_body(self, data: bytes) -> None:
        if self._body is not None and len(self._body) + len(data) <= MAX_BODY_BYTES:
            self._body += data
        else:
            self._body = None

    def take_body(self) -> dict[str, Any] | None:
        """None unless it is a whole JSON object. It can be taken once."""
        body, self._body = self._body, None
        text = Decompressor(self.encoding, MAX_BODY_BYTES).add(bytes(body)) if body and self.sent else None
        try:
            parsed = json.loads(text) if text else None
        except (ValueError, RecursionError):
            return None
        return parsed if isinstance(parsed, dict) else None

    def add_read(self, at: float, data: bytes) -> None:
        self.overflowed = self.overflowed or self._added - self._taken > MAX_UNREAD_BYTES
        if not self.overflowed:
            self._added += len(data) + _BYTES_A_READ
            self._reads.append((at, data))

    def take_reads(self) -> Iterator[tuple[float, bytes]]:
        """Yield the pieces of the reply that have come since the last call, decompressed, each with its time."""
        for _ in range(len(self._reads)):
            at, data = self._reads.popleft()
            self._taken += len(data) + _BYTES_A_READ
            self._reply = self._reply or Decompressor(self.reply_encoding, MAX_BODY_BYTES)
            if text := self._reply.add(data):
                yield at, text
