"""What every CI format renders. CI output is often public, so it is made from the private copy of the recording."""

from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.gate.decision import decide
from perfdoctor.gate.rules import Rules
from perfdoctor.gate.warnings import warnings
from perfdoctor.record.gate import Check, GateReport, Verdict
from perfdoctor.record.recording import Recording
from perfdoctor.record.result import Result
from perfdoctor.reports.ci.wording import headline
from perfdoctor.reports.privacy.redaction import private, private_text


def gate_report(
    recording: Recording, rules: Rules, seconds: float, stopped_early: bool = False, known: list[str] | None = None
) -> GateReport:
    shown = private(recording)[0]
    result = diagnose(shown)
    verdict = decide(shown, rules, seconds, not stopped_early, result.findings)
    # From the original: two libraries in two home folders look alike once the names are gone.
    warned = [*(known or []), *warnings(recording, rules, verdict)]
    verdict.warnings = [private_text(text, recording) for text in warned]
    judged = {check.comparison.metric: check.comparison for check in verdict.checks if check.comparison}
    result.comparisons = [*judged.values(), *(each for each in result.comparisons if each.metric not in judged)]
    result.verdict = headline(verdict)
    return GateReport(verdict, result)


def failure_report(name: str, reason: str) -> GateReport:
    """For a gate that never got to measure, so that CI does not publish the last run's files or none."""
    verdict = Verdict("error", [Check(name, "error", private_text(reason))])
    return GateReport(verdict, Result(headline(verdict)))
