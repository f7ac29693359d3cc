from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.ram import has_room_for
from perfdoctor.causes.evidence.slots import context_a_client, shares_of_context
from perfdoctor.causes.evidence.vram import kv_mib, spare_mib
from perfdoctor.predict.memory import memory_of
from perfdoctor.record.activity import Activity
from perfdoctor.record.change import Change
from perfdoctor.record.units import size
from perfdoctor.state.case import Case
from perfdoctor.state.cores import plural
from perfdoctor.state.scenario import scenario_of
from perfdoctor.state.traffic import MATTERS, activity_of, times

_STEP = 4096
_USUAL_SLOTS = 4
_FEWEST_SHIFTS = 3
_HALVED_BELOW = 0.6  # of the context


def detect(case: Case) -> Suspicion | None:
    activity, facts = activity_of(case), case.facts
    if not activity:
        return None
    if activity.cache_full:
        return _shared_cache_is_full(case, activity)
    trimmed = case.times(case.log.history_trimmed)
    cut, shifts = activity.cut.count, activity.shifts
    if not (cut or shifts or trimmed):
        return None
    slots = shares_of_context(case)
    limit = activity.cut_to or context_a_client(case) or 0
    evidence = (case.log.too_long[:1] + case.log.history_trimmed[:1]) or [f"{cut} cut, {shifts} shifted"]
    if cut:
        longest = f" of up to {activity.longest_prompt} tokens" if activity.longest_prompt > limit else ""
        summary = f"{plural(cut, 'prompt')}{longest} did not fit the context" + f" of {limit}" * bool(limit)
        summary += " (Ollama keeps about half of that)" if _is_halved(activity) else ""
    else:
        summary = f"The context was full {times(shifts or trimmed)}, and older text was dropped"
    seldom = max(cut, shifts, trimmed) < MATTERS * activity.requests and not case.run.asked
    if seldom or (not cut and not trimmed and shifts < _FEWEST_SHIFTS):
        return Suspicion("harmless", f"{summary}, in {plural(max(1, activity.requests), 'request')}", evidence)
    wanted = -(-max(int(1.25 * activity.longest_prompt), 2 * limit, _STEP + 1) // _STEP) * _STEP
    wanted = min(wanted, facts.n_ctx_train or wanted)
    is_longest = wanted <= limit
    while wanted > limit and not case.measured and not has_room_for(case, {"n_ctx": wanted * slots}):
        wanted -= _STEP // 4
    reason = "The model has no longer context" if is_longest else "No longer context fits in memory"
    sure = cut > 1 or trimmed > 2 or (cut and (activity.requests <= 2 or case.run.asked))
    return Suspicion(
        "likely" if sure else "possible",
        f"{summary}, so its start changes and no cache can serve it",
        evidence,
        0.6 if cut or trimmed else 0.2,
        [Change({"n_ctx": wanted * (1 if facts.host_app else slots)})] if wanted > limit else [],
        None if wanted > limit else f"{reason}: have the client send less",
        "n_ctx",
        _memory(case, wanted * slots) if wanted > limit else None,
        None if sure else "a log of several turns, to see whether it happens on each",
    )


def _shared_cache_is_full(case: Case, activity: Activity) -> Suspicion:
    facts = case.facts
    changes = [Change({"n_parallel": 1})]
    if facts.n_ctx:
        together = max(activity.most_at_once, min(activity.cache_full, facts.n_parallel or _USUAL_SLOTS), 2)
        changes.insert(0, Change({"n_ctx": facts.n_ctx * together}))
    return Suspicion(
        "likely",
        f"{plural(activity.cache_full, 'request')} failed, as those at work together outgrew their shared context",
        case.log.cache_full[-2:],
        0.6,
        changes,
        "Or use fewer slots, so that requests wait their turn" if facts.n_ctx else None,
        slows="work",
    )


def _is_halved(activity: Activity) -> bool:
    """Only Ollama's log tells how many tokens of a cut prompt were kept."""
    return 0 < activity.cut.tokens < _HALVED_BELOW * activity.cut_to * activity.cut.count


def _memory(case: Case, context: int) -> str:
    cache, now, spare = kv_mib(case), case.facts.n_ctx, spare_mib(case)
    if not cache or not now or context <= now:
        return "The KV cache grows with the context"
    more = memory_of(scenario_of(case).with_setup(context=context)).everywhere("cache") - cache
    return f"The KV cache needs {size(more)} more" + ", which fits" * (spare is not None and more <= spare)


CAUSE = Cause(
    id="prompt-exceeds-context",
    title="The prompt is longer than the context",
    explanation="A prompt that does not fit loses its oldest part, at a different place on each turn. The cached "
    "prompt then matches nothing and all is read again, and the model never sees what was cut.",
    signs="`truncating input prompt`, `input truncated`, `exceeds the available context size`, or repeated context "
    "shifts; `Context size has been exceeded` where slots share one cache.",
    look_alikes="One overlong request among many. koboldcpp's context shifting keeps its cache. A context below the "
    "training length is no fault while the prompts fit.",
    remedy="Raise the context (`OLLAMA_CONTEXT_LENGTH`, `num_ctx`, `-c`) above the longest prompt and its answer.",
    detect=detect,
    slows="prompt",
)
