"""What a reader must know before trusting the figures."""

from collections.abc import Iterator
from itertools import permutations

from perfdoctor.analysis.figures.gpu_load import unknown_gpu_load
from perfdoctor.analysis.figures.ratios import PROCESS_SPREAD
from perfdoctor.analysis.same_work import are_alike, work_of
from perfdoctor.record.number import number
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Recording
from perfdoctor.record.result import Result
from perfdoctor.settings.descriptions import about


def workload(recording: Recording, result: Result) -> str | None:
    timed = [piece for piece in recording.slices if piece.stage == "compare" and piece.kind == "timed"]
    if not timed or not recording.profile:
        return None
    prompt = min((run.prompt_tokens for run in result.runs if run.prompt_tokens), default=None)
    lengths = sorted(piece.asked_tokens for piece in timed)
    schedule = "side by side" if all(piece.side_by_side for piece in timed) else "one at a time"
    parts = [
        f"profile {recording.profile.name}",
        f"{prompt or recording.profile.prompt_tokens}-token prompt",
        f"depth {_span([run.depth or 0 for run in result.runs])}",
        _rounds(recording.profile, lengths) if recording.profile.in_rounds else f"slices of {_span(lengths)} tokens",
    ]
    return ", ".join([*parts, schedule] if len(result.runs) > 1 else parts)


def _span(values: list[int]) -> str:
    return " to ".join(map(str, dict.fromkeys((min(values), max(values)))))


def _rounds(profile: Profile, lengths: list[int]) -> str:
    if profile.calls:
        return f"a replay of {len(profile.calls)} requests"
    clients = f"{profile.clients} client{'s' * (profile.clients > 1)}"
    if profile.task != "generate":
        return f"{clients} with texts to {profile.task}"
    return f"{clients}, {profile.turns} turn{'s' * (profile.turns > 1)}, answers of {_span(lengths)} tokens"


def caveats(recording: Recording, result: Result) -> Iterator[str]:
    if recording.kind in ("compare", "gate") and not recording.finished:
        yield "The measurement was cut short; these figures come from what it had recorded."
    if (asked := recording.asked_profile) and (used := recording.profile):
        yield (
            f"To fit the time, prompts were cut from {asked.prompt_tokens:,} to {used.prompt_tokens:,} tokens and "
            f"answers from {asked.gen_tokens} to {used.gen_tokens}. A larger --budget keeps them whole."
        )
    yield from _unequal_work(recording)
    yield from _of_rounds(recording)
    for run in result.runs:
        if run.facts.script and any(each.kind != "loop" for each in run.facts.script.callbacks):
            yield f"{run.name} was measured inside its script, with callbacks that its Llama() line does not show."
        if run.turned_away:
            yield f"{run.name} was too busy for {run.turned_away} of its requests, which are left out."
    yield from unknown_gpu_load(recording, result)
    timed = [c for c in result.comparisons if c.metric == "gen_tps" and c.low is not None]
    if unpaired := [c.run for c in timed if not c.paired]:
        yield f"Unpaired, so drift of the machine counts as a difference: {', '.join(unpaired)}."
    running = [run.name for run in result.runs if run.gen_tps and about(run.engine).source == "url"]
    if recording.kind != "watch" and any(not c.counts_processes and {c.run, c.against} - {*running} for c in timed):
        yield f"Intervals allow {PROCESS_SPREAD:.0%} a process, as too few were loaded to measure their spread."
    if running and recording.kind != "watch":
        yield f"A running server is judged as the one process that it is: {', '.join(running)}. A restart may differ."
    for run in result.runs:
        if run.long_gen_tps and run.gen_tps and run.long_gen_tps < 0.8 * run.gen_tps:
            yield f"{run.name} averaged {number(run.long_gen_tps)} t/s over one answer of {run.gen_tokens} tokens."
        elif run.gpus_used and run.full_gen_tps and run.gen_tps_high and run.full_gen_tps > 1.05 * run.gen_tps_high:
            yield f"{run.name} gave one whole answer at {number(run.full_gen_tps)} t/s, so short slices understate it."


def _of_rounds(recording: Recording) -> Iterator[str]:
    profile = recording.profile
    if not profile or not profile.in_rounds:
        return
    if profile.task != "generate":
        yield f"The work is to {profile.task} texts, so t/s counts the tokens that were read."
    lengths = [piece.asked_tokens for piece in recording.slices if piece.round and piece.stage == "compare"]
    if lengths and lengths[0] < profile.gen_tokens and profile.task == "generate" and not profile.calls:
        yield f"Answers were cut to {lengths[0]} of {profile.gen_tokens} tokens for the budget, so queues are short."
    if not lengths and any(piece.stage == "compare" for piece in recording.slices):
        yield "The budget held no whole round. Give a larger --budget, or fewer --clients or --turns."


def _unequal_work(recording: Recording) -> Iterator[str]:
    done = {run.name: work for run in recording.user_runs if (work := work_of(recording, run.name))}
    if any(done[a].read_less(done[b]) for a, b in permutations(done, 2) if are_alike(recording, a, b)):
        counts = ", ".join(f"{name} {work.prompt_tokens:.0f}" for name, work in done.items() if work.prompt_tokens)
        yield f"Prompts differ in tokens ({counts}), as under a chat template: first tokens are not like for like."
    for name, work in done.items():
        if work.short > work.answers / 2 or any(map(work.gave_less, done.values())):
            yield f"{name} ended {work.short} of {work.answers} answers early, so it did less work than was asked."
