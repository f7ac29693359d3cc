import re

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.state.case import Case
from perfdoctor.state.traffic import activity_of, share_of

_LONG_ANSWER = 2500
_LONG_REASONING = 16_000
_USUAL_ANSWER = 500
_REASONING_MODEL = r"(?i)\br1\b|qwq|think|reason|gpt.?oss|qwen3|magistral|glm|minimax"
_LENGTH_CHOSEN = r"\s(-n|--n[-_]predict|--predict)[ =]\d|--ignore[-_]eos"


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    if (case.measured and not case.watched) or case.app.is_benchmark:
        return None
    if looped := case.log.looped:
        return Suspicion("likely", "the model repeated itself until it was cut off", looped[:1], 0.5)
    longest = max(facts.timings, key=lambda timing: timing.gen_tokens or 0, default=None)
    tokens = (longest.gen_tokens or 0) if longest else 0
    reasons = re.search(_REASONING_MODEL, f"{facts.model_name} {facts.model_path} {facts.architecture}")
    if not longest:
        return None
    filled = facts.n_ctx and tokens + (longest.request_tokens or longest.prompt_tokens or 0) >= facts.n_ctx - 8
    is_nearly_all = filled and tokens >= max(2 * _USUAL_ANSWER, 0.9 * (facts.n_ctx or 0))
    if tokens < (_LONG_REASONING if reasons else _LONG_ANSWER) and not is_nearly_all:
        return None
    # An interactive session's timers add up all its turns.
    if re.search(_LENGTH_CHOSEN, facts.command or "") or case.log.interactive_mode:
        return None
    activity = activity_of(case)
    excess = (1 - _USUAL_ANSWER / tokens) * (longest.gen_ms or 0) / 1000
    share = share_of(activity, excess) if activity else 0.0
    took = f" in {longest.gen_ms / 1000:.0f} s" if longest.gen_ms else ""
    timed = [line for count, line in case.log.tokens_timed if count == tokens]
    return Suspicion(
        "likely" if filled else "possible",
        f"one answer ran to {tokens} tokens{took}" + (" and filled the context" if filled else ""),
        timed[:1] or [f"{tokens} tokens were generated{took}"],
        stake=share or 0.5,
        seconds=excess if share else None,
        settle="read the end of that answer: a loop or an invented dialogue means that a stop token was missed",
    )


CAUSE = Cause(
    id="runaway-generation",
    title="The answer does not end",
    explanation="With the wrong chat template or stop tokens the model never ends its turn, and goes on until the "
    "context is full. The rate is fine; there are just thousands of tokens.",
    signs="An `eval time` over thousands of tokens for one request, above all one that fills the context.",
    look_alikes="Long answers that were asked for, reasoning models, and the totals of an interactive session.",
    remedy="Set a limit (`-n`, `max_tokens`), and check the chat template and the stop tokens.",
    detect=detect,
    slows="generation",
)
