"""The bytes of a log, a config or a profile, as text."""

import codecs
import json
from collections.abc import Iterator
from itertools import chain


def decoded(blocks: Iterator[bytes]) -> Iterator[str]:
    """Yield the text of UTF-8, UTF-16 or UTF-32. Bytes that stand for no character become U+FFFD."""
    first = next(blocks, b"")
    return codecs.iterdecode(chain([first], blocks), json.detect_encoding(first), "replace")
