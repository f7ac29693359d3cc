"""The gates that lead from the accepted point to the latest one."""

from dataclasses import dataclass

from perfdoctor.record.history import Entry, History

_JOBS_SEARCHED = 100  # for each job's predecessor


@dataclass
class Lineage:
    jobs: list[Entry]  # oldest first, ending in the latest gate
    accepted: Entry | None  # whose candidate is the point that they start from; otherwise that is the first's baseline
    is_unbroken: bool  # every baseline is known to be the candidate before it


def lineage_of(latest: Entry, history: History) -> Lineage:
    """Follow baselines back to candidates. A rival for the same baseline, or a repeated job, is no ancestor."""
    earlier = [job for job in history.entries if job.baseline and job.id != latest.id and job.did_the_work_of(latest)]
    accepted_at = _accepted_at(history)
    jobs, is_unbroken = [latest], True
    while found := _predecessor(jobs[-1], earlier):
        index, is_sure = found
        is_unbroken = is_unbroken and is_sure
        if accepted_at is not None and earlier[index].date <= accepted_at:
            return Lineage(jobs[::-1], earlier[index], is_unbroken)
        jobs.append(earlier[index])
        del earlier[index:]
    return Lineage(jobs[::-1], None, is_unbroken)


def _accepted_at(history: History) -> str | None:
    """Return when the accepted label was last measured before it was accepted, on whichever machine."""
    if not history.acceptances:
        return None
    acceptance = history.acceptances[-1]
    dates = [entry.date for entry in history.entries if entry.label == acceptance.accepted]
    return max((date for date in dates if date <= acceptance.date), default=max(dates, default=acceptance.date))


def _predecessor(job: Entry, earlier: list[Entry]) -> tuple[int, bool] | None:
    """Return the place of the job that made this one's baseline, and whether that is known or only likely."""
    baseline, likely = job.baseline, None
    for index in reversed(range(len(earlier))[-_JOBS_SEARCHED:]):
        other = earlier[index]
        if not baseline or not other.baseline or other.candidate.settings != baseline.settings:
            continue
        is_told_apart = not other.baseline.is_same_as(other.candidate)
        if is_told_apart and other.candidate.is_same_as(baseline):
            return index, job.paired and other.paired
        is_rival = is_told_apart and other.baseline.is_same_as(baseline)
        if likely is None and not is_rival:
            likely = index
    return None if likely is None else (likely, False)
