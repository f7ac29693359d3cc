"""The one accountant. A log, the relay and perfdoctor's own rounds all give it events, and it sums them."""

from dataclasses import dataclass, field

from perfdoctor.record.activity import Activity, Reread, Span, Stall, Tally, Unload

USUAL_KEEP_ALIVE_S = 300.0  # Ollama's, unless it is told otherwise
_LEAST_STALL_S = 1.0  # less is bookkeeping, or the rounding of a stamp


@dataclass(slots=True)
class Request:
    """One request's time in the engine. None is what its source cannot tell."""

    order: int = 0
    end: float | None = None
    load_s: float = 0.0  # these two only place it on the timeline: count_load and count_queue sum them
    queue_s: float = 0.0
    prompt_s: float | None = None  # re-reads included
    read: int = 0
    whole: int | None = None  # the prompt with its cached part
    rereads: dict[Reread, Tally] = field(default_factory=dict)
    generation_s: float | None = None
    generated: int = 0
    timed_tokens: int = 0  # those that `generation_s` covers; 0 if they give no rate to compare with others
    at_once: int = 1  # slots at work while it generated
    intruded: bool = False  # it read its prompt while another generated
    drafted: int = 0
    accepted: int = 0


@dataclass(slots=True)
class Absence:
    """What is known of the time between a model's last use and its next load."""

    said: Unload | None = None  # the host's own reason
    idle_s: float = 0.0
    keep_alive_s: float = USUAL_KEEP_ALIVE_S
    options_changed: bool = False
    another_came: bool = False

    @property
    def why(self) -> Unload:
        """The first reason that would have forced the load by itself."""
        if self.said in ("expired", "slept", "crashed"):
            return self.said
        if self.idle_s + 1 >= self.keep_alive_s:
            return "expired"
        if self.options_changed:
            return "options"
        return "evicted" if self.another_came else self.said or "unknown"


@dataclass(slots=True)
class Load:
    seconds: float = 0.0
    absence: Absence | None = None  # None for a model's first
    contexts: tuple[int, ...] = ()  # of one slot, now and in the load before


def count_request(activity: Activity, request: Request) -> Span:
    """Add a request to the sums, and return its span for the timeline."""
    span = Span(request.order, request.end, request.load_s, request.queue_s)
    for why, lost in request.rereads.items():
        activity.rereads.setdefault(why, Tally()).add(lost.seconds, lost.tokens)
        span.reread = why
        span.reread_s += lost.seconds
    if request.whole is not None:
        activity.sized += 1
        activity.cached_tokens += request.whole - request.read
        activity.longest_prompt = max(activity.longest_prompt, request.whole)
    if request.prompt_s is not None:
        activity.prompts.add(request.prompt_s, request.read)
        span.prompt_s = request.prompt_s - span.reread_s
    if request.generation_s is not None:
        activity.generations.add(request.generation_s, request.generated)
        span.generation_s = request.generation_s
    if request.timed_tokens:
        (activity.together if request.at_once > 1 else activity.alone).add(span.generation_s, request.timed_tokens)
    if request.intruded:
        activity.intruding.add(request.prompt_s or 0.0, request.read)
    if request.drafted:
        activity.drafts.add(tokens=request.drafted)
        activity.accepted += request.accepted
    return span


def count_queue(activity: Activity, seconds: float, ahead: int = 0) -> None:
    """Add a request that waited for a slot behind so many others."""
    activity.queued.add(seconds)
    activity.longest_line = max(activity.longest_line, ahead)


def count_stall(activity: Activity, where: Stall, seconds: float, lines: tuple[str, str]) -> float:
    """Add the time between two lines that no work accounts for. Return the seconds that were counted."""
    activity.clocked += 1
    if seconds < _LEAST_STALL_S:
        return 0.0
    activity.stalls.setdefault(where, Tally()).add(seconds)
    if seconds > activity.longest_stall_s:
        activity.longest_stall_s = seconds
        activity.stall_lines = list(lines)
    return seconds


def count_cut(activity: Activity, prompt: int = 0, context: int = 0, kept: int = 0, count: int = 1) -> None:
    """Add prompts that did not fit the context. A size that is not known is 0."""
    activity.cut.add(tokens=kept, count=count)
    activity.cut_to = max(activity.cut_to, context)
    activity.longest_prompt = max(activity.longest_prompt, prompt)


def count_load(activity: Activity, load: Load) -> Unload | None:
    """Add a load, and return why the model had left memory. That is None for a first load."""
    activity.loads.add(load.seconds)
    if load.absence is None:
        return None
    why = load.absence.why
    activity.reloads.setdefault(why, Tally()).add(load.seconds)
    if why == "options":
        activity.note_contexts(*load.contexts)
    return why


def count_unload(activity: Activity, why: Unload) -> None:
    activity.unloads[why] = activity.unloads.get(why, 0) + 1
