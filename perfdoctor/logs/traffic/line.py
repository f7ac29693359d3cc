"""The queue at a host that logs only when each request ended and how long it took."""

from collections import deque

_STAMP_S = 1.0  # such lines are stamped to the second


class Line:
    def __init__(self) -> None:
        self.ahead = 0  # of the latest request: those that were open when it came
        self._served: deque[tuple[float, float]] = deque(maxlen=64)
        self._overtaken = False

    def join(self, start: float, end: float, slots: int | None) -> float | None:
        """When a slot was free for it. None if that depends on an unknown count of slots."""
        ahead = []
        for began, ended in reversed(self._served):
            if ended <= start + _STAMP_S:
                break
            if began <= start + _STAMP_S:
                ahead.append(ended)
            else:
                self._overtaken = True
        self._served.append((start, end))
        self.ahead = len(ahead)
        # One slot is the default, unless a later request is seen to pass an earlier one.
        if slots is None and self._overtaken:
            return None
        slots = max(1, slots or 1)
        return min(end, sorted(ahead)[-slots]) if len(ahead) >= slots else start
