"""What is to be tried, and in which order."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from perfdoctor.analysis.diagnosis import suspects
from perfdoctor.analysis.one_story import is_stand_in
from perfdoctor.record.change import Change
from perfdoctor.record.recording import Recording


@dataclass
class Suspect:
    cause: str
    run: str
    changes: list[Change]
    behaviour: str | None = None
    likely: bool = False
    weight: float = 0.0  # the share of the time that it is predicted, or guessed, to cost


def queue_of(recording: Recording, runs: list[str], can: Callable[[str, Change], bool]) -> list[Suspect]:
    """The costliest first. A change with a cost of its own comes last, or it would take the credit of a real cure."""
    findings = sorted(suspects(recording), key=lambda finding: (is_stand_in(finding.cause), -finding.weight))
    return [
        Suspect(finding.cause, run, changes, finding.behaviour, finding.status == "likely", finding.weight)
        for run in runs
        for finding in findings
        if finding.run == run and (changes := [change for change in finding.changes if can(run, change)])
    ]


def promise_of(queue: list[Suspect], run: str) -> float:
    """Return the share of a run's time that mending its likely suspects should save, to the nearest tenth."""
    left = math.prod(1 - suspect.weight for suspect in queue if suspect.run == run and suspect.likely)
    return round(1 - left, 1)


def all_at_once(queue: list[Suspect], kept: Change) -> Change:
    """The best guess of each suspect. A mere hint can do harm, so hints are left out while there is better."""
    # A NUMA setting is tried only on pages that were placed for it.
    cures = [suspect for suspect in queue if not is_stand_in(suspect.cause) and suspect.cause != "numa"]
    for suspect in [suspect for suspect in cures if suspect.likely] or cures:
        if not suspect.changes[0].touched & kept.touched:
            kept = kept.then(suspect.changes[0])
    return kept
