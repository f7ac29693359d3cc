from itertools import pairwise

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.misses import relayed_misses
from perfdoctor.causes.evidence.slots import with_slots
from perfdoctor.record.activity import Activity
from perfdoctor.record.change import Change
from perfdoctor.record.facts import Timing
from perfdoctor.state.case import Case
from perfdoctor.state.traffic import MATTERS, activity_of, price, share_of, times

_LONG_PROMPT = 256
_FAIR_SAMPLE = 4  # requests
_TURN_ON = 'send "cache_prompt": true in each request, and start the server without --no-cache-prompt'
_KEEP_START = (
    "keep the time, ids and other changing text out of the start of the prompt, so that its prefix stays the same"
)


def detect(case: Case) -> Suspicion | None:
    if case.run.traffic:
        return relayed_misses(case, case.run.traffic)
    if case.run.asked:
        found = _counted(case, case.run.asked)
        return _to_try(case, case.run.asked, found) if found and found.status != "harmless" else found
    # perfdoctor's own prompts differ from their first token, so that none is served from the cache.
    if (case.measured or case.run.slices) and not case.watched:
        return None
    if case.app.is_benchmark:
        return None
    facts, activity = case.facts, activity_of(case)
    if activity and (found := _counted(case, activity)):
        return found
    if activity and (activity.sized >= _FAIR_SAMPLE or activity.rereads.keys() & {"forced", "load"}):
        return None
    timings = [timing for timing in facts.timings if timing.prompt_tokens]
    missed = [now for before, now in pairwise(timings) if _is_next_turn_read_whole(before, now)]
    often = 2 * len(missed) >= len(timings) - 1
    counted = [timing for timing in missed if timing.request_tokens]
    # Reading a few lines again costs nothing, and is what every new chat does.
    short = bool(timings) and all((each.request_tokens or each.prompt_tokens or 0) < _LONG_PROMPT for each in timings)
    evidence = [] if short else _poor_matches(case)[:2]
    evidence += [] if timings else _growing_prompts(case)
    off = facts.cache_prompt is False
    if often and (counted or len(missed) >= 2):
        sizes = ", ".join(str(timing.prompt_tokens) for timing in missed[:6])
        evidence.append(f"{len(missed)} of {len(timings) - 1} later requests read the whole prompt: {sizes} tokens")
    elif not evidence and not off:
        return None
    reading, generating = sum(each.prompt_ms or 0 for each in missed), sum(each.gen_ms or 0 for each in missed)
    sure = often and len(counted) >= (1 if off else 2)
    return Suspicion(
        "likely" if sure else "possible",
        "the prompt cache is off" if off else "little of each prompt is served from the cache",
        [*evidence, *(case.show("cache_prompt") if off else [])],
        stake=reading / (reading + generating) if reading and generating else 0.3,
        changes=[Change({"cache_prompt": True})] if off else [],
        advice=None if off else _KEEP_START,
        setting="cache_prompt" if off else None,
        settle=None if sure else "compare two requests of one conversation: unrelated requests always miss",
    )


def _counted(case: Case, activity: Activity) -> Suspicion | None:
    lost = {why: tally for why, tally in activity.sure_rereads.items() if why in ("dropped", "repeated", "changed")}
    if not lost:
        return None
    count, tokens = sum(each.count for each in lost.values()), sum(each.tokens for each in lost.values())
    seconds = sum(each.seconds for each in lost.values())
    evidence = [
        f"{count} of {activity.sized} prompts repeated or continued an earlier one, and {tokens} tokens were read again"
    ]
    share = share_of(activity, seconds) if seconds else 0.6 * count / activity.sized
    if share < MATTERS:
        cost = price(activity, seconds) if seconds else f"{count} of {activity.sized} requests"
        return Suspicion(
            "harmless", f"The prompt cache missed {times(count)}: {cost}", evidence, seconds=seconds or None
        )
    # The server saw the same text and read it all the same, or the very same length came twice.
    unused = case.facts.cache_prompt is False or (not case.facts.host_app and lost.keys() & {"dropped", "repeated"})
    sure = count > 1 or "dropped" in lost or case.facts.cache_prompt is False
    return Suspicion(
        "likely" if sure else "possible",
        "the prompt cache is not used" if unused else "the start of the prompt changes, so each turn is read again",
        evidence + (case.show("cache_prompt")[:1] or _poor_matches(case)[:1]),
        share,
        advice=_TURN_ON if unused else _KEEP_START,
        seconds=seconds or None,
    )


def _to_try(case: Case, activity: Activity, found: Suspicion) -> Suspicion:
    clients, slots = len(case.run.clients), case.facts.n_parallel or activity.most_at_once or 1
    found.advice = None
    if case.facts.cache_prompt is False:
        found.changes, found.setting = [Change({"cache_prompt": True})], "cache_prompt"
    elif max(activity.sure_rereads, key=lambda why: activity.rereads[why].seconds) == "changed":
        found.summary = "the start of the prompt changes, so each turn is read again"
        found.changes, found.advice = [Change(steady_client=True)], _KEEP_START
        found.behaviour = "The client must keep the start of its prompt the same"
    elif clients > slots:
        change, found.behaviour = with_slots(case, slots, clients)
        found.summary, found.changes = "conversations take each other's slot, so each turn is read again", [change]
    else:
        found.changes = [Change({"cache_prompt": True})]
    return found


def _is_next_turn_read_whole(before: Timing, now: Timing) -> bool:
    read = now.prompt_tokens or 0
    whole, earlier = now.request_tokens or read, before.request_tokens or before.prompt_tokens or 0
    if now.request_tokens is None and whole <= earlier:
        return False  # a prompt of the same length may be one test, run again in another process
    # A conversation grows by a turn at a time; a prompt of quite another length is another conversation.
    return read >= max(_LONG_PROMPT, 0.9 * whole) and 0.95 * earlier <= whole <= 2 * earlier + _LONG_PROMPT


def _growing_prompts(case: Case) -> list[str]:
    """Return koboldcpp's lines for a long prompt and a somewhat longer one after it. It counts only what it reads."""
    for (before, first), (now, second) in pairwise(case.log.prompts_begun):
        if 4 * _LONG_PROMPT <= before < now <= 2 * before:
            return [first, second]
    return []


def _poor_matches(case: Case) -> list[str]:
    """Lines that say a cached prompt was chosen, and that much of it had to be thrown away."""
    poor = [line for share, line in case.log.share_kept if share < 0.75]
    poor += [] if case.log.reprocessed else [line for tokens, line in case.log.cache_dropped if tokens >= 1000][:1]
    return poor + [line for (cached, read), line in case.log.cached_and_read if cached < 32 and read > 4 * _LONG_PROMPT]


CAUSE = Cause(
    id="prompt-cache-miss",
    title="The prompt cache misses",
    explanation="The engine keeps the last prompt and reads only what follows the part in common. A timestamp or an "
    "id near the start leaves nothing in common, so the wait for the first token grows with the conversation.",
    signs="Requests of growing length whose `prompt eval time` covers all their tokens; a low `sim_best` with a low "
    "`f_keep`; `cache_prompt` off.",
    look_alikes="A first request always misses, as do unrelated ones. "
    "`prefix-match hit` and `kv cache rm [14005, end)` are hits.",
    remedy="Keep changing text at the end of the prompt, and send `cache_prompt: true` to older servers.",
    detect=detect,
    follows_from=("prompt-exceeds-context", "swa-reprocess"),
    slows="prompt",
)
