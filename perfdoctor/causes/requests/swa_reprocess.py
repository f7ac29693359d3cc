from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.traffic import MATTERS, activity_of, price, share_of, times

_LONG_PROMPT = 500


def detect(case: Case) -> Suspicion | None:
    lines = case.log.reprocessed[:1]
    # Slices begin with new text on purpose. Only at a depth is there a prefix that should have been kept.
    kept = "forced" in case.run.asked.rereads if case.run.asked else case.profile and case.profile.depth
    if not lines or (case.measured and not case.watched and not kept):
        return None
    count, activity = case.times(case.log.reprocessed), activity_of(case)
    forced = activity.rereads.get("forced") if activity else None
    evidence = [*lines, *case.log.checkpoint_erased[:1]]
    summary = f"{times(count)} the cache could not be rewound, and the whole prompt was read again"
    if activity and forced and activity.prompts.count >= max(2, forced.count):
        share = share_of(activity, forced.seconds)
        if share < MATTERS or forced.tokens < _LONG_PROMPT:
            cached = f", beside {activity.cached_tokens} tokens served from the cache" if activity.cached_tokens else ""
            summary += f": {price(activity, forced.seconds)}{cached}"
            return Suspicion("harmless", summary, evidence, seconds=forced.seconds)
        return _with_fix(case, Suspicion("likely", summary, evidence, share, seconds=forced.seconds))
    timings = case.facts.timings
    longest = max((timing.prompt_tokens or timing.request_tokens or 0 for timing in timings), default=0)
    longest = max(longest, activity.longest_prompt if activity else 0)
    short = 0 < longest < _LONG_PROMPT
    reading, generating = sum(each.prompt_ms or 0 for each in timings), sum(each.gen_ms or 0 for each in timings)
    found = Suspicion(
        "possible" if short or (count == 1 and not longest) else "likely",
        summary + (f"; it was at most {longest} tokens long" if short else ""),
        evidence,
        stake=0.05 if short else reading / (reading + generating) if reading and generating else 0.5,
        settle="a log of several turns of a long chat would show what it costs" if short or count == 1 else None,
        seconds=(forced.seconds or None) if forced else None,
    )
    return _with_fix(case, found)


def _with_fix(case: Case, found: Suspicion) -> Suspicion:
    found.advice = "Keep the start of the prompt the same on every turn: have the client only add to its history"
    if not case.log.recurrent and not case.facts.swa_full and "swa_full" not in case.app.lacks:
        found.changes = [Change({"swa_full": True})]
        found.behaviour = "the KV cache grows to the full context on every layer"
    elif not case.facts.host_app:
        found.advice += ". A recent llama-server also rewinds further with --ctx-checkpoints 64"
        found.advice += " --checkpoint-min-step 1024" * ("--checkpoint-min-step" not in case.app.lacks)
    return found


CAUSE = Cause(
    id="swa-reprocess",
    title="The whole prompt is read again on each turn",
    explanation="Sliding-window and recurrent layers keep only their latest state. When a new prompt departs from the "
    "cached one further back than that, and no checkpoint is old enough, the server starts from the first token.",
    signs="`forcing full prompt re-processing due to lack of cache data`, turn after turn.",
    look_alikes="Once, or on a short prompt, it costs little. A client that changes the start of the prompt brings "
    "the same line. A restored checkpoint is a hit.",
    remedy="Use `--swa-full` if memory allows, or a build with context checkpoints, and a stable start of the prompt.",
    detect=detect,
    slows="prompt",
)
