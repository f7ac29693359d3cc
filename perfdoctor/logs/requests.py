"""Any number of requests, summed into rates and a bounded sample."""

import math
from collections import deque
from typing import Literal

from perfdoctor.logs.traffic.slots import Slots
from perfdoctor.record.facts import Facts, Timing

Part = Literal["prompt", "gen"]

_FIRST, _LAST = 40, 160
_MAX_WAITING = 256
_USUAL_TEST = {"prompt": 512, "gen": 128}  # tokens


class Requests:
    def __init__(self, slots: Slots) -> None:
        self.slots = slots
        self.count = 0
        self.task = ""  # the server task whose timings come next
        self.sizes: dict[str, int] = {}  # the whole prompt of each task that is not yet timed
        self.closed = False  # what follows repeats the requests, model by model
        self.are_tests = False  # of llama-bench, whose rates at different lengths are different figures
        self.total_line = ""  # a host's line with the whole time of the request being read
        self.unclaimed_s = 0.0  # what its parts have left of that
        self._current: Timing | None = None
        self._first: list[Timing] = []
        self._last: deque[Timing] = deque(maxlen=_LAST)
        self._longest: Timing | None = None
        self._sums: dict[Part, list[float]] = {}  # tokens, seconds
        self._quotes: dict[Part, tuple[int, str]] = {}

    def timing(self, *unset: str) -> Timing:
        """The request being read, or the next one if that already has any of these fields."""
        current = self._current
        if current is not None:
            for name in unset:
                if getattr(current, name) is not None:
                    break
            else:
                return current
        current = self._current = Timing()
        self.count += 1
        (self._first if self.count <= _FIRST else self._last).append(current)
        return current

    def expect(self, task: str, tokens: int) -> None:
        if len(self.sizes) > _MAX_WAITING:
            self.sizes.clear()
        self.sizes[task] = tokens

    def add(self, part: Part, tokens: int, ms: float, line: str, rate: float | None = None) -> Timing:
        if part == "prompt":
            timing = self.timing("prompt_ms", "gen_ms", "total_ms")
            timing.prompt_tokens, timing.prompt_ms = tokens, ms
            timing.request_tokens = self.sizes.pop(self.task, None)
        else:
            timing = self.timing("gen_ms", "total_ms")
            timing.gen_tokens, timing.gen_ms = tokens, ms
            if self._longest is None or tokens > (self._longest.gen_tokens or 0):
                self._longest = timing
        self.slots.timed(timing, part == "gen")
        # The first token comes with the prompt, so an answer of one token has a time and no rate.
        if tokens > (part == "gen") and ms and (not self.are_tests or self._is_the_main_test(part, tokens)):
            sums = self._sums.setdefault(part, [0.0, 0.0])
            sums[0] += tokens
            # Engines differ in whether the first token counts, so their own rate is preferred.
            sums[1] += tokens / rate if rate else ms / 1000
            if tokens > self._quotes.get(part, (0, ""))[0]:
                self._quotes[part] = (tokens, line)
        return timing

    def _is_the_main_test(self, part: Part, tokens: int) -> bool:
        """Return whether this length gives the run's rate, as the nearest so far to llama-bench's default."""
        main = self._quotes.get(part, (tokens, ""))[0]
        if abs(math.log(tokens / _USUAL_TEST[part])) >= abs(math.log(main / _USUAL_TEST[part])):
            return tokens == main
        del self._sums[part], self._quotes[part]
        return True

    def rate(self, part: Part) -> float | None:
        tokens, seconds = self._sums.get(part, (0.0, 0.0))
        return round(tokens / seconds, 3) if seconds else None

    def are_a_copy_of(self, other: "Requests") -> bool:
        return bool(self._sums) and (self.count, self._sums) == (other.count, other._sums)

    def absorb(self, later: "Requests") -> None:
        for timing in (*later._first, *later._last):
            (self._first if len(self._first) < _FIRST else self._last).append(timing)
        self.count += later.count
        for part, (tokens, seconds) in later._sums.items():
            mine = self._sums.get(part, [0.0, 0.0])
            self._sums[part] = [mine[0] + tokens, mine[1] + seconds]
            self._quotes[part] = max(self._quotes.get(part, (0, "")), later._quotes[part])
        if later._longest and (later._longest.gen_tokens or 0) > ((self._longest and self._longest.gen_tokens) or 0):
            self._longest = later._longest

    def write(self, facts: Facts) -> None:
        sample = [*self._first, *self._last]
        if self._longest and not any(timing is self._longest for timing in sample):
            sample.insert(_FIRST, self._longest)
        facts.timings, facts.requests = sample, self.count
        for part, (_, line) in self._quotes.items():
            setattr(facts, f"{part}_tps", self.rate(part))
            facts.origin[f"{part}_tps"], facts.quotes[f"{part}_tps"] = "log", [line]
