"""Finds where each HTTP message begins and ends, and leaves its bytes alone.

An HTTP library would refuse requests that the server takes, and would write the headers anew.
"""

import asyncio
import math
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

LONGEST_HEAD = 2 << 20  # twice what Ollama takes, which is far more than llama-server does
_READ_BYTES = 1 << 16
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(;.*)?\r?\n")
_BLANK = (b"\r\n", b"\n")


class NotHttp(ValueError):
    """The bytes cannot be the head of a message."""


@dataclass
class Head:
    """The first line and the headers, with their line endings. As Latin-1, every byte comes back as it was."""

    lines: list[str]

    @classmethod
    def of(cls, data: bytes) -> "Head":
        return cls(re.findall(r"[^\n]*\n", data.decode("latin-1")))

    def __bytes__(self) -> bytes:
        return "".join(self.lines).encode("latin-1")

    @property
    def words(self) -> list[str]:
        """The method, target and version of a request; the version, status and reason of a reply."""
        words = re.findall(r"[^ \r\n]+", self.lines[0])
        return [*words, "", "", ""][:3]

    def values(self, name: str) -> list[str]:
        fields = (line.partition(":") for line in self.lines[1:])
        return [value.strip(" \t\r\n") for key, _, value in fields if key.lower() == name.lower()]

    def value(self, name: str) -> str:
        return next(iter(self.values(name)), "")

    def options(self, name: str) -> list[str]:
        """Return the items of a header that holds a list, in lower case."""
        items = (item.strip().lower() for value in self.values(name) for item in value.split(","))
        return [item for item in items if item]

    def with_target(self, target: str) -> "Head":
        method, _, rest = self.lines[0].partition(" ")
        return Head([f"{method} {rest.replace(self.words[1], target, 1)}", *self.lines[1:]])

    def with_header(self, name: str, value: str) -> "Head":
        """Return this head with the header as its first, in place of any of that name."""
        others = [line for line in self.lines[1:] if not line.lower().startswith(f"{name.lower()}:")]
        return Head([self.lines[0], f"{name}: {value}\r\n", *others])

    @property
    def is_last(self) -> bool:
        """Whether its sender wants the connection closed after this message."""
        options = self.options("Connection")
        return "close" in options or ("HTTP/1.0" in self.words and "keep-alive" not in options)


class Body:
    """Follows one body. One whose end cannot be found lasts until the connection closes, and the receiver judges it."""

    def __init__(self, length: float, chunked: bool = False) -> None:
        self._left = length  # bytes of content before the next line of framing
        self._next_line: Literal["size", "end of chunk", "trailer"] | None = "size" if chunked else None

    @classmethod
    def after(cls, head: Head, unstated_length: float) -> "Body":
        if codings := head.options("Transfer-Encoding"):
            return cls(0, chunked=True) if codings[-1] == "chunked" else cls(math.inf)
        if not (lengths := head.options("Content-Length")):
            return cls(unstated_length)
        is_clear = len(set(lengths)) == 1 and re.fullmatch(r"[0-9]{1,19}", lengths[0])
        return cls(int(lengths[0]) if is_clear else math.inf)

    @property
    def is_whole(self) -> bool:
        return not self._left and not self._next_line

    @property
    def lasts_until_close(self) -> bool:
        return self._left == math.inf

    def take(self, buffer: bytearray) -> tuple[bytes, bytes]:
        """Remove this body's bytes from the start of `buffer`. Return them as they came, and without their framing."""
        content, at = bytearray(), 0
        while at < len(buffer) and not self.is_whole:
            if self._left:
                count = int(min(self._left, len(buffer) - at))
                content += buffer[at : at + count]
                self._left -= count
                at += count
            elif end := buffer.find(b"\n", at) + 1:
                self._follow(bytes(buffer[at:end]))
                at = end
            elif len(buffer) - at > _READ_BYTES:
                self._left = math.inf
            else:
                break
        raw = bytes(buffer[:at])
        del buffer[:at]
        return raw, bytes(content)

    def _follow(self, line: bytes) -> None:
        if self._next_line == "trailer":
            self._next_line = None if line in _BLANK else "trailer"
        elif self._next_line == "end of chunk" and line in _BLANK:
            self._next_line = "size"
        elif self._next_line == "size" and (size := _CHUNK_SIZE.fullmatch(line)):
            self._left = int(size[1], 16)
            self._next_line = "end of chunk" if self._left else "trailer"
        else:
            self._left = math.inf


class Connection:
    """The relay's end of a connection with a client or with the server."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._buffer = bytearray()

    async def read_head(self) -> Head:
        """Raises EOFError if the connection closes first."""
        while True:
            self._buffer = self._buffer.lstrip(b"\r\n")
            if self._buffer and not self._buffer[:1].isalpha():
                raise NotHttp("it is not plain HTTP")
            if end := _END_OF_HEAD.search(self._buffer):
                head = Head.of(bytes(self._buffer[: end.end()]))
                del self._buffer[: end.end()]
                return head
            if len(self._buffer) > LONGEST_HEAD:
                raise NotHttp(f"its headers are longer than {LONGEST_HEAD >> 20} MiB")
            if not await self._read_more():
                raise EOFError

    async def read_body(self, body: Body) -> AsyncIterator[tuple[bytes, bytes]]:
        """Yield what `Body.take` gives, as it arrives. Raises EOFError if the body is cut short."""
        while not body.is_whole:
            raw, content = body.take(self._buffer)
            if raw:
                yield raw, content
            elif not await self._read_more():
                if body.lasts_until_close:
                    return
                raise EOFError

    async def has_more(self) -> bool:
        """Wait until the other end either sends something or stops sending."""
        return bool(self._buffer) or await self._read_more()

    async def send(self, data: bytes) -> bool:
        """Return False if the other end has gone."""
        if self._writer.is_closing():
            return False
        self._writer.write(data)
        try:
            await self._writer.drain()
        except OSError:
            return False
        return True

    def stop_sending(self) -> None:
        """Let the other end read to the end. It can still send, unless this is TLS, which has no half-close."""
        try:
            self._writer.write_eof()
        except (OSError, RuntimeError):
            self.abort()

    def close(self) -> None:
        self._writer.close()

    def abort(self) -> None:
        """Close, and drop what has not been sent yet."""
        self._writer.transport.abort()

    async def _read_more(self) -> bool:
        data = await self._reader.read(_READ_BYTES)
        self._buffer += data
        return bool(data)
