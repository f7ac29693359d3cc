import re

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.state.case import Case

_LONG_ANSWER = 2500
_LONG_REASONING = 16_000
_USUAL_ANSWER = 500
_REASONING_MODEL = r"(?i)\br1\b|qwq|think|reason|gpt.?oss|qwen3|magistral|glm|minimax"
_LENGTH_CHOSEN = r"\s(-n|--n[-_]predict|--predict)[ =]\d|--ignore[-_]eos"


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    if (case.measured and not case.watched) or facts.host_app == "llama-bench":
        return None
    if looped := case.log.looped:
        return Suspicion("likely", "the model repeated itself until it was cut off", looped[:1], 0.5)
    longest = max(facts.timings, key=lambda timing: timing.gen_tokens or 0, default=None)
    tokens = (longest.gen_tokens or 0) if longest else 0
    reasons = re.search(_REASONING_MODEL, f"{facts.model_name} {facts.model_path} {facts.architecture}")
    if not longest or tokens < (_LONG_REASONING if reasons else _LONG_ANSWER):
        return None
    # An interactive session's timers add up all its turns.
    if re.search(_LENGTH_CHOSEN, facts.command or "") or case.log.interactive_mode:
        return None
    filled = facts.n_ctx and tokens + (longest.request_tokens or longest.prompt_tokens or 0) >= facts.n_ctx - 8
    took = f" in {longest.gen_ms / 1000:.0f} s" if longest.gen_ms else ""
    timed = [line for count, line in case.log.tokens_timed if count == tokens]
    return Suspicion(
        "likely" if filled else "possible",
        f"one answer ran to {tokens} tokens{took}" + (" and filled the context" if filled else ""),
        timed[:1] or [f"{tokens} tokens were generated{took}"],
        cost=(1 - _USUAL_ANSWER / tokens) / max(1, facts.requests) ** 0.5,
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
