"""What a host does with its models: which it loads again and why, and which of them each request went to."""

from dataclasses import dataclass, field
from typing import Protocol

from perfdoctor.logs.traffic.clock import Clock
from perfdoctor.logs.traffic.line import Line
from perfdoctor.logs.traffic.slots import Slots
from perfdoctor.record.activity import Activity, Span, Unload
from perfdoctor.record.events import USUAL_KEEP_ALIVE_S, Absence, Load, count_load, count_queue, count_unload
from perfdoctor.record.facts import Facts

_MOST_MODELS = 64
_SAME_START_S = 3.0
_LONGEST_LEAD_S = 10.0


@dataclass(slots=True)
class Stay:
    """One load of one model."""

    facts: Facts
    slots: Slots
    activity: Activity  # that it is counted in, which changes when loads are joined
    span: Span
    told_by: set[str]  # the kinds of line that have announced it
    used: float | None
    embeds: bool | None
    why: Unload | None = None  # if it is a reload
    fresh: bool = True  # it has answered nothing yet
    line: Line = field(default_factory=Line)

    @property
    def options(self) -> tuple[int | None, int | None]:
        """The context of one slot, and the batch."""
        facts = self.facts
        return facts.n_ctx and facts.n_ctx // max(1, facts.n_parallel or 1), facts.n_batch

    def timed(self, seconds: float | None, now: float | None) -> None:
        self.span.end = self.span.end if now is None else now
        if seconds:
            self.activity.loads.seconds += seconds - self.span.load_s
            if self.why:
                self.activity.reloads[self.why].seconds += seconds - self.span.load_s
            self.span.load_s = seconds


class Loading(Protocol):
    facts: Facts
    activity: Activity
    slots: Slots
    stay: Stay | None


class Scheduler:
    def __init__(self) -> None:
        self.clock = Clock()
        self.manages = False  # a host loads the models, so a second load is no second start by the user
        self.keep_alive_s = USUAL_KEEP_ALIVE_S
        self.asked = ""  # the model of the request being served, where a line has named it
        self.spawned = ""  # the port of the server that a router started last
        self.beside = False  # the load under way leaves the other models in memory
        self._stays: dict[str, Stay] = {}
        self._latest: Stay | None = None
        self._last_answer = float("-inf")
        self._unloaded: dict[str, Unload] = {}
        self._lines = {False: Line(), True: Line()}  # for answers and for embeddings, where no load is logged

    def restart(self) -> None:
        self._stays, self._unloaded, self._latest = {}, {}, None

    def count_into(self, heir: Activity, activity: Activity) -> None:
        heir.absorb(activity)
        for stay in self._stays.values():
            if stay.activity is activity:
                stay.activity = heir

    def unloaded(self, load: Loading, why: Unload, model: str = "") -> None:
        self.manages = True
        if model not in self._unloaded and len(self._unloaded) < _MOST_MODELS:
            self._unloaded[model] = why
            count_unload(load.activity, why)

    def loaded(self, load: Loading, seconds: float | None, told_by: str, model: str = "") -> None:
        now, stay = self.clock.now() if told_by != "placement" else None, load.stay
        if stay and (told_by not in stay.told_by or _announced(stay, seconds, now)):
            # The engine, then its host, and then each request that was waiting all announce one load.
            stay.timed(None if told_by in stay.told_by else seconds, now)
            stay.told_by.add(told_by)
            return
        facts, activity = load.facts, load.activity
        model = facts.model_path or model or facts.model_name or ""
        embeds = True if "bert" in (facts.architecture or "") else None
        stay = load.stay = Stay(facts, load.slots, activity, Span(self.clock.turn()), {told_by}, now, embeds)
        before = self._stays.pop(model, None)
        # A load that names no model, as at the start of an excerpt, may be of this one unless both stay in memory.
        before = None if self.beside and not model else before
        if model and not before and not self.beside:
            before = self._stays.pop("", None)
        said = self._unloaded.pop(model, None) or self._unloaded.pop("", None)
        event = Load()
        # An eviction is of some other model, so it does not show that this one was ever loaded.
        if self.manages and (before or said not in (None, "evicted")):
            event = self._reload(stay, before, said, None if now is None else now - (seconds or 0))
            load.slots.before_load = before.slots.latest if before and before.slots is not load.slots else 0
        stay.why = count_load(activity, event)
        activity.add_span(stay.span)
        stay.timed(seconds, now)
        if len(self._stays) >= _MOST_MODELS:
            del self._stays[next(iter(self._stays))]
        self._stays[model] = self._latest = stay
        self.beside = False

    def answered(self, load: Loading, seconds: float, embeds: bool, slots: int | None) -> None:
        """A host's line for a finished request, whose time includes any load and queue."""
        now, stay = self.clock.now(), self._latest
        if self.asked or (stay and stay.embeds is (not embeds)):
            stay = self._serving(embeds) or stay
        owner = stay or load
        activity, span = owner.activity, owner.slots.claim(seconds)
        working = span.seconds if span else 0.0
        stalled = span.unexplained_s if span else 0.0
        if span is None:
            activity.add_span(span := Span(self.clock.turn()))
        rest = seconds - working
        if stay:
            if stay.fresh and now is not None and now - seconds >= self._last_answer - 1:
                _add_lead(stay, now - seconds, rest)
            rest -= _in_load(stay, seconds, now, working)
            stay.used, stay.fresh = now, False
            if stay.embeds is None:
                stay.embeds = embeds
        if now is not None:
            self._last_answer = now
            span.end, line = now, stay.line if stay else self._lines[embeds]
            free = line.join(now - seconds, now, (stay and stay.facts.n_parallel) or slots)
            activity.placed += free is not None
            if line.ahead:
                activity.most_open = max(activity.most_open, line.ahead + 1)
                if free is not None and (waited := rest - max(0.0, now - free - working)) > 0.001:
                    span.queue_s, rest = waited, rest - waited
                    count_queue(activity, waited, line.ahead)
        span.unsplit_s = rest
        activity.answers.add(rest + working - stalled)

    def _serving(self, embeds: bool) -> Stay | None:
        asked, self.asked = self._stays.get(self.asked) if self.asked else None, ""
        return asked or next((stay for stay in reversed(self._stays.values()) if stay.embeds in (None, embeds)), None)

    def _reload(self, stay: Stay, before: Stay | None, said: Unload | None, began: float | None) -> Load:
        absence = Absence(said, keep_alive_s=self.keep_alive_s)
        if before is None:
            return Load(absence=absence)
        if began is not None and before.used is not None:
            absence.idle_s = max(0.0, began - before.used)
        absence.options_changed = any(a and b and a != b for a, b in zip(stay.options, before.options, strict=True))
        absence.another_came = before is not self._latest and not self.beside
        return Load(absence=absence, contexts=tuple(filter(None, (stay.options[0], before.options[0]))))


def _announced(stay: Stay, seconds: float | None, now: float | None) -> bool:
    span = stay.span
    if now is not None and span.end is not None:
        return abs(now - span.end) <= min(_SAME_START_S, max(0.3, (seconds or 0) / 2))
    return stay.fresh and not stay.activity.requests and abs((seconds or 0) - span.load_s) < 1


def _add_lead(stay: Stay, arrived: float, most: float) -> None:
    """A host times its runner's start, but a request also waits for the unloading and planning before it."""
    span = stay.span
    if span.end is not None and span.load_s:
        # The request's stamp is cut to the second, so it came half a second later on average.
        waited = min(span.end - arrived - 0.5, most)
        if span.load_s < waited <= span.load_s + _LONGEST_LEAD_S:
            stay.timed(waited, None)


def _in_load(stay: Stay, seconds: float, now: float | None, working: float) -> float:
    """How much of a request was a wait for the load. That also times a load which no line has."""
    span, most = stay.span, seconds - working
    if now is not None and span.end is not None:
        loading = span.end - (now - seconds)
        # The request's own stamp is cut to the second.
        if loading <= (0 if stay.fresh else 1):
            return 0.0
    else:
        loading = (span.load_s or (working and most)) if stay.fresh else 0.0
    if stay.fresh and not span.load_s:
        stay.timed(min(loading, most), None)
    return min(loading, most, span.load_s)
