"""The loads and requests of a whole log, summed as they are read. It is bounded in size."""

from dataclasses import dataclass, field, fields
from typing import Literal

# Why a model left memory: it sat idle, another took its place, a request wanted other settings, or its runner died.
Unload = Literal["expired", "slept", "evicted", "options", "crashed", "unknown"]
# Why a prompt was read although an earlier one was cached. The last three are told from lengths alone.
# "compared" is the relay's, which has seen both prompts.
Reread = Literal["forced", "dropped", "load", "compared", "changed", "repeated", "unrelated"]

# Where time passed without work: between the choice of a slot and its launch, in the slot, or outside the engine.
Stall = Literal["launch", "slot", "host"]
MOST_SPANS = 300
MOST_CONTEXTS = 8


@dataclass
class Tally:
    count: int = 0
    seconds: float = 0.0  # of those that were timed
    tokens: int = 0

    def add(self, seconds: float = 0.0, tokens: int = 0, count: int = 1) -> None:
        self.count += count
        self.seconds += seconds
        self.tokens += tokens


@dataclass
class Span:
    """One load or request. `end` is in seconds from the log's first stamp, and None in a log without stamps."""

    order: int
    end: float | None = None
    load_s: float = 0.0
    queue_s: float = 0.0
    prompt_s: float = 0.0
    reread_s: float = 0.0
    generation_s: float = 0.0
    unsplit_s: float = 0.0
    reread: Reread | None = None
    unexplained_s: float = 0.0

    @property
    def seconds(self) -> float:
        working = self.prompt_s + self.reread_s + self.generation_s + self.unsplit_s
        return self.load_s + self.queue_s + working + self.unexplained_s


@dataclass
class Activity:
    loads: Tally = field(default_factory=Tally)
    unloads: dict[Unload, int] = field(default_factory=dict)
    reloads: dict[Unload, Tally] = field(default_factory=dict)  # the loads of a model that had been loaded before
    contexts: list[int] = field(default_factory=list)  # of one slot, in the loads that a change of options caused

    prompts: Tally = field(default_factory=Tally)  # as the engine timed them, re-reads included
    generations: Tally = field(default_factory=Tally)
    sized: int = 0  # requests whose whole prompt is known, its cached part included
    cached_tokens: int = 0
    longest_prompt: int = 0
    rereads: dict[Reread, Tally] = field(default_factory=dict)

    answers: Tally = field(default_factory=Tally)  # a host's request lines, less the time in a load or a queue
    abandoned: int = 0  # by the client
    refused: int = 0  # for a full queue
    placed: int = 0  # requests for which a wait would have shown
    queued: Tally = field(default_factory=Tally)
    longest_line: int = 0  # the most requests ahead of one
    most_open: int = 0  # requests that a host held at once, whether it served or queued them

    alone: Tally = field(default_factory=Tally)  # generation with no other slot at work
    together: Tally = field(default_factory=Tally)
    intruding: Tally = field(default_factory=Tally)  # prompts read while another slot generated
    most_at_once: int = 0

    cut: Tally = field(default_factory=Tally)  # prompts too long for the context
    cut_to: int = 0
    shifts: int = 0
    drafts: Tally = field(default_factory=Tally)  # requests that drafted, and the tokens drafted
    accepted: int = 0

    spans: list[Span] = field(default_factory=list)  # the latest

    clocked: int = 0  # stretches between two stamps that were held against the work done in them
    stalls: dict[Stall, Tally] = field(default_factory=dict)
    longest_stall_s: float = 0.0
    stall_lines: list[str] = field(default_factory=list)  # before and after the longest
    cache_full: int = 0  # requests that failed because those at work had together filled the cache

    @property
    def requests(self) -> int:
        return max(self.prompts.count, self.generations.count, self.answers.count)

    @property
    def sure_rereads(self) -> dict[Reread, Tally]:
        """Unrelated prompts grow as often as they shrink, so lengths count only when nearly all point one way."""
        unrelated = self.rereads.get("unrelated", Tally()).count
        least = {"changed": max(2, 3 * unrelated), "repeated": max(1, unrelated)}
        return {why: it for why, it in self.rereads.items() if why != "unrelated" and it.count >= least.get(why, 0)}

    def add_span(self, span: Span) -> None:
        self.spans.append(span)
        if len(self.spans) > 2 * MOST_SPANS:
            del self.spans[:-MOST_SPANS]

    def note_contexts(self, *contexts: int | None) -> None:
        self.contexts = sorted({*self.contexts, *filter(None, contexts)})[-MOST_CONTEXTS:]

    def absorb(self, later: "Activity") -> None:
        for name in _TALLIES:
            theirs = getattr(later, name)
            if theirs.count or theirs.seconds:
                getattr(self, name).add(theirs.seconds, theirs.tokens, theirs.count)
        for name in (
            "sized",
            "cached_tokens",
            "abandoned",
            "refused",
            "placed",
            "shifts",
            "accepted",
            "clocked",
            "cache_full",
        ):
            setattr(self, name, getattr(self, name) + getattr(later, name))
        for name in ("longest_prompt", "longest_line", "most_open", "most_at_once", "cut_to"):
            setattr(self, name, max(getattr(self, name), getattr(later, name)))
        for name in ("reloads", "rereads", "stalls"):
            for why, theirs in getattr(later, name).items():
                getattr(self, name).setdefault(why, Tally()).add(theirs.seconds, theirs.tokens, theirs.count)
        for reason, count in later.unloads.items():
            self.unloads[reason] = self.unloads.get(reason, 0) + count
        if later.longest_stall_s > self.longest_stall_s:
            self.longest_stall_s = later.longest_stall_s
            self.stall_lines = later.stall_lines
        self.note_contexts(*later.contexts)
        for span in later.spans:
            self.add_span(span)


_TALLIES = [each.name for each in fields(Activity) if each.default_factory is Tally]
