"""Sums a client's requests into the same activity that a log gives, which the causes read."""

from perfdoctor.record.activity import Reread, Span, Tally
from perfdoctor.record.relayed import Relayed
from perfdoctor.watch.relayed.clients import Client
from perfdoctor.watch.relayed.replies import Reply
from perfdoctor.watch.relayed.timeline import Split


def count_cut(client: Client, tokens: int, context: int | None) -> None:
    activity = client.activity
    activity.cut.add()
    activity.longest_prompt, activity.cut_to = max(activity.longest_prompt, tokens), context or activity.cut_to


def count_request(client: Client, request: Relayed, split: Split, reply: Reply) -> None:
    activity, queue_s, reread_s = client.activity, split.queue_s or 0.0, request.reread_s or 0.0
    span = Span(request.number, request.at + request.seconds, split.load_s, queue_s)
    served = max(0.0, request.seconds - split.load_s - queue_s)
    activity.answers.add(served)
    activity.abandoned += request.ending == "abandoned"
    activity.placed += split.queue_s is not None and not split.ahead
    activity.queued.add(queue_s, count=int(split.ahead > 0))
    activity.longest_line = max(activity.longest_line, split.ahead)
    if request.cached_tokens is not None:
        activity.sized += 1
        activity.cached_tokens += request.cached_tokens
        activity.longest_prompt = max(activity.longest_prompt, request.prompt_tokens)
    if request.miss:
        kind: Reread = "load" if request.miss == "load" else "compared"
        span.reread, span.reread_s = kind, reread_s
        activity.rereads.setdefault(kind, Tally()).add(reread_s, request.reread_tokens)
        client.traffic.misses.setdefault(request.miss, Tally()).add(reread_s, request.reread_tokens)
    if split.prompt_s is None or split.generation_s is None:
        span.unsplit_s = served
    else:
        read = request.prompt_tokens - (request.cached_tokens or 0)
        span.prompt_s, span.generation_s = split.prompt_s - reread_s, split.generation_s
        activity.prompts.add(split.prompt_s, read)
        activity.generations.add(split.generation_s, request.gen_tokens)
        activity.most_at_once = max(activity.most_at_once, split.at_once)
        if request.gen_tps:
            (activity.together if split.at_once > 1 else activity.alone).add(split.generation_s, request.gen_tokens - 1)
        if split.intruded:
            activity.intruding.add(split.prompt_s, read)
    if drafted := int(reply.counts.get("draft_n", 0)):
        activity.drafts.add(tokens=drafted)
        activity.accepted += int(reply.counts.get("draft_n_accepted", 0))
    activity.add_span(span)
