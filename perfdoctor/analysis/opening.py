"""The verdict on logs: where the wait went, and then a problem, an all-clear, or that it cannot tell."""

from perfdoctor.analysis.costs import SLOWED_PARTS
from perfdoctor.analysis.health import is_normal, runs_differ
from perfdoctor.causes.catalogue import cause_by_id
from perfdoctor.causes.figures.slower_than_expected import CAUSE as SLOWER_THAN_EXPECTED
from perfdoctor.record.finding import FLAGGED, Finding
from perfdoctor.record.number import number
from perfdoctor.record.result import Result
from perfdoctor.record.wait import PARTS, Wait, spoken
from perfdoctor.state.case import Case
from perfdoctor.state.shortfall import what_figures_suggest

_LITTLE = 0.2  # of a part of the wait
_WENT_TO = {
    "load_s": "loading",
    "queue_s": "queueing",
    "prompt_s": "reading prompts",
    "reread_s": "reading prompts again",
    "generation_s": "generation",
    "unsplit_s": "prompts and answers",
    "unexplained_s": "no work that the log shows",
}


def verdict_on_logs(result: Result, cases: list[Case]) -> str:
    leading = next((finding for finding in result.findings if finding.status in FLAGGED), None)
    if leading:
        sentences = [where_it_went(result.wait, _aside(result, leading)), _suspect(leading)]
    elif result.health == "healthy":
        sentences = [where_it_went(result.wait), _all_clear(result)]
    else:
        sentences = [where_it_went(result.wait), *_cannot_tell(result, cases)]
    return " ".join(filter(None, [*sentences, _on_the_cpu(result)]))


def where_it_went(wait: Wait, aside: str = "") -> str:
    """Return a sentence on the largest part of the wait. It is empty if there is only one, and nothing to add."""
    most = _largest_part(wait)
    if not most or (getattr(wait, most) == wait.seconds and not aside):
        return ""
    whole, part = spoken(wait.seconds), spoken(getattr(wait, most))
    return f"Of {whole} spent waiting, {'nearly all' if part == whole else part} went to {_WENT_TO[most]}{aside}."


def _largest_part(wait: Wait) -> str | None:
    return max((part for part in PARTS if getattr(wait, part)), key=lambda part: getattr(wait, part), default=None)


def _aside(result: Result, leading: Finding) -> str:
    """Return what to say of the largest part of the wait, where the leading finding does not explain it."""
    most, cause = _largest_part(result.wait), cause_by_id(leading.cause)
    if not most or not cause or most == "unexplained_s":
        return ""
    seconds = [each.seconds for each in result.findings if each.cause == leading.cause and each.status in FLAGGED]
    is_little = None not in seconds and sum(filter(None, seconds)) < _LITTLE * getattr(result.wait, most)
    is_slowed = most in SLOWED_PARTS[cause.slows] or (most == "unsplit_s" and cause.slows in ("prompt", "generation"))
    if is_slowed and not is_little:
        return ""
    speed = max(result.runs, key=lambda run: getattr(run.wait, most) or 0.0).speed
    verdicts = {"generation_s": speed.verdict, "prompt_s": speed.prompt_verdict} if speed else {}
    return ", at a normal rate" if verdicts.get(most) in ("normal", "fast") else ", which is unexplained"


def _suspect(leading: Finding) -> str:
    if leading.cause == SLOWER_THAN_EXPECTED.id:
        return f"{leading.summary}, and no known cause accounts for that."
    return f"{leading.status.capitalize()} cause: {leading.cause}."


def _all_clear(result: Result) -> str:
    rates = sorted(run.facts.gen_tps for run in result.runs if run.facts.gen_tps)
    told = " to ".join(dict.fromkeys(map(number, (rates[0], rates[-1]))))
    return f"Nothing here costs time: {told} t/s is normal for this model and hardware."


def _cannot_tell(result: Result, cases: list[Case]) -> list[str]:
    if runs_differ(result):
        return ["The runs differ in speed, and this log does not show why."]
    rated = [case for case in cases if case.facts.gen_tps]
    if not rated:
        return ["This log gives no rate of generation, so it cannot tell whether that is slow."]
    unjudged = [case for case in rated if not is_normal(case.run)]
    if not unjudged:
        return ["Its rates are normal, but they account for only part of the wait."]
    case = max(unjudged, key=lambda each: each.run.wait.seconds)
    rate = f"Generation is {number(case.facts.gen_tps)} t/s, and this log cannot tell whether that is slow."
    return [rate, *what_figures_suggest(case)[:1]]


def _on_the_cpu(result: Result) -> str:
    alone = [run.name for run in result.runs if run.speed and run.speed.cpu_only and not run.facts.hiding_variables]
    if not alone:
        return ""
    who = "It runs" if len(alone) == len(result.runs) else f"{alone[0]}{' and others run' if alone[1:] else ' runs'}"
    return f"{who} on the CPU alone."
