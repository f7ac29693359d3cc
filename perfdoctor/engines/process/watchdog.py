"""Tells a hang from slow work."""

import os
from dataclasses import dataclass, field

from perfdoctor.engines.process.tree import Work
from perfdoctor.record.errors import UserError

_BUSY_SHARE = 0.03  # of one core; an idle server that is being polled stays below it
_MOVED_BYTES = 64 * 1024
_SPIN_FACTOR = 30  # a deadlock in a spinning barrier burns CPU for ever
PATIENCE = 10  # times the hang limit: nothing shows whether the user's server is loading or working


def hang_seconds() -> float:
    text = os.environ.get("PERFDOCTOR_HANG_SECONDS", "120")
    try:
        if 0 < (seconds := float(text)) < 1e6:
            return seconds
    except ValueError:
        pass
    raise UserError(f"PERFDOCTOR_HANG_SECONDS is {text!r}: give a number of seconds above 0")


def progress_of(work: Work) -> str:
    if work.bytes_written > max(work.bytes_read, 16 << 20):
        return f"downloading, {work.bytes_written / 1e6:,.0f} MB so far"
    return f"loading, {max(work.bytes_read, work.resident) / 1e6:,.0f} MB so far"


@dataclass
class Watchdog:
    """One load or one request. It is given the time, and so can be tested without waiting."""

    limit: float
    advanced: float  # the last token, or bytes read or written
    active: float  # the last sign of any kind
    _bytes: Work = field(default_factory=Work)
    _cpu_seconds: float = 0.0

    def verdict(self, now: float, work: Work, heard: float) -> str | None:
        """Why the engine counts as hung, if it does. `heard` is when its last token came."""
        old = self._bytes
        moved = (work.bytes_read - old.bytes_read, work.bytes_written - old.bytes_written, work.resident - old.resident)
        if max(map(abs, moved)) >= _MOVED_BYTES:
            self._bytes, self.advanced = work, now
        self.advanced = max(self.advanced, heard)
        self._cpu_seconds = min(self._cpu_seconds, work.cpu_seconds)  # a child that ends takes its total along
        burnt = work.cpu_seconds - self._cpu_seconds
        if self.advanced > self.active or burnt >= max(0.05, _BUSY_SHARE * (now - self.active)):
            self._cpu_seconds, self.active = work.cpu_seconds, now
        if now - self.active > self.limit:
            what = f"{self.limit:g} s without a token, CPU work or disk reads"
        elif now - self.advanced > self.limit * _SPIN_FACTOR:
            what = f"{self.limit * _SPIN_FACTOR:g} s of CPU work without a token"
        else:
            return None
        return f"it hung: {what} (PERFDOCTOR_HANG_SECONDS sets the limit)"
