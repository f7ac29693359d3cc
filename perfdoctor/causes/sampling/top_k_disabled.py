from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.sampler import judged, top_k_is_off, vocabulary
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    if not top_k_is_off(case):
        return None
    tokens = f"all {size:,} tokens" if (size := vocabulary(case)) else "the whole vocabulary"
    if facts.top_k and 0 < facts.top_k < (size or 2**31):
        tokens = f"{facts.top_k:,} tokens"
    greedy = facts.temperature is not None and facts.temperature <= 0
    sorted_by_top_p = facts.top_p != 1 and not greedy
    suspicion = Suspicion(
        "likely" if case.measured and sorted_by_top_p else "possible",
        f"top-k is {facts.top_k}, so the samplers work through {tokens} at every step",
        case.show("top_k"),
        changes=[Change({"top_k": 40})],
        setting="top_k",
        behaviour="only the 40 likeliest tokens can be chosen",
    )
    return judged(case, suspicion, 12 if sorted_by_top_p else 2, hint=True)


CAUSE = Cause(
    id="top-k-disabled",
    title="Top-k is off",
    explanation="Top-k normally leaves the later samplers a few dozen candidates. At 0, or in the thousands, top-p "
    "sorts the vocabulary for every token, which on a fast GPU can take longer than the model does.",
    signs="`--top-k 0`, a fraction that is read as 0, or a very large value, above all with a large vocabulary.",
    look_alikes="A measured sampling time that is small clears it, as can happen when top-p is off too.",
    remedy="Set top-k to 40, or to a few hundred for more variety.",
    detect=detect,
    slows="generation",
)
