from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.batches import cost_of_micro_batch
from perfdoctor.record.activity import Activity, Tally
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.traffic import MATTERS, activity_of, price, share_of

_FEWEST_TOKENS = 16
_SLOWER = 0.8
_SHORT_BATCH = 512


def detect(case: Case) -> Suspicion | None:
    activity = activity_of(case)
    if not activity or activity.most_at_once < 2:
        return None
    together, alone, shared = activity.together, _rate(activity.alone), _rate(activity.together)
    stalled = min(activity.intruding.seconds, together.seconds)
    evidence = [f"up to {activity.most_at_once} slots were at work at once"]
    lost = max(0.0, together.seconds - together.tokens / alone) if alone and shared else stalled
    if alone and shared:
        evidence.append(f"{shared:.1f} t/s each in {together.count} requests with company, {alone:.1f} t/s alone")
    behind_prompts = bool(stalled) and stalled >= lost / 2 and share_of(activity, stalled) >= MATTERS
    share = share_of(activity, lost)
    if alone and shared and (shared > _SLOWER * alone or share < MATTERS):
        return Suspicion(
            "harmless", f"Requests ran together, which cost {price(activity, lost)}", evidence, seconds=lost
        )
    if case.run.asked and alone and (worse := _why_keep_the_slots(case, case.run.asked, alone, lost)):
        summary = f"Requests ran together, which cost {price(activity, lost)}; {worse}"
        return Suspicion("harmless", summary, evidence, seconds=lost)
    if shared and not alone and not behind_prompts and share_of(activity, together.seconds) < 0.5:
        return None
    sure = bool(alone and shared) or behind_prompts
    can_shorten = behind_prompts and not case.facts.host_app and not cost_of_micro_batch(case, _SHORT_BATCH)
    return Suspicion(
        "likely" if sure else "possible",
        "Answers stall while another slot reads its prompt"
        if behind_prompts
        else "Requests run at once, and share the speed",
        evidence,
        share if sure else 0.3,
        [Change({"n_parallel": 1})],
        f"Or keep the slots, and shorten each stall with -b {_SHORT_BATCH}" if can_shorten else None,
        behaviour="Requests then wait their turn, and many together finish later",
        settle=None if sure else "the rate of one request alone",
        seconds=lost if sure else None,
    )


def _why_keep_the_slots(case: Case, activity: Activity, alone: float, lost: float) -> str | None:
    """Nobody is told to give up slots for a queue that would cost more, or that another run is being told to end."""
    queue = activity.together.tokens / alone * (activity.most_at_once - 1) / 2
    if share_of(activity, activity.queued.seconds) >= MATTERS or queue >= 0.9 * lost:
        return "with fewer slots they would wait longer than that"
    waiting = (peer for peer in case.peers if peer.asked and share_of(peer.asked, peer.asked.queued.seconds) >= MATTERS)
    return next((f"that is the price of not queueing as in {peer.name}" for peer in waiting), None)


def _rate(tally: Tally) -> float | None:
    return tally.tokens / tally.seconds if tally.seconds and tally.tokens >= _FEWEST_TOKENS else None


CAUSE = Cause(
    id="concurrent-slots",
    title="Requests share the engine",
    explanation="Slots that are at work together advance in one batch. More tokens come out in all, but each answer "
    "arrives more slowly, and nearly stops while another slot reads a long prompt.",
    signs="Slots whose requests overlap, and a lower rate in those than in requests that ran alone.",
    look_alikes="Slots that are merely there cost nothing, and neither do requests that follow each other in "
    "different slots. For many users the total rate may matter more.",
    remedy="Use `-np 1` where one answer's speed matters most, or a smaller `-b` to shorten the stalls.",
    detect=detect,
    slows="generation",
)
