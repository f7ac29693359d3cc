"""The gate's verdict on a recording that holds a baseline and a candidate."""

from perfdoctor.analysis.findings import is_of_the_machine
from perfdoctor.gate.metrics import check_floor, check_metric
from perfdoctor.gate.rules import Rules
from perfdoctor.gate.work import check_ran, check_work
from perfdoctor.record.finding import FLAGGED, Finding
from perfdoctor.record.gate import BASELINE, CANDIDATE, Check, Outcome, Verdict
from perfdoctor.record.recording import Recording

_WORST_FIRST: tuple[Outcome, ...] = ("regression", "error", "inconclusive", "passed")


def decide(
    recording: Recording, rules: Rules, seconds: float, final: bool = True, findings: list[Finding] | None = None
) -> Verdict:
    """`final` is the one look at the end of the budget. Any other may be repeated at will, and is wider for it."""
    checks = [check_ran(recording, name) for name in (BASELINE, CANDIDATE)]
    new = _new_findings(findings or [])
    if all(check.outcome == "passed" for check in checks):
        checks.append(check_work(recording))
        checks += [check_metric(recording, metric, rules, final, seconds) for metric in rules.tolerances]
        if rules.min_ratio is not None:
            checks.append(check_floor(recording, rules.min_ratio, final, seconds))
        if rules.fail_on and findings is not None:
            causes = ", ".join(dict.fromkeys(finding.cause for finding in new if finding.status in rules.fail_on))
            detail = f"new in the candidate: {causes}" if causes else f"nothing new that is {rules.fail_on[-1]}"
            checks.append(Check("findings", "regression" if causes else "passed", detail))
    outcome = next(worst for worst in _WORST_FIRST if any(check.outcome == worst for check in checks))
    verdict = Verdict(outcome, checks, seconds, stopped_early=not final, new_findings=new)
    verdict.libraries = {name: recording.run(name).facts.library for name in (BASELINE, CANDIDATE)}
    needs = [2 * seconds if c.name == "work" else c.settle_seconds for c in checks if c.outcome == "inconclusive"]
    if outcome == "inconclusive" and None not in needs:
        verdict.settle_seconds = max(need or 0.0 for need in needs)
    return verdict


def _new_findings(findings: list[Finding]) -> list[Finding]:
    flagged = [finding for finding in findings if finding.status in FLAGGED and not is_of_the_machine(finding)]
    old = {(finding.cause, finding.status == "possible") for finding in flagged if finding.run == BASELINE}
    # A hint in the baseline that has become likely in the candidate is news; the reverse is not.
    return [
        finding
        for finding in flagged
        if finding.run == CANDIDATE
        and not {(finding.cause, False), (finding.cause, finding.status == "possible")} & old
    ]
