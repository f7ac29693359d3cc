"""One client's requests, as the relay saw them. Numbers and kinds only: no word of a prompt or an answer."""

import math
from dataclasses import dataclass, field
from typing import Literal

from perfdoctor.record.activity import Tally

Route = Literal[
    "chat", "completions", "responses", "messages", "completion", "infill", "ollama-chat", "ollama-generate"
]
Ending = Literal["answered", "refused", "abandoned", "broken"]
Miss = Literal[
    "time", "id", "tool-order", "tools", "system", "reasoning", "truncated", "edited",
    "cut", "slot", "off", "load", "unkept",
]  # fmt: skip
Place = Literal["system", "tools", "history", "prompt"]

MOST_REQUESTS = 1000  # of all clients together; the sums are of every request

WHY: dict[Miss, str] = {
    "time": "a time or date changes",
    "id": "an id or a number changes",
    "tool-order": "the tools come in another order",
    "tools": "the tools change",
    "system": "the system prompt changes",
    "reasoning": "reasoning is dropped from the history",
    "truncated": "the client truncates the start of its history",
    "edited": "earlier text changes",
    "cut": "the server truncates the prompt to fit its context",
    "slot": "another client or conversation takes the slot",
    "off": "the request turns the cache off",
    "load": "the model is loaded again",
    "unkept": "the prompt begins as before, but the server reads it again",
}
_PLACES: dict[Place, str] = {
    "system": "the system prompt",
    "tools": "the tools",
    "history": "the history",
    "prompt": "the prompt",
}


@dataclass
class Relayed:
    """One request. None is what the server did not tell and the clock could not."""

    number: int  # in the order of arrival, over all clients
    at: float  # on the recording's clock
    seconds: float
    route: Route
    status: int  # 0 when no response came
    ending: Ending
    streamed: bool = False
    load_ms: float | None = None
    queue_ms: float | None = None
    ttft_ms: float | None = None  # from its arrival, so with the load and the queue
    prompt_tokens: int = 0  # the whole prompt
    cached_tokens: int | None = None
    estimated: bool = False  # the server gave no count of cached tokens, so they come from the text and the clock
    gen_tokens: int = 0
    gen_tps: float | None = None
    follows: int | None = None  # the earlier request whose text it repeats most
    shared_tokens: int = 0  # where the two first differ
    steady_tokens: int = 0  # how far they would agree, had the client only added to its history
    miss: Miss | None = None
    miss_in: Place | None = None
    reread_tokens: int = 0
    reread_s: float | None = None

    @property
    def cached_share(self) -> float | None:
        return None if self.cached_tokens is None or not self.prompt_tokens else self.cached_tokens / self.prompt_tokens


@dataclass
class ClientTraffic:
    """The medians and shares are of the requests that are kept."""

    count: int = 0
    failed: int = 0  # refused by the server, or broken off
    misses: dict[Miss, Tally] = field(default_factory=dict)
    requests: list[Relayed] = field(default_factory=list)  # the latest

    @property
    def queue_ms(self) -> float | None:
        """A mean: most requests can go straight in while the others wait for minutes."""
        waits = [each.queue_ms for each in self.requests if each.queue_ms is not None]
        return sum(waits) / len(waits) if waits else None

    @property
    def ttft_p50_ms(self) -> float | None:
        return _percentile([each.ttft_ms for each in self.requests], 0.5)

    @property
    def ttft_p95_ms(self) -> float | None:
        return _percentile([each.ttft_ms for each in self.requests], 0.95)

    @property
    def cached_share(self) -> float | None:
        known = [each for each in self.requests if each.cached_share is not None]
        whole = sum(each.prompt_tokens for each in known)
        return sum(each.cached_tokens or 0 for each in known) / whole if whole else None

    @property
    def gen_tps(self) -> float | None:
        seconds = sum(each.gen_tokens / each.gen_tps for each in self.requests if each.gen_tps)
        return sum(each.gen_tokens for each in self.requests if each.gen_tps) / seconds if seconds else None

    @property
    def estimated(self) -> bool:
        return any(each.estimated for each in self.requests)


def why_missed(miss: Miss, place: Place | None) -> str:
    return WHY[miss] + (f" in {_PLACES[place]}" if place and miss in ("time", "id") else "")


def _percentile(values: list[float | None], share: float) -> float | None:
    known = sorted(value for value in values if value is not None)
    return known[math.ceil(share * len(known)) - 1] if known else None
