"""The gates that lead from the accepted point to the latest one."""

from dataclasses import dataclass

from perfdoctor.record.history import Entry, History

_JOBS_SEARCHED = 100  # for each job's predecessor


@dataclass
class Lineage:
    jobs: list[Entry]  # oldest first, ending in the latest gate
    accepted: Entry | None  # the job before the first, if that is why they start there
    is_unbroken: bool  # every baseline is known to be the candidate before it


def lineage_of(latest: Entry, history: History) -> Lineage:
    """Follow baselines back to candidates. A rival for the same baseline, or a repeated job, is no ancestor."""
    earlier = [job for job in history.entries if job.baseline and job.id != latest.id and job.did_the_work_of(latest)]
    jobs, sure_links = [latest], []  # newest first
    while found := _predecessor(jobs[-1], earlier):
        index, is_sure = found
        jobs.append(earlier[index])
        sure_links.append(is_sure)
        del earlier[index:]
    accepted = _accepted_among(jobs[1:], history)
    count = jobs.index(accepted) if accepted else len(jobs)
    return Lineage(jobs[:count][::-1], accepted, all(sure_links[: count - 1]))


def _accepted_among(ancestors: list[Entry], history: History) -> Entry | None:
    """Return the newest that had the label when it was accepted, or else the newest from before that label."""
    if not history.acceptances:
        return None
    label, date = history.acceptances[-1].accepted, history.acceptances[-1].date
    first_measured = next((entry.date for entry in history.entries if entry.label == label), date)
    labelled = (job for job in ancestors if job.label == label and job.date <= date)
    return next(labelled, None) or next((job for job in ancestors if job.date <= first_measured), None)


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
