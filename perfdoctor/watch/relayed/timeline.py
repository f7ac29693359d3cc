"""One request's time in parts, from the server's own timers and from what the other requests did meanwhile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from perfdoctor.watch.relayed.replies import Reply

_SLACK_S = 0.02  # the last token of one answer and the first of the next can arrive in either order
_LEAST_LOAD_S = 0.5  # Ollama's load_duration is 0.1 s or more with the model already loaded


@dataclass(eq=False)
class Stay:
    """A request at the server."""

    model: str
    arrived: float
    streamed: bool
    began: float | None = None  # its first token
    until: float = math.inf  # its last
    loaded: float | None = None  # when the load that it waited for was over
    awaits_load: bool = False  # a router said, as it arrived, that its model was not ready
    seen_ready: float | None = None  # when the router first said otherwise


@dataclass
class Split:
    load_s: float = 0.0
    queue_s: float | None = None
    prompt_s: float | None = None
    generation_s: float | None = None
    ahead: int = 0  # requests that it queued behind
    at_once: int = 1  # slots at work while it generated
    intruded: bool = False  # it read its prompt while another generated


class Timeline:
    def __init__(self, slots: int | None) -> None:
        self.slots = slots
        self._seen_at_once = 1
        self._least_load_s = math.inf

    def split(self, stay: Stay, reply: Reply, ended: float, others: Sequence[Stay]) -> Split:
        """Also completes `stay`."""
        stay.until = reply.last if reply.streamed and reply.last is not None else ended
        starts = [reply.first if reply.streamed else None]
        # A whole answer, and a tool call that the server held back, began before anything of them arrived.
        if reply.generation_s is not None and reply.chunks <= 2:
            starts.append(max(stay.arrived, stay.until - reply.generation_s))
        stay.began = min((at for at in starts if at is not None), default=None)
        split = Split(_routers_load(stay, reply, others) if stay.awaits_load else self._load(reply))
        stay.loaded = stay.arrived + split.load_s if split.load_s else None
        began, ready = stay.until if stay.began is None else stay.began, stay.arrived + split.load_s
        beside = [it for it in others if it.model == stay.model and it.until > stay.arrived and it.arrived < stay.until]
        earlier = [it for it in beside if it.began is not None and it.began < began]
        if stay.began is not None:
            generating = sum(it.until > began + _SLACK_S for it in earlier)
            self._seen_at_once = max(self._seen_at_once, 1 + generating)
            split.intruded = generating > 0
        slots = max(self.slots or 1, self._seen_at_once)

        # Of a request that is not streamed, nothing shows when it began, so the server is taken to keep the order.
        unseen = [it for it in beside if it.began is None and not it.streamed and it.arrived < stay.arrived]
        ends = sorted(it.until for it in earlier + [it for it in unseen if slots > 1 or it.until <= began])
        waited = max(0.0, began - ready - (reply.prompt_s or 0.0))
        if len(ends) < slots:
            split.queue_s = 0.0
        elif self.slots or stay.began is not None:
            split.queue_s = queue_s = max(0.0, min(waited, ends[-slots] - ready))
            split.ahead = len(ends) if queue_s > _SLACK_S else 0
        if stay.began is None:
            return split
        split.prompt_s = max(0.0, began - ready - (split.queue_s or 0.0))
        split.generation_s = stay.until - began
        middle = (began + stay.until) / 2
        working = sum(it.arrived < middle < it.until for it in beside)
        split.at_once = min(slots, 1 + working)
        return split

    def _load(self, reply: Reply) -> float:
        if (seconds := reply.load_s) is None:
            return 0.0
        usual = self._least_load_s if self._least_load_s < 2 * _LEAST_LOAD_S else 0.0
        self._least_load_s = min(self._least_load_s, seconds)
        return seconds if seconds >= _LEAST_LOAD_S + usual else 0.0


def _routers_load(stay: Stay, reply: Reply, others: Sequence[Stay]) -> float:
    """A router does not time its loads. Return the seconds until the first sign that the model was ready."""
    began = stay.until if stay.began is None else stay.began
    signs = [began - (reply.prompt_s or 0.0), stay.seen_ready]
    for other in others:
        if other.model == stay.model and other.awaits_load:
            signs += [at for at in (other.loaded, other.began) if at is not None and at > stay.arrived]
    return max(0.0, min(at for at in signs if at is not None) - stay.arrived)
