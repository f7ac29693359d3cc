"""What each finding costs of the wait, and what the findings together leave unexplained."""

import math
from dataclasses import replace

from perfdoctor.causes.cause import Cause, Slowed, Suspicion
from perfdoctor.record.finding import FLAGGED, Finding
from perfdoctor.record.wait import Wait, wait_of
from perfdoctor.state.case import Case
from perfdoctor.state.cost import Cost, cost_against
from perfdoctor.state.scenario import scenario_of
from perfdoctor.state.speed import expected_speed
from perfdoctor.state.traffic import MATTERS, activity_of, price, share_of

SLOWED_PARTS: dict[Slowed, tuple[str, ...]] = {
    "work": ("prompt_s", "reread_s", "generation_s", "unsplit_s"),
    "prompt": ("prompt_s", "reread_s"),
    "generation": ("generation_s",),
    "load": ("load_s",),
    "queue": ("queue_s",),
    "stall": ("unexplained_s",),
}
_NEXT_TO_NOTHING = 0.03
_FAIR_SAMPLE = 4  # requests
_MOST = 0.99  # keeps a logarithm finite


def priced(finding: Finding, suspicion: Suspicion, cause: Cause, case: Case) -> Finding:
    """Return the finding with its cost and its seconds, as far as they can be counted or predicted."""
    if finding.status not in FLAGGED:
        return finding
    if finding.seconds is not None:
        return replace(finding, cost=finding.weight, weighed_s=finding.seconds, is_counted=True)
    cost = suspicion.stake if isinstance(suspicion.stake, Cost) else _predicted(case, suspicion, cause)
    if cost:
        finding = replace(finding, cost=cost.share, weight=cost.share)
    activity = activity_of(case)
    if not activity or not activity.requests:
        return finding
    wait = wait_of(activity)
    slowed_s = _seconds_slowed(wait, suspicion.slows or cause.slows)
    if not slowed_s:
        return finding
    seconds = round(_seconds_of(cost, wait), 2) if cost else None
    finding = replace(finding, seconds=seconds, weighed_s=finding.weight * slowed_s if seconds is None else seconds)
    # A few requests, often a test's, do not show what the user's own work would lose.
    if activity.requests < _FAIR_SAMPLE or cause.slows == "load":
        return finding
    most = slowed_s if seconds is None else seconds
    share = share_of(activity, most)
    if share < _NEXT_TO_NOTHING:
        return harmless(finding, f"{finding.summary}; that is {'about' if cost else 'at most'} {price(activity, most)}")
    return replace(finding, status="possible") if share < MATTERS else finding


def harmless(finding: Finding, summary: str) -> Finding:
    return replace(finding, status="harmless", summary=summary, weight=0.0, weighed_s=None, fix=None, changes=[])


def without_explained(findings: list[Finding], causes: dict[str, Cause]) -> list[Finding]:
    """Leave out a last resort where the run's other findings account for half of its slowdown or more."""
    kept = [each for each in findings if not causes[each.cause].is_last_resort]
    for finding in (each for each in findings if causes[each.cause].is_last_resort):
        others = [each for each in kept if each.run == finding.run and each.status in FLAGGED]
        of_rates = [each for each in others if causes[each.cause].slows_a_rate]
        if sum(map(_slowdown, of_rates)) < _slowdown(finding) / 2:
            kept.append(finding)
    return kept


def within_the_wait(findings: list[Finding], cases: list[Case], of_the_clock: set[str]) -> list[Finding]:
    """Count no second twice. `findings` are ranked, and `of_the_clock` are the causes that slow no rate.

    A root takes over the seconds of what follows from it. An estimate then gets at most what counted ones have left.
    """
    waits = {case.run.name: wait_of(activity).seconds for case in cases if (activity := activity_of(case))}
    findings = [replace(each) for each in findings]
    by_key = {(each.run, each.cause): each for each in findings}
    for finding in findings:
        if finding.root and finding.seconds and finding.cause not in of_the_clock:
            root = by_key[finding.run, finding.root]
            root.seconds = max(root.seconds or 0.0, finding.seconds)
            finding.seconds = None
    left_in_all = sum(waits.values())
    for finding in sorted(findings, key=lambda each: (each.cause not in of_the_clock, not each.is_counted)):
        if finding.seconds and finding.status in FLAGGED and finding.run in waits:
            # The reloads of a whole log are one run's finding.
            most = left_in_all if finding.cause in of_the_clock else min(left_in_all, waits[finding.run])
            seconds = min(finding.seconds, max(most, 0.0))
            finding.seconds = math.floor(100 * seconds + 1e-6) / 100
            waits[finding.run] -= seconds
            left_in_all -= seconds
    return findings


def _predicted(case: Case, suspicion: Suspicion, cause: Cause) -> Cost | None:
    """Return the prediction now less that after the fix."""
    if not (cause.is_predicted and suspicion.changes and expected_speed(case).expected):
        return None
    return cost_against(case, scenario_of(case).changed(suspicion.changes[0].settings))


def _seconds_slowed(wait: Wait, slowed: Slowed) -> float:
    return sum(getattr(wait, part) or 0.0 for part in SLOWED_PARTS[slowed])


def _seconds_of(cost: Cost, wait: Wait) -> float:
    """Requests that are timed only as a whole are taken to be mostly generation."""
    generating = _seconds_slowed(wait, "generation") + (wait.unsplit_s or 0.0)
    return cost.generation * generating + cost.prompt * _seconds_slowed(wait, "prompt")


def _slowdown(finding: Finding) -> float:
    """Return the logarithm of the factor by which it slows the run, so that several can be added."""
    return -math.log(1 - min(finding.weight, _MOST))
