"""The requests in an engine's slots: which ran together, which waited, and which read their prompt again."""

from collections import deque
from dataclasses import dataclass

from perfdoctor.logs.traffic.clock import Clock
from perfdoctor.logs.traffic.rereads import Prompt, Reading, reread
from perfdoctor.record.activity import Activity, Span, Tally
from perfdoctor.record.events import Request, count_queue, count_request, count_stall
from perfdoctor.record.facts import Timing

_MOST_SLOTS = 512
_AT_ONCE_S = 0.05
_BATCH = 2048


@dataclass(slots=True)
class Stamped:
    at: float
    line: str


@dataclass(slots=True)
class Turn:
    slot: str
    task: str
    similarity: float | None = None
    whole: int | None = None
    held: int | None = None  # tokens in the slot at its release
    forced: bool = False
    timing: Timing | None = None
    at_once: int = 1
    intruded: bool = False  # it began while another was at work
    joined: bool = False  # another began while it was
    queue_s: float = 0.0
    end: float | None = None
    reading: Reading | None = None
    written: tuple[int, float] | None = None  # the tokens of its answer so far, and their rate
    launched: Stamped | None = None
    last_line: str = ""
    stalled_s: float = 0.0  # before its launch
    is_timed_whole: bool = False


class Slots:
    def __init__(self, activity: Activity, clock: Clock) -> None:
        self.activity = activity
        self.current: Turn | None = None  # whose timings come next
        self.similarity: float | None = None  # for the next launch
        self.before_load = 0  # the length of the last prompt that an earlier load of this model read
        self.latest = 0
        self._chosen: Stamped | None = None  # a slot, for the next launch
        self._unclaimed: deque[Span] = deque(maxlen=8)
        self._clock = clock
        self._turns: dict[str, Turn] = {}
        self._busy: dict[str, Turn] = {}
        self._lengths: dict[str, int] = {}
        self._deferred: dict[str, float | None] = {}
        self._released: float | None = None
        self._rested = True
        self._last_task, self._rested_since = 0, True
        self._step = 0.0
        self._steps: deque[tuple[float, float, float]] = deque(maxlen=128)
        self._unproven = Tally()
        self._rests = False  # this log is seen to print a line whenever the slots fall idle

    def turn(self, slot: str, task: str) -> Turn:
        turn = self._turns.get(slot)
        if turn is None or turn.task != task:
            if turn:
                self._settle(turn)
            elif len(self._turns) >= _MOST_SLOTS:
                self.settle_all()
            turn = self._turns[slot] = Turn(slot, task, self.similarity)
            self.similarity = None
            if self._busy:
                turn.intruded, turn.at_once = True, len(self._busy) + 1
                for other in self._busy.values():
                    other.at_once, other.joined = max(other.at_once, turn.at_once), True
            if slot:
                self._busy[slot] = turn
        elif turn.joined:
            self._confirm(turn)
        self.current = turn
        return turn

    def choose(self, similarity: float, line: str) -> None:
        """Note that a slot was chosen for the next launch, and how much of its prompt the new one shares."""
        self.similarity = similarity
        now = self._clock.now()
        self._chosen = None if now is None else Stamped(now, line)

    def begin(self, slot: str, task: str, line: str) -> Turn:
        """Note a launch. Between the choice of its slot and now, the server has done no work for any request."""
        turn = self.turn(slot, task)
        if (now := self._clock.now()) is not None:
            turn.launched = Stamped(now, line)
            if chosen := self._chosen:
                turn.stalled_s = count_stall(self.activity, "launch", now - chosen.at, (chosen.line, line))
        self._chosen = None
        return turn

    def at_work(self, slot: str, task: str) -> None:
        """A line of a task under way. An excerpt can begin after its launch."""
        known = (turn := self._turns.get(slot)) is not None and turn.task == task
        turn = self.turn(slot, task)
        if not known and (turn.intruded or (not self._rested_since and int(task) < self._last_task)):
            turn.at_once, turn.intruded = max(2, turn.at_once), False
            self._confirm(turn)
        self._last_task, self._rested_since = int(task), False

    def read_so_far(self, tokens: int, share: float, seconds: float) -> None:
        if turn := self.current:
            turn.reading = turn.reading or Reading(tokens, share)
            turn.reading.advance(tokens, share, seconds)

    def _confirm(self, turn: Turn) -> None:
        """Only a task that is heard from after another began shows that they overlap: a paste can lack its end."""
        self.activity.most_at_once = max(self.activity.most_at_once, turn.at_once)

    def defer(self, task: str) -> None:
        if task not in self._deferred and len(self._deferred) < _MOST_SLOTS:
            self._deferred[task] = self._clock.now()
            self.activity.longest_line = max(self.activity.longest_line, len(self._deferred))

    def place(self, turn: Turn, slots: int | None) -> None:
        """Work out whether a task that has just been launched waited for its slot."""
        slot, task, activity = turn.slot, turn.task, self.activity
        if task in self._deferred:
            since, now = self._deferred.pop(task), self._clock.now()
            turn.queue_s = max(0.0, now - since) if since is not None and now is not None else self._behind(int(task))
            count_queue(activity, turn.queue_s)
        elif activity.most_at_once > 1 or turn.intruded:
            activity.placed += turn.at_once < (slots or 0) and activity.most_at_once < (slots or 0)
        elif not self._rested and (slots == 1 or slot == "0") and self._step - int(task) > 8:
            self._wait_by_number(turn)
        else:
            activity.placed += 1
        self._step = max(self._step, int(task))
        self._rested = False

    def timed(self, timing: Timing, finished: bool) -> None:
        turn = self.current
        if turn is None or (turn.timing is not None and turn.timing is not timing):
            turn = self.turn("", str(self._clock.turn()))
        turn.timing = timing
        if finished:
            self._busy.pop(turn.slot, None)
            turn.is_timed_whole = timing.prompt_ms is not None

    def release(self, slot: str, task: str, held: int | None, line: str) -> None:
        if slot not in self._turns and (turn := self._turns.pop("", None)):
            turn.slot, turn.task, self._turns[slot] = slot, task, turn
        turn = self._turns.get(slot)
        if turn is None or turn.task != task or turn.joined:
            self.at_work(slot, task)
            turn = self._turns[slot]
        self._busy.pop(slot, None)
        turn.held, turn.end = held, self._clock.now()
        turn.last_line = line
        self._released, self.current = turn.end, turn
        # Until late 2025 the timings came after the release.
        if turn.timing:
            self._settle(turn)

    def rest(self) -> None:
        if not self._rested:
            self._rested = self._rests = True
            self.activity.queued.add(self._unproven.seconds, count=self._unproven.count)
            self._unproven = Tally()
        self._busy.clear()
        self._rested_since = True

    def claim(self, seconds: float) -> Span | None:
        """The finished request that a host's line of this length is about."""
        if self._turns:
            for turn in [turn for turn in self._turns.values() if turn.timing and turn.timing.gen_ms is not None]:
                self._settle(turn)
        span = next((each for each in self._unclaimed if each.seconds <= seconds), None) if self._unclaimed else None
        if span:
            self._unclaimed.remove(span)
        return span

    def settle_all(self) -> None:
        for turn in list(self._turns.values()):
            self._settle(turn)

    def _wait_by_number(self, turn: Turn) -> None:
        """A task takes its number on arrival, from a counter that every step of the engine also advances."""
        now = self._clock.now()
        if now is not None and self._released is not None and now - self._released > _AT_ONCE_S:
            return
        turn.queue_s = self._behind(int(turn.task))
        (self.activity.queued if now is not None or self._rests else self._unproven).add(turn.queue_s)

    def _behind(self, arrival: int) -> float:
        waited = 0.0
        for first, last, seconds in reversed(self._steps):
            if last <= arrival:
                break
            waited += seconds * (last - max(first, arrival)) / (last - first)
        return waited

    def _settle(self, turn: Turn) -> None:
        self._turns.pop(turn.slot, None)
        self._busy.pop(turn.slot, None)
        if self.current is turn:
            self.current = None
        if turn.timing is None and (turn.reading or turn.written):
            self._time_by_progress(turn)
        timing, activity = turn.timing or Timing(), self.activity
        read, generated = timing.prompt_tokens or 0, timing.gen_tokens or 0
        request = _request_of(turn, timing, self._clock.turn())
        whole = turn.whole or timing.request_tokens
        if not whole and turn.held and read and turn.held - generated >= read - 2:
            whole = max(read, turn.held - generated + 1)
        if whole and (read or turn.forced):
            timing.request_tokens = whole
            self._judge(turn, Prompt(whole, min(read or whole, whole), turn.similarity, turn.forced), request)
        elif turn.forced:
            request.rereads["forced"] = Tally(1, request.prompt_s or 0.0, read)
        span = count_request(activity, request)
        if turn.timing is None:
            return
        span.unexplained_s = turn.stalled_s + self._stall_in_slot(turn, span)
        middle = self._step + 1 + read // _BATCH
        last = middle + max(1, generated - (timing.accepted or 0) - 1)
        self._steps += (self._step, middle, span.prompt_s + span.reread_s), (middle, last, span.generation_s)
        self._step = last
        activity.add_span(span)
        self._unclaimed.append(span)

    def _time_by_progress(self, turn: Turn) -> None:
        """A request that its client gave up on, or that the log ends in, has no timings and was waited for too."""
        timing = turn.timing = Timing()
        if reading := turn.reading:
            timing.prompt_tokens, timing.prompt_ms = reading.tokens, 1000 * reading.seconds
            # As if the prompt ended where the reading did, so that what was never read does not count as cached.
            turn.whole, turn.held = reading.reached(turn.whole), None
        if turn.written:
            tokens, rate = turn.written
            timing.gen_tokens, timing.gen_ms = tokens, 1000 * tokens / rate

    def _stall_in_slot(self, turn: Turn, span: Span) -> float:
        """Count the time from launch to release that the timers leave out. In company it may be another's work."""
        if not turn.launched or turn.end is None or turn.at_once > 1 or not turn.is_timed_whole:
            return 0.0
        working = span.prompt_s + span.reread_s + span.generation_s
        lines = (turn.launched.line, turn.last_line)
        return count_stall(self.activity, "slot", turn.end - turn.launched.at - working, lines)

    def _judge(self, turn: Turn, prompt: Prompt, request: Request) -> None:
        own = self._lengths.get(turn.slot)
        prompt.after_load = bool(self.before_load and not self.latest)
        latest = self.latest or self.before_load
        if found := reread(prompt, (own, latest) if own else (latest,) if latest else ()):
            why, tokens = found
            request.rereads[why] = Tally(1, (request.prompt_s or 0.0) * min(1.0, tokens / prompt.read), tokens)
        request.whole = prompt.whole
        request.read = prompt.read
        if len(self._lengths) >= _MOST_SLOTS:
            self._lengths.clear()
        self._lengths[turn.slot] = self.latest = prompt.whole


def _request_of(turn: Turn, timing: Timing, order: int) -> Request:
    request = Request(order, turn.end, queue_s=turn.queue_s, read=timing.prompt_tokens or 0, at_once=turn.at_once)
    request.intruded = turn.intruded and turn.timing is not None
    if timing.prompt_ms is not None:
        request.prompt_s = timing.prompt_ms / 1000
    if timing.gen_ms is not None:
        request.generation_s = timing.gen_ms / 1000
        request.generated = timing.gen_tokens or 0
    if turn.slot and request.generated > 1:
        request.timed_tokens = request.generated
    if timing.drafted:
        request.drafted = timing.drafted
        request.accepted = timing.accepted or 0
    return request
