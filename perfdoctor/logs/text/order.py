"""A journal that was printed newest first, as by `journalctl -r`, put back in the order of its events."""

import re
import zlib
from collections.abc import Iterator
from itertools import chain, pairwise

_JOURNAL_LINE = re.compile(
    r"^(?:\S{2,8} {1,2}\d\d? |\d{4}-\d\d-\d\dT)(\d\d:\d\d:\d\d)\S{0,16} \S{1,64} \S{1,80}: ", re.M
)
_OWN_STAMP = re.compile(r": time=(\d{4}-\S{10,30}) ")
_SAMPLE = 1 << 16


def oldest_first(blocks: Iterator[str]) -> Iterator[str]:
    first = next(blocks, "")
    if not _runs_backwards(first[:_SAMPLE]):
        yield from chain([first], blocks)
        return
    # Packed, a log takes about a tenth of its size.
    held = [zlib.compress(block.encode(), 1) for block in chain([first], blocks)]
    while held:
        lines = zlib.decompress(held.pop()).decode().removesuffix("\n").split("\n")
        yield "".join(f"{line}\n" for line in reversed(lines))


def _runs_backwards(text: str) -> bool:
    times = _JOURNAL_LINE.findall(text)
    if len(times) < 0.9 * text.count("\n"):
        return False
    steps = [pair for stamps in (times, _OWN_STAMP.findall(text)) for pair in pairwise(stamps)]
    back = sum(later < earlier for earlier, later in steps)
    forward = sum(later > earlier for earlier, later in steps)
    return back >= 2 and back > 4 * forward
