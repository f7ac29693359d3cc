"""Which of three answers a result comes to, and what to collect where it cannot tell."""

from perfdoctor.logs.notes import how_to_log
from perfdoctor.record.finding import FLAGGED
from perfdoctor.record.result import Health, Result, RunSummary
from perfdoctor.settings.descriptions import about
from perfdoctor.state.case import Case
from perfdoctor.state.scenario import placement_is_known
from perfdoctor.state.shortfall import shortfall_of

_MOST_UNJUDGED = 0.2  # of the wait


def health_of(result: Result, cases: list[Case], has_a_gap: bool) -> Health:
    """Healthy has to be earned: by rates that are judged normal, and by a wait that those rates account for."""
    statuses = {finding.status for finding in result.findings}
    is_far_short = any(shortfall.is_far for shortfall in filter(None, map(shortfall_of, cases)))
    if has_a_gap or is_far_short or statuses & {"confirmed", "likely"}:
        return "problem"
    rated = [run for run in result.runs if run.gen_tps or run.facts.gen_tps]
    if "possible" in statuses or any(run.status == "failed" for run in result.runs) or runs_differ(result):
        return "unknown"
    wait = result.wait
    adds_up = (wait.unsplit_s or 0.0) + (wait.unexplained_s or 0.0) <= _MOST_UNJUDGED * wait.seconds
    return "healthy" if rated and all(map(is_normal, rated)) and adds_up else "unknown"


def is_normal(run: RunSummary) -> bool:
    return run.speed is not None and run.speed.verdict in ("normal", "fast") and not run.speed.is_slow


def runs_differ(result: Result) -> bool:
    """Return whether logged runs of one model, at one depth, generate at clearly different rates."""
    files = {run.name: (run.facts.model_path, run.facts.model_name) for run in result.runs}
    gaps = (each for each in result.comparisons if each.metric == "gen_tps" and each.low is None and each.ratio < 0.8)
    return any(files[gap.run] == files[gap.against] for gap in gaps)


def to_collect(result: Result, cases: list[Case]) -> str | None:
    """Return the one thing to collect, which would turn "unknown" into an answer."""
    if result.health != "unknown" or not cases:
        return None
    unjudged = [case for case in cases if not is_normal(case.run)] or cases
    case = max(unjudged, key=lambda each: each.run.wait.seconds)
    is_logged = about(case.run.engine).source == "log"
    if is_logged and not placement_is_known(case):
        return how_to_log(case.facts)
    if question := next((each.open_reason for each in result.findings if each.status in FLAGGED), None):
        return question
    if is_logged and not case.facts.gen_tps:
        return how_to_log(case.facts) if case.app.schedules else "Add the timings of an answer of 100 tokens or more."
    if is_logged:
        return "Run `perfdoctor compare` with this model on that machine, which measures what the log leaves out."
    return "Run `perfdoctor compare` with two front ends, or `perfdoctor plan` for the speed to expect."
