"""Decompresses the copy of a body that perfdoctor reads. What is passed on stays as it was sent."""

import sys
import zlib
from typing import Protocol

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ENCODINGS = ("gzip", "x-gzip", "deflate", "zstd")
_GZIP_OR_ZLIB, _BARE_DEFLATE = 32 + zlib.MAX_WBITS, -zlib.MAX_WBITS
_MOST_FRAMES = 1000  # in one piece; each costs a copy of the rest of it


class _Frame(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


class Decompressor:
    """Takes a body piece by piece. With an encoding that it does not know, it gives each piece back as it is."""

    def __init__(self, encoding: str, limit: int) -> None:
        self._encoding, self._room = encoding, limit
        self._frame: _Frame | None = None

    def add(self, data: bytes) -> bytes | None:
        """Return the text in this piece, or None once the body has proved damaged or longer than the limit."""
        if self._encoding not in _ENCODINGS:
            return data
        pieces: list[bytes] = []
        try:
            while data and self._room >= 0 and len(pieces) < _MOST_FRAMES:
                if self._frame is None or self._frame.eof:
                    self._frame = self._new_frame(data[0])
                pieces.append(self._frame.decompress(data, self._room + 1))
                self._room -= len(pieces[-1])
                data = self._frame.unused_data
        except (zlib.error, zstd.ZstdError):
            self._room = -1
        if data:
            self._room = -1
        return b"".join(pieces) if self._room >= 0 else None

    def _new_frame(self, first_byte: int) -> _Frame:
        if self._encoding == "zstd":
            return zstd.ZstdDecompressor()
        # Some senders of "deflate" leave out zlib's header.
        is_bare = self._encoding == "deflate" and first_byte & 0x0F != zlib.DEFLATED
        return zlib.decompressobj(_BARE_DEFLATE if is_bare else _GZIP_OR_ZLIB)
