"""Put every cause to every run, and order the answers by what they cost the user."""

import math
from dataclasses import replace

from perfdoctor.analysis.costs import priced, within_the_wait, without_explained
from perfdoctor.analysis.faster_runs import against_faster_runs
from perfdoctor.analysis.fixes import checked, fix_for
from perfdoctor.analysis.outcomes import PROVED_TOGETHER
from perfdoctor.causes.catalogue import all_causes, cause_by_id
from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.record.finding import FLAGGED, Finding, Unchecked
from perfdoctor.settings.descriptions import about
from perfdoctor.state.case import Case

_TIERS = {"confirmed": 0, "likely": 2, "possible": 2, "ruled-out": 3, "harmless": 4}
_IN_A_PROVED_COMMAND = 1
_CHANCE_OF_A_HINT = 0.3


def find(cases: list[Case], causes: list[Cause] | None = None) -> tuple[list[Finding], list[Unchecked]]:
    causes = all_causes() if causes is None else causes
    follows_from = {cause.id: cause.follows_from for cause in causes}
    of_the_clock = {cause.id for cause in causes if not cause.slows_a_rate}
    findings: list[Finding] = []
    unchecked: dict[tuple[str, str], Unchecked] = {}
    for case in cases:
        if case.run.status == "skipped":
            continue
        for cause in causes:
            answer = _judge(cause, case)
            if isinstance(answer, Lacks):
                unchecked[cause.id, answer.reason] = Unchecked(cause.id, answer.reason)
            elif answer:
                findings.append(answer)
    findings = against_faster_runs(findings, cases, of_the_clock)
    findings = without_explained(findings, {cause.id: cause for cause in causes})
    by_run: dict[str, dict[str, Finding]] = {}
    for finding in findings:
        by_run.setdefault(finding.run, {})[finding.cause] = finding
    for finding in findings:
        finding.root = _root_of(finding, by_run[finding.run], follows_from)
    return within_the_wait(ranked(findings), cases, of_the_clock), list(unchecked.values())


def ranked(findings: list[Finding]) -> list[Finding]:
    """Proven findings first, then by seconds. A root takes the best place of its group, and leads it."""
    # One whose seconds are unknown is placed as if it took its share of as long a wait as the others.
    waited = max((each.weighed_s / each.weight for each in findings if each.weighed_s and each.weight), default=1.0)
    # A busy or hot machine is a guess at a passing state, and never outranks a loss that the clock has counted.
    counted = [each.weighed_s for each in findings if each.is_counted and each.status == "likely" and each.weighed_s]
    below_counted = 0.99 * max(counted, default=math.inf)

    def place(finding: Finding) -> tuple[int, float]:
        seconds = finding.weight * waited if finding.weighed_s is None else finding.weighed_s
        if finding.status != "confirmed" and not finding.is_counted and is_of_the_machine(finding):
            seconds = min(seconds, below_counted)
        tier = _IN_A_PROVED_COMMAND if finding.open_reason == PROVED_TOGETHER else _TIERS[finding.status]
        return tier, -seconds * (_CHANCE_OF_A_HINT if finding.status == "possible" else 1)

    standing = {(finding.run, finding.cause) for finding in findings if finding.status in FLAGGED}
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        # An experiment may have ruled out either of the two since they were joined.
        if finding.root and (finding.status not in FLAGGED or (finding.run, finding.root) not in standing):
            finding = replace(finding, root=None)
        groups.setdefault((finding.run, finding.root or finding.cause), []).append(finding)
    return [
        finding
        for group in sorted(groups.values(), key=lambda group: min(map(place, group)))
        for finding in sorted(group, key=lambda finding: (finding.root is not None, place(finding)))
    ]


def is_of_the_machine(finding: Finding) -> bool:
    cause = cause_by_id(finding.cause)
    return cause is not None and cause.of_the_machine


def _judge(cause: Cause, case: Case) -> Finding | Lacks | None:
    try:
        answer = cause.detect(case)
        return _finding(cause, case, answer) if isinstance(answer, Suspicion) else answer
    except Exception as error:  # one broken check must not cost the user the others
        return Lacks(f"the check crashed ({type(error).__name__}: {error}), which is a bug in perfdoctor")


def _finding(cause: Cause, case: Case, suspicion: Suspicion) -> Finding:
    flagged = suspicion.status in FLAGGED
    suspicion = checked(case, suspicion)
    from_default = flagged and case.facts.origin.get(suspicion.setting or "") == "default"
    evidence = list(dict.fromkeys(suspicion.evidence))
    if from_default:
        owner = case.app.title if case.facts.host_app else about(case.engine).title
        evidence.append(f"You never set {suspicion.setting}: this is the default of {owner}.")
    finding = Finding(
        cause=cause.id,
        run=case.run.name,
        status=suspicion.status,
        summary=suspicion.summary,
        evidence=evidence,
        fix=fix_for(case, suspicion, cause.remedy if flagged else None, is_cure=cause.proof == "gain"),
        weight=min(1.0, max(0.0, suspicion.weight)) if flagged else 0.0,
        from_default=from_default,
        behaviour=suspicion.behaviour,
        open_reason=suspicion.settle,
        changes=suspicion.changes,
        seconds=suspicion.seconds and round(suspicion.seconds, 2),
    )
    return priced(finding, suspicion, cause, case)


def _root_of(finding: Finding, found: dict[str, Finding], follows_from: dict[str, tuple[str, ...]]) -> str | None:
    """The far end of the chain of causes. A finding is never folded under one that is less sure than itself."""
    if finding.status not in FLAGGED:
        return None
    sure_enough = FLAGGED[: FLAGGED.index(finding.status) + 1]
    chain = [finding.cause]
    while parents := [name for name in follows_from[chain[-1]] if name in found and found[name].status in sure_enough]:
        if parents[0] in chain:
            return None
        chain.append(parents[0])
        sure_enough = FLAGGED[: FLAGGED.index(found[parents[0]].status) + 1]
    return chain[-1] if len(chain) > 1 else None
