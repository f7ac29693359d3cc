"""What a gate comes to."""

from dataclasses import dataclass, field
from typing import Literal

from perfdoctor.record.finding import Finding
from perfdoctor.record.result import Comparison, Result

BASELINE, CANDIDATE = "baseline", "candidate"

Outcome = Literal["passed", "regression", "error", "inconclusive", "skipped"]


@dataclass
class Check:
    name: str  # a metric, or set-up, baseline, candidate, work, min-ratio, findings
    outcome: Outcome
    detail: str = ""
    comparison: Comparison | None = None
    limit: float | None = None  # the ratio at which it would fail
    settle_seconds: float | None = None


@dataclass
class Verdict:
    outcome: Outcome
    checks: list[Check]
    seconds: float = 0.0
    stopped_early: bool = False
    settle_seconds: float | None = None  # the budget that would decide an inconclusive gate
    new_findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    libraries: dict[str, str | None] = field(default_factory=dict)


@dataclass
class GateReport:
    verdict: Verdict
    result: Result  # its `verdict` is the gate's headline
