"""Measuring for a gate: whichever sides are live, until the verdict is clear or the budget is spent."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from perfdoctor.gate.decision import decide
from perfdoctor.gate.rules import Rules
from perfdoctor.gate.saved import joined, mismatches, unverified
from perfdoctor.gate.sides import Sides, two_builds
from perfdoctor.gate.warnings import shared_library
from perfdoctor.gate.work import full_answer_to_retry
from perfdoctor.measure.job import Job
from perfdoctor.measure.plan import Plan
from perfdoctor.record.errors import UserError
from perfdoctor.record.gate import BASELINE, CANDIDATE
from perfdoctor.record.recording import Recording

# Far above the serials of timed slices, so that a retried answer has a prompt of its own.
_RETRY_SERIALS = 50_000


@dataclass
class Measured:
    recording: Recording
    seconds: float
    stopped_early: bool = False
    folder: Path | None = None
    warnings: list[str] = field(default_factory=list)


def measure_gate(sides: Sides, plan: Plan, rules: Rules, allow_mismatch: bool = False) -> Measured:
    if not sides.live:
        warnings = _comparable(sides.saved, allow_mismatch)
        recording = joined(sides.saved[BASELINE], sides.saved[CANDIDATE])
        return Measured(recording, max((piece.at for piece in recording.slices), default=0.0), warnings=warnings)
    with Job(plan) as job:
        both = dict.fromkeys(sides.live, job.recording) | sides.saved
        if sides.saved:
            _comparable(both, allow_mismatch)

        def whole() -> Recording:
            return joined(both[BASELINE], both[CANDIDATE]) if sides.saved else job.recording

        stopped_early = _measure(job, whole, rules)
        seconds = job.budget.spent()
    # Again, as a server tells its model only once it has been asked.
    warnings = _comparable(both, allow_mismatch) if sides.saved else []
    if not sides.saved and two_builds(sides.live[BASELINE], sides.live[CANDIDATE]):
        warnings += shared_library(job.recording)
    return Measured(whole(), seconds, stopped_early, job.folder, warnings)


def _measure(job: Job, whole: Callable[[], Recording], rules: Rules) -> bool:
    """True if it stopped before the budget's end."""

    def broken() -> bool:
        return any(run.status != "ok" for run in whole().runs)

    def clear() -> bool:
        if broken():
            return True
        if not rules.early_stop:
            return False
        verdict = decide(whole(), rules, job.budget.spent(), final=False)
        outcomes = {check.name: check.outcome for check in verdict.checks}
        # Speed is what the reader came for, whatever else has failed. After less work it would mean nothing.
        waits = outcomes.get("work") != "regression" and "inconclusive" in map(outcomes.get, ("gen_tps", "min-ratio"))
        return verdict.outcome != "inconclusive" and not waits

    stopped = False

    def until() -> bool:
        nonlocal stopped
        while CANDIDATE in job.fleet.loaded and (short := full_answer_to_retry(whole())):
            serial = _RETRY_SERIALS + len(job.recording.slices)
            job.slicer.take(CANDIDATE, -1, serial, short.asked_tokens, kind="full")
        stopped = clear()
        return stopped

    while True:
        stopped = False
        job.measure(list(job.plan.commands), until=until)
        # The last processes' memory is read only now, and may have reopened the question.
        if not stopped or clear() or job.remaining() <= 0:
            return stopped and clear()


def _comparable(both: dict[str, Recording], allow_mismatch: bool) -> list[str]:
    warnings = []
    if found := mismatches(both[BASELINE], both[CANDIDATE]):
        text = f"The sides are not comparable: they differ in {'; '.join(found)}."
        if not allow_mismatch:
            raise UserError(f"{text} Record the baseline again like the candidate, or pass --allow-mismatch.")
        warnings.append(text)
    if unknown := unverified(both[BASELINE], both[CANDIDATE]):
        warnings.append(f"It is not known whether the sides had the same {' and '.join(unknown)}.")
    return warnings
