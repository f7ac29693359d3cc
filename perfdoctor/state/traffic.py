"""What a log's requests waited for, and whether a part of that wait is worth a finding."""

from perfdoctor.record.activity import Activity
from perfdoctor.record.result import RunSummary
from perfdoctor.record.wait import spoken, wait_of
from perfdoctor.state.case import Case

MATTERS = 0.1  # of the whole wait


def activity_of(case: Case) -> Activity | None:
    """None for perfdoctor's own requests, unless they played the user's clients."""
    return case.run.asked if case.measured and not case.watched else case.facts.activity


def same_log(case: Case) -> list[RunSummary]:
    """This run and the other loads of its log."""
    source = case.run.source
    return [case.run, *(peer for peer in case.peers if source and peer.source == source)]


def whole_log(case: Case) -> Activity:
    whole = Activity()
    for run in same_log(case):
        if run.facts.activity:
            whole.absorb(run.facts.activity)
    return whole


def share_of(activity: Activity, seconds: float) -> float:
    return min(1.0, seconds / waited) if (waited := wait_of(activity).seconds) else 0.0


def price(activity: Activity, seconds: float) -> str:
    return f"{spoken(seconds)} of the {spoken(wait_of(activity).seconds)} waited"


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
