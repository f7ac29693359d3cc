"""How much a stranger's recording may hold: a day's measuring, which is read within 1 GB and 20 s.

A file's size says little of what it costs, since `{},` takes three bytes there and hundreds once it is read. So the
values are counted before they are parsed.
"""

from perfdoctor.record.recording import Recording

TRUST_VARIABLE = "PERFDOCTOR_TRUST"

_HEADER_BYTES = 16 << 20
_HEADER_VALUES = 400_000
_VALUES = 16_000_000
# What each costs in time and memory, as so many numbers.
_OBJECT, _SLICE, _BYTES_A_VALUE = 16, 100, 32
_WIDE_SAMPLE = 1 << 16  # bytes: no machine has so many cores, and summing them takes twice the memory
_RUNS, _EXPERIMENTS = 300, 300


class TooLarge(Exception):
    """What it holds too much of."""


class Room:
    def __init__(self, trusted: bool = False) -> None:
        self._trusted, self._left, self._passes = trusted, _VALUES, 0

    def take_header(self, content: bytes) -> None:
        self._refuse(len(content) > _HEADER_BYTES, f"its logs and settings are over {_HEADER_BYTES >> 20} MB")
        values = content.count(b",") + content.count(b"[") + _OBJECT * content.count(b"{")
        self._refuse(values > _HEADER_VALUES, "its runs hold too many entries")
        self._left -= len(content) // 4

    def take_line(self, line: bytes, is_slice: bool) -> None:
        values = line.count(b",") + 2 * line.count(b"[") + _OBJECT * line.count(b"{") + len(line) // _BYTES_A_VALUE
        if is_slice:
            self._left -= values + _SLICE + 4 * self._passes
        else:
            self._left -= values * (2 if len(line) > _WIDE_SAMPLE else 1) + self._passes
        self._refuse(self._left < 0, "it holds more timings and samples than a day of measuring")

    def take_runs(self, recording: Recording) -> None:
        """Before any line: each run and experiment is a pass over them all."""
        self._passes = len(recording.runs) + len(recording.experiments)
        self._refuse(len(recording.runs) > _RUNS, f"it has over {_RUNS} runs")
        self._refuse(len(recording.experiments) > _EXPERIMENTS, f"it has over {_EXPERIMENTS} experiments")

    def _refuse(self, is_over: bool, why: str) -> None:
        if is_over and not self._trusted:
            raise TooLarge(why)
