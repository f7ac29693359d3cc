"""A relayed request as the event that a log would give."""

from perfdoctor.record.activity import Tally
from perfdoctor.record.events import Request, count_queue, count_request
from perfdoctor.record.relayed import Relayed
from perfdoctor.watch.relayed.clients import Client
from perfdoctor.watch.relayed.replies import Reply
from perfdoctor.watch.relayed.timeline import Split


def count_relayed(client: Client, relayed: Relayed, split: Split, reply: Reply) -> None:
    activity = client.activity
    queue_s = split.queue_s or 0.0
    served = max(0.0, relayed.seconds - split.load_s - queue_s)
    activity.answers.add(served)
    activity.abandoned += relayed.ending == "abandoned"
    activity.placed += split.queue_s is not None and not split.ahead
    if split.ahead:
        count_queue(activity, queue_s, split.ahead)

    request = Request(relayed.number, relayed.at + relayed.seconds, split.load_s, queue_s)
    request.read = relayed.prompt_tokens - (relayed.cached_tokens or 0)
    request.whole = None if relayed.cached_tokens is None else relayed.prompt_tokens
    request.drafted = int(reply.counts.get("draft_n", 0))
    request.accepted = int(reply.counts.get("draft_n_accepted", 0))
    if relayed.miss:
        lost = Tally(1, relayed.reread_s or 0.0, relayed.reread_tokens)
        request.rereads["load" if relayed.miss == "load" else "compared"] = lost
        client.traffic.misses.setdefault(relayed.miss, Tally()).add(lost.seconds, lost.tokens)
    is_split = split.prompt_s is not None and split.generation_s is not None
    if is_split:
        request.prompt_s = split.prompt_s
        request.generation_s = split.generation_s
        request.generated = relayed.gen_tokens
        request.timed_tokens = relayed.gen_tokens - 1 if relayed.gen_tps else 0
        request.at_once = split.at_once
        request.intruded = split.intruded
        activity.most_at_once = max(activity.most_at_once, split.at_once)
    span = count_request(activity, request)
    span.unsplit_s = 0.0 if is_split else served
    activity.add_span(span)
