"""What the relay learnt by comparing each prompt with the one before: why the cache missed, and the cure for that."""

from perfdoctor.causes.cause import Suspicion
from perfdoctor.causes.evidence.slots import with_slots
from perfdoctor.record.activity import Activity
from perfdoctor.record.change import Change
from perfdoctor.record.relayed import ClientTraffic, Miss, why_missed
from perfdoctor.record.wait import spoken
from perfdoctor.state.case import Case
from perfdoctor.state.cores import plural
from perfdoctor.state.traffic import MATTERS, price, share_of, times

_MOST_SLOTS = 4
_ADVICE: dict[Miss, str] = {
    "time": "Have the client leave out the time, give the day alone, or put it in the newest message",
    "id": "Have the client leave out what changes, or put it in the newest message",
    "tool-order": "Have the client sort its tools, and their fields, the same way in every request",
    "tools": "Have the client send the same tools in every request",
    "system": "Have the client keep its system prompt the same, and put what changes in the newest message",
    "reasoning": "Have the client send the reasoning back in every turn, or in none",
    "truncated": "Raise the client's limit on history, or have it drop much at a time and seldom",
    "edited": "Have the client only add to its history, and put what changes at the end",
    "cut": "Raise the context above the longest prompt and its answer",
    "slot": "Give each conversation a slot, or send side jobs such as titles to another server",
    "off": 'Send "cache_prompt": true, or leave the field out',
    "unkept": "Start the server without --no-cache-prompt; a sliding-window model also needs --swa-full",
}


def relayed_misses(case: Case, traffic: ClientTraffic) -> Suspicion | None:
    # A cache that went with its model is a cost of model-reloads.
    misses = sorted(
        ((why, tally) for why, tally in traffic.misses.items() if why != "load"),
        key=lambda pair: (-pair[1].seconds, -pair[1].tokens),
    )
    if not misses:
        return None
    activity, leading = case.facts.activity or Activity(), misses[0][0]
    count, seconds = sum(tally.count for _, tally in misses), sum(tally.seconds for _, tally in misses)
    evidence = [
        f"{_why(traffic, why)}: {plural(tally.count, 'request')} read {tally.tokens:,} tokens again"
        + (f", in {spoken(tally.seconds)}" if tally.seconds else "")
        + _where(traffic, why)
        for why, tally in misses
    ]
    evidence += _of_other_clients(case, leading)
    share = share_of(activity, seconds) if seconds else 0.6 * count / max(count, traffic.count)
    if share < MATTERS:
        cost = price(activity, seconds) if seconds else f"{count} of {traffic.count} requests"
        summary = f"The prompt cache missed {times(count)}, as {_why(traffic, leading)}: {cost}"
        return Suspicion("harmless", summary, evidence, seconds=seconds or None)
    summary = f"The prompt cache missed in {count} of {plural(traffic.count, 'request')}: {_why(traffic, leading)}"
    found = Suspicion("likely", summary, evidence, share, advice=_ADVICE[leading], seconds=seconds or None)
    if not seconds:
        found.status, found.settle = "possible", "streamed requests, which show how long each prompt takes"
    elif count == 1:
        found.status, found.settle = "possible", "more turns, to see whether it happens on each"
    if leading == "unkept" and case.facts.host_app:
        found.advice = "Give --log, which may say why: models with a sliding window often cannot rewind their cache"
    if leading == "slot" and (more := _one_more_slot(case)):
        change, found.behaviour = more
        found.changes = [change]
        found.advice = "Or send side jobs such as titles to another server"
    return found


def _of_other_clients(case: Case, leading: Miss) -> list[str]:
    """Clients share one entry in the terminal, where another reason than the first client's would not show."""
    names: dict[Miss, list[str]] = {}
    for peer in case.peers:
        for why, tally in peer.traffic.misses.items() if peer.traffic else ():
            if why not in (leading, "load") and tally.count > 1:
                names.setdefault(why, []).append(peer.name)
    return [f"for {', '.join(clients)}, {why_missed(why, None)}" for why, clients in names.items()]


def _why(traffic: ClientTraffic, why: Miss) -> str:
    return why_missed(why, next((each.miss_in for each in reversed(traffic.requests) if each.miss == why), None))


def _where(traffic: ClientTraffic, why: Miss) -> str:
    last = next((each for each in reversed(traffic.requests) if each.miss == why and each.miss_in), None)
    return f"; the last differs near token {last.shared_tokens:,} of {last.prompt_tokens:,}" if last else ""


def _one_more_slot(case: Case) -> tuple[Change, str] | None:
    facts = case.facts
    if not facts.n_parallel and not facts.host_app:
        return None
    slots = facts.n_parallel or 1
    wanted = min(_MOST_SLOTS, max(slots + 1, 1 + sum(peer.traffic is not None for peer in case.peers)))
    return with_slots(case, slots, wanted) if wanted > slots else None
