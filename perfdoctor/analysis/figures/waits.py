"""A run's wait: from its log where that holds the user's requests, and otherwise from its slices."""

from copy import deepcopy
from dataclasses import replace

from perfdoctor.logs.read import stored_activity
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Recording, Run, Slice
from perfdoctor.record.result import RunSummary
from perfdoctor.record.wait import Wait, wait_of
from perfdoctor.settings.descriptions import about
from perfdoctor.settings.hosts import host_of


def with_activity(run: Run) -> Facts:
    """Recordings from before the wait was counted still hold the lines."""
    if run.facts.activity or about(run.engine).source != "log" or not run.log:
        return run.facts
    return replace(run.facts, activity=deepcopy(stored_activity(run.log)))


def wait_in(recording: Recording, run: Run, summary: RunSummary, slices: list[Slice]) -> Wait:
    facts, loading = summary.facts, round(sum(load.seconds for load in run.loads), 3) or None
    if summary.asked:
        return replace(wait_of(summary.asked), loads=len(run.loads) or None, load_s=loading)
    logged = any(each.facts.activity and each.facts.activity.requests for each in recording.runs)
    if recording.kind == "watch" and logged and not facts.activity:
        return Wait()  # this client's requests are among those of the server's log
    if facts.activity and (facts.activity.requests or not slices):
        return wait_of(facts.activity)
    answers = [answer for piece in slices for answer in piece.answers if answer.times]
    wait = Wait(len(answers) or facts.requests * (not host_of(facts).is_benchmark) or None, len(run.loads) or None)
    wait.load_s = loading
    if answers:
        wait.prompt_s = round(sum(answer.times[0] for answer in answers), 3)
        wait.generation_s = round(sum(answer.times[-1] - answer.times[0] for answer in answers), 3)
    return wait
