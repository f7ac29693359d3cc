from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.slots import with_slots
from perfdoctor.record.activity import Activity
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.cores import plural
from perfdoctor.state.cost import cpu_time_share
from perfdoctor.state.traffic import MATTERS, activity_of, price, share_of

_LEAST_S = 3.0
_FEWEST_THREADS = 4
_SEND_FEWER = "Send fewer requests at once, or spread them over more servers"
_ONE_SLOT = "Ollama gives this architecture one slot: run it in llama-server with -np, or start a second server"
_MOST_SLOTS = 4  # more seldom fit, and each slows the others
_MOST_SLOTS_TO_TRY = 16  # where an experiment can tell


def detect(case: Case) -> Suspicion | Lacks | None:
    activity = activity_of(case)
    if not activity:
        return None
    queued, slots = activity.queued, _slots(case)
    if (refusal := case.log.one_slot_only[:1]) and not queued.count and not activity.placed:
        summary = "Ollama serves this architecture one request at a time, whatever OLLAMA_NUM_PARALLEL says"
        settle = "the request lines of the log, which show whether any had to wait"
        return Suspicion("possible", summary, refusal, 0.4, advice=_ONE_SLOT, settle=settle)
    if not (queued.count or activity.refused or activity.longest_line or case.log.queue_full):
        return _by_overlap(case, activity) if not slots and activity.placed < activity.answers.count else None
    share = share_of(activity, queued.seconds)
    if share < 1.5 * MATTERS and not slots and isinstance(found := _by_overlap(case, activity), Suspicion):
        return found
    summary = f"{plural(queued.count or activity.longest_line, 'request')} waited for a free slot"
    evidence = case.log.queue_full[:1] + case.log.deferred[:1] + _counted(activity, slots)
    brief = queued.seconds < _LEAST_S and not case.run.asked  # a measurement lasts only as long as it must
    if full := activity.refused > 1 or case.log.queue_full:
        summary = "The queue was full, and requests were turned away"
    elif queued.seconds and (brief or share < (3 if queued.count == 1 else 1.5) * MATTERS):
        return Suspicion("harmless", f"{summary}: {price(activity, queued.seconds)}", evidence, seconds=queued.seconds)
    elif not queued.seconds and activity.longest_line < 2:
        return None
    # With an unknown number of slots, requests that overlap may have run together.
    known = slots or not activity.answers.count or activity.abandoned or activity.longest_line >= _MOST_SLOTS
    sure = full or (known and queued.count > 1 and share >= 2.5 * MATTERS)
    change, trade = _more_slots(case, activity, slots or 1)
    return Suspicion(
        "likely" if sure else "possible",
        summary,
        evidence,
        share or 0.4,
        [change] if change else [],
        None if change else _ONE_SLOT if _has_one_slot_only(case) else _SEND_FEWER,
        behaviour=trade,
        settle=None if known else "the start of the log, which gives the number of slots",
        seconds=queued.seconds or None,
    )


def _by_overlap(case: Case, activity: Activity) -> Suspicion | Lacks | None:
    """Requests that pass each other have several slots or models, and how many is not known."""
    if activity.most_open < 3:
        return Lacks("requests overlap, and the log does not give the slots") if activity.most_open > 1 else None
    change, context = with_slots(case, 1, min(_MOST_SLOTS, activity.most_open))
    gains = _gains_from_slots(case)
    return Suspicion(
        "possible",
        "Several requests were open at once, so they either waited for a slot or shared the speed",
        [f"at least {activity.most_open} of {activity.requests} requests were open at once"],
        0.4,
        [change] if gains else [],
        "Or send fewer requests at once" if gains else _SEND_FEWER,
        behaviour=context if gains else None,
        settle="the start of the log, which gives the number of slots",
    )


def _has_one_slot_only(case: Case) -> bool:
    return bool(case.log.one_slot_only) or case.app.slots_for(case.facts.architecture, 2) == 1


def _gains_from_slots(case: Case) -> bool:
    """A few threads have no arithmetic to spare for a second request. An experiment finds that out for itself."""
    has_few_threads = 0 < (case.facts.n_threads or 0) < _FEWEST_THREADS and cpu_time_share(case) > 0.5
    return not _has_one_slot_only(case) and (case.measured or not has_few_threads)


def _slots(case: Case) -> int | None:
    if _has_one_slot_only(case):
        return 1
    variable = case.facts.host_settings.get("OLLAMA_NUM_PARALLEL", "")
    seen = case.run.asked.most_at_once if case.run.asked else None
    return case.facts.n_parallel or (int(variable) if variable.isdecimal() else 0) or seen


def _counted(activity: Activity, slots: int | None) -> list[str]:
    parts = [f"{activity.queued.count} of {activity.requests} requests began while every slot was taken"]
    parts += [f"{plural(slots, 'slot')}"] if slots else []
    parts += [f"{activity.abandoned} given up by their client"] if activity.abandoned else []
    return ["; ".join(parts)]


def _more_slots(case: Case, activity: Activity, slots: int) -> tuple[Change | None, str | None]:
    most = _MOST_SLOTS_TO_TRY if case.run.asked else _MOST_SLOTS
    clients = case.profile.clients if case.run.asked and case.profile else 0
    wanted = min(most, max(slots + 1, activity.longest_line + 1, clients))
    if wanted <= slots or not _gains_from_slots(case):
        return None, None
    change, context = with_slots(case, slots, wanted)
    return change, f"Requests that run together are each slower. {context}"


CAUSE = Cause(
    id="requests-queue",
    title="Requests wait for a free slot",
    explanation="A server works on as many requests as it has slots, and Ollama has one unless told otherwise. The "
    "others wait in silence, and their clients see a slow model.",
    signs="Request lines that overlap in time by more than the slots allow; `defer task`; a task that is launched "
    "long after it got its number; a full queue.",
    look_alikes="A long request with none beside it is slow, not queued. Downloads are no requests, and a wait for "
    "a load is counted as loading.",
    remedy="Raise `OLLAMA_NUM_PARALLEL` or `-np` as far as the memory allows, or send fewer requests at once.",
    detect=detect,
    follows_from=("gpu-init-failed", "backend-lib-missing", "igpu-dropped", "cpu-only-build", "ngl-zero"),
    slows="queue",
)
