"""Time for which perfdoctor did not run at all: Ctrl-Z, or a laptop that slept."""

import threading
import time

_BEAT = 0.1
_LATE = 0.4


class Pauses:
    """A thread beats steadily. A beat that comes late, and not because our own work held it up, marks a pause."""

    def __init__(self) -> None:
        self._count = 0
        self._seconds = 0.0
        self._last = _clocks()
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._stopped.set()

    def __enter__(self) -> "Pauses":
        self._last = _clocks()
        self._stopped.clear()
        threading.Thread(target=self._work, name="pauses", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def so_far(self) -> tuple[int, float]:
        """How many there were, and how much of time.monotonic() they took. On most systems that stops in sleep."""
        with self._lock:
            now = _clocks()
            steady, wall, cpu = (after - before for before, after in zip(self._last, now, strict=True))
            self._last = now
            if max(steady, wall) - cpu > _BEAT + _LATE and not self._stopped.is_set():
                self._count += 1
                self._seconds += max(0.0, steady - cpu - _BEAT)
            return self._count, self._seconds

    def _work(self) -> None:
        while not self._stopped.wait(_BEAT):
            self.so_far()


def _clocks() -> tuple[float, float, float]:
    return time.monotonic(), time.time(), time.process_time()
