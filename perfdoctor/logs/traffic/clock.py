"""When a line was printed. It is worked out only for the few lines that a rule asks about."""

import re
from datetime import date
from functools import lru_cache

_DAY = 86400
_ELAPSED = re.compile(r"(?<!\S)(\d{1,6})\.(\d\d\.\d{3})\.(\d{3}) ")
_TIME = r"(\d\d:\d\d):(\d\d(?:\.\d{1,6})?)"
_DATED = r"(\d{4}[-/]\d\d[-/]\d\d)(?:T| - | )" + _TIME
# A program's own stamp comes before a collector's, which can be late, or in another zone.
_OWN = re.compile(rf"(?:time=|\[GIN\] ){_DATED}")
_COLLECTED = re.compile(_DATED)
_UNDATED = re.compile(_TIME)
_EPOCH = re.compile(r"timestamp=(\d{10})\b")


class Clock:
    def __init__(self) -> None:
        self.line = ""  # the one being read, with its frame
        self.child = ""  # the router's child that printed it
        self.latest = 0.0
        self.started: float | None = None  # of the process whose own count of time was read last
        self._order = 0
        self._first: float | None = None
        self._day = 0
        self._time_of_day = 0.0
        self._dated = False
        self._processes: dict[str, tuple[float, float]] = {}  # when each began, and its latest count

    def turn(self) -> int:
        self._order += 1
        return self._order

    def now(self) -> float | None:
        """Seconds since the first stamp."""
        line = self.line
        if not line.startswith(("[GIN]", "time=")) and (found := _ELAPSED.search(line, 0, 140)):
            self.latest = self._since_start(60 * int(found[1]) + float(found[2]) + int(found[3]) / 1e6)
        elif (wall := self._wall(line)) is not None:
            self._first = wall - self.latest if self._first is None else self._first
            self.latest, self.started = wall - self._first, None
        else:
            return None
        return self.latest

    def _since_start(self, elapsed: float) -> float:
        began, before = self._processes.get(self.child, (self.latest, 0.0))
        if elapsed < before - 1:
            began = self.latest
        if len(self._processes) > 64:
            self._processes.clear()
        self._processes[self.child] = began, elapsed
        self.started = began
        return began + elapsed

    def _wall(self, line: str) -> float | None:
        if found := _OWN.search(line, 0, 200) or _COLLECTED.search(line, 0, 80):
            if not (day := _day(found[1])):
                return None
            if not self._dated and self._first is not None:
                self._first += (day - self._day) * _DAY
            self._day, self._dated = day, True
            self._time_of_day = _minute(found[2]) + float(found[3])
        elif found := _UNDATED.search(line, 0, 40):
            self._day += _minute(found[1]) < self._time_of_day - _DAY / 2
            self._time_of_day = _minute(found[1]) + float(found[2])
        else:
            # Ollama's old runner counts from the epoch, which is no time of Ollama's own zone.
            found = None if self._dated else _EPOCH.search(line)
            return float(found[1]) if found else None
        return self._day * _DAY + self._time_of_day


@lru_cache(maxsize=8)
def _day(text: str) -> int | None:
    try:
        return date(int(text[:4]), int(text[5:7]), int(text[8:])).toordinal()
    except ValueError:
        return None


@lru_cache(maxsize=1440)
def _minute(text: str) -> int:
    return 3600 * int(text[:2]) + 60 * int(text[3:])
