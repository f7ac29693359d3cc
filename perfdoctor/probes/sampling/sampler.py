"""Sampling by run and phase, on a thread of its own, within 1% of one core."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from perfdoctor.probes.gpu.card import Card
from perfdoctor.probes.gpu.gpus import find_gpus
from perfdoctor.probes.kernel_files import ROOT
from perfdoctor.probes.sampling.allowance import Allowance, has_room
from perfdoctor.probes.sampling.spans import Reading, Spans
from perfdoctor.record.samples import GpuSample, Phase, Sample

LONGEST_SPAN = 0.5
_SHORTEST_CUT = 0.02
_UNTIMED_SPAN = 0.15
# To see the engine still at work, a span ends at this share of the time that its phase took last.
_EARLY_END = 0.75
_STOP_SECONDS = 5.0


@dataclass
class _Mark:
    run: str | None
    phase: Phase
    pids: tuple[int, ...]
    at: float
    allowance: Allowance
    ended: float | None = None


@dataclass
class _Span:
    mark: _Mark
    start: Reading
    until: float


class Sampler:
    """Spans that the budget does not cover are skipped, and their time goes into the next Sample.skipped_seconds."""

    def __init__(self, clock: Callable[[], float], on_sample: Callable[[Sample], None], root: Path = ROOT) -> None:
        self.failure: str | None = None  # why sampling stopped early; the measurement goes on without it
        self.cpu_seconds = 0.0  # what the thread has used
        self._charged = 0.0  # the part of that which fell on timed work
        self._clock = clock
        self._on_sample = on_sample
        self._root = root
        self._spans = Spans(clock, root)
        self._cards: list[Card] = []
        self._allowances: dict[tuple[str | None, Phase], Allowance] = defaultdict(Allowance)
        self._changed = threading.Condition()
        self._began = self._settled = clock()
        self._mark = _Mark(None, "idle", (), self._settled, self._allowances[None, "idle"])
        self._span_open = False
        self._stopping = self._untimed = False
        self._thread = threading.Thread(target=self._work, name="sampler", daemon=True)

    def __enter__(self) -> "Sampler":
        self._cards = find_gpus(self._root).cards
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._end_mark()
            self._stopping = True
            self._changed.notify()
        self._thread.join(_STOP_SECONDS)

    def mark(self, run: str | None, phase: Phase, pids: list[int]) -> None:
        """End the current span and begin the next. This reads nothing, so it may be called while tokens are timed."""
        with self._changed:
            if (run, phase, tuple(pids)) == (self._mark.run, self._mark.phase, self._mark.pids):
                return
            self._end_mark()
            self._mark = _Mark(run, phase, tuple(pids), self._settled, self._allowances[run, phase])
            if self._span_open or self._affords(self._mark):
                self._changed.notify()

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """No rate is taken from the work within, so its GPUs are read often, whatever that costs."""
        self._untimed = True
        try:
            yield
        finally:
            self._untimed = False

    def _is_free(self, mark: _Mark) -> bool:
        return self._untimed and mark.phase == "generation"

    def _affords(self, mark: _Mark) -> bool:
        """When the whole budget is short, generation comes first: the causes rest on it."""
        room = mark.phase == "generation" or has_room(self._charged, self._settled - self._began)
        return self._is_free(mark) or (room and mark.allowance.affords_span)

    def _settle(self) -> None:
        now = self._clock()
        self._mark.allowance.earn(now - self._settled)
        self._settled = now

    def _end_mark(self) -> None:
        self._settle()
        mark = self._mark
        mark.ended = self._settled
        mark.allowance.last_at, mark.allowance.last_seconds = mark.at, self._settled - mark.at

    def _work(self) -> None:
        try:
            span = None
            while span or not self._stopping:
                self._wait(span)
                span = self._step(span)
            self._report_the_rest()
        except Exception as error:
            self.failure = f"Sampling stopped: {error!r}"

    def _wait(self, span: _Span | None) -> None:
        with self._changed:
            self._span_open = span is not None
            if span and span.mark.ended is None:
                self._changed.wait(span.until - self._clock())
            elif not span and not self._stopping and not self._affords(self._mark):
                self._changed.wait(LONGEST_SPAN)
            self._settle()

    def _step(self, span: _Span | None) -> _Span | None:
        """Both readings come before the slower work of making a sample, so that they are close to the mark."""
        end = self._spans.read(span.start.tree) if span else None
        self._charge(span.mark if span else self._mark)
        following = self._open(end)
        if span and end:
            self._close(span, end)
            self._charge(span.mark)
        return following

    def _open(self, latest: Reading | None) -> _Span | None:
        mark = self._mark
        allowance = mark.allowance
        if self._stopping or not self._affords(mark):
            return None
        allowance.free_tries -= 1
        tree = self._spans.tree(mark.pids)
        reusable = latest and latest.at >= mark.at and latest.tree is tree
        start = latest if latest and reusable else self._spans.read(tree)
        self._charge(mark)
        until = start.at + (_UNTIMED_SPAN if self._is_free(mark) else LONGEST_SPAN)
        early = mark.at + _EARLY_END * allowance.last_seconds
        # A GPU is read at an instant, and that must not be just after the work.
        if (allowance.loses_process or (self._cards and allowance.gpu >= 0)) and early > start.at + _SHORTEST_CUT:
            until = min(until, early)
        return _Span(mark, start, until)

    def _close(self, span: _Span, end: Reading) -> None:
        mark, allowance = span.mark, span.mark.allowance
        seconds = end.at - span.start.at
        late = end.at - mark.ended if mark.ended is not None else 0.0
        # On a crowded machine this thread can wake so late that the span is largely another phase's.
        if seconds <= 0 or late > seconds / 3:
            return
        sample = self._spans.between(span.start, end, mark.run, mark.phase)
        if span.start.processes and sample.process_cpu is None:
            allowance.loses_process = True
        else:
            allowance.free_tries = 0
        if self._cards and (allowance.gpu >= 0 or self._is_free(mark)):
            sample.gpus = self._read_gpus(mark)
        with self._changed:
            self._settle()
            sample.skipped_seconds = allowance.report(seconds)
        self._on_sample(sample)

    def _read_gpus(self, mark: _Mark) -> list[GpuSample]:
        self._charge(mark)
        started = time.perf_counter()
        readings = [card.sample() for card in self._cards]
        cost = self._spent(mark)
        if any(card.spawns for card in self._cards) and not self._is_free(mark):
            cost = time.perf_counter() - started
        with self._changed:
            mark.allowance.gpu -= cost
        return readings

    def _charge(self, mark: _Mark) -> None:
        cost = self._spent(mark)
        with self._changed:
            mark.allowance.cpu -= cost

    def _spent(self, mark: _Mark) -> float:
        before, self.cpu_seconds = self.cpu_seconds, time.thread_time()
        cost = 0.0 if self._is_free(mark) else self.cpu_seconds - before
        self._charged += cost
        return cost

    def _report_the_rest(self) -> None:
        """Time after a phase's last sample counts too, so it goes out in a sample without readings."""
        for (run, phase), allowance in list(self._allowances.items()):
            seconds = min(allowance.last_seconds, allowance.unreported_seconds)
            if run is not None and seconds > 0.001:
                at = allowance.last_at + allowance.last_seconds - seconds
                self._on_sample(Sample(at, seconds, run, phase, skipped_seconds=allowance.report(seconds)))
