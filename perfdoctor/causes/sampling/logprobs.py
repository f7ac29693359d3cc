from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.sampler import judged
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case


def detect(case: Case) -> Suspicion | None:
    count = case.facts.n_probs
    if not count or count < 0:
        return None
    suspicion = Suspicion(
        "likely",
        f"the top {count} probabilities are worked out for every token",
        case.show("n_probs"),
        changes=[Change({"n_probs": 0})],
        setting="n_probs",
        behaviour="answers no longer carry token probabilities",
    )
    return judged(case, suspicion, 12, hint=True)


CAUSE = Cause(
    id="logprobs",
    title="Token probabilities are requested",
    explanation="To report the likeliest tokens, the server normalises and sorts the whole vocabulary at every step, "
    "whatever top-k is. Some chat clients ask for them without showing them.",
    signs="`n_probs`, `logprobs` or `top_logprobs` in the request. The log does not show it; `/slots` does.",
    look_alikes="`n_probs: 0` is off. Evaluation harnesses need the probabilities.",
    remedy="Turn token probabilities off in the client.",
    detect=detect,
    slows="generation",
)
