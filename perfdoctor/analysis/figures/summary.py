"""One run's figures, from its slices and samples."""

from statistics import median

from perfdoctor.analysis.figures.gpu_load import add_gpu_load
from perfdoctor.analysis.figures.ratios import level
from perfdoctor.analysis.figures.usage import usage_by_phase
from perfdoctor.analysis.figures.waits import wait_in, with_activity
from perfdoctor.analysis.rounds.activity import activity_in
from perfdoctor.analysis.rounds.breakdown import add_breakdown
from perfdoctor.record.recording import Answer, Metric, Recording, Run
from perfdoctor.record.result import LONG_ANSWER, RunSummary
from perfdoctor.settings.descriptions import about


def summarise(recording: Recording, run: Run) -> RunSummary:
    summary = RunSummary(
        run.name,
        run.engine,
        run.status,
        run.reason,
        run.last_lines,
        run.command,
        python_profile=run.python_profile,
        facts=with_activity(run),
        traffic=run.traffic,
        depth=recording.profile.depth if run.depth is None and recording.profile else run.depth,
        line=run.line,
        varied=run.varied,
        turned_away=run.turned_away,
        source=run.source or _file_in_name(run),
    )
    slices = [piece for piece in recording.slices if piece.run == run.name]
    compared = [piece for piece in slices if piece.stage == "compare" and piece.kind != "warmup"]
    summary.asked = activity_in(run, recording.profile, compared)
    summary.wait = wait_in(recording, run, summary, slices)
    summary.tokens_generated = sum(answer.gen_tokens for piece in slices for answer in piece.answers)
    if recording.samples:
        summary.usage = usage_by_phase(recording.samples, run.name)
    if generating := summary.usage.get("generation"):
        summary.cpu_per_core = generating.cpu_per_core
    add_gpu_load(summary, recording, run)
    if run.loads:
        summary.load_ms = 1000 * median(load.seconds for load in run.loads)
        peaks = [load.peak_memory_mib for load in run.loads if load.peak_memory_mib]
        summary.peak_memory_mib = median(peaks) if peaks else None

    if not compared:
        return summary
    # A process's first request pays for more than its prompt, but the budget may have held no other new one.
    fresh = ("timed",) if any(piece.fresh for piece in compared) or not _is_shallow(recording) else ("warmup",)
    rounds = [piece.round for piece in compared if piece.round]
    answers = [each.answer for requests in rounds for each in requests] or [piece.answer for piece in compared]
    summary.slices = len(compared)
    summary.gen_tps, summary.gen_tps_low, summary.gen_tps_high = _level(recording, run, "gen_tps")
    summary.prompt_tps = _level(recording, run, "prompt_tps", fresh)[0]
    summary.ttft_ms = _level(recording, run, "ttft_ms", fresh)[0]
    if any(each.inputs for requests in rounds for each in requests):
        summary.prompt_tps, answers = summary.gen_tps, []
    summary.gen_tokens = max((answer.gen_tokens for answer in answers), default=None)
    if counts := sorted(answer.prompt_tokens for answer in answers if answer.prompt_tokens):
        summary.prompt_tokens = counts[len(counts) // 2]
    if full := [s for piece in compared if piece.kind == "full" and (s := piece.answer.token_seconds)]:
        summary.full_gen_tps = 1 / median(full)
    if rounds and recording.profile:
        summary.total_tps = _level(recording, run, "total_tps")[0]
        add_breakdown(summary, rounds, by_turn=recording.profile.turns > 1 or bool(recording.profile.calls))
    if drafted := sum(answer.drafted or 0 for answer in answers):
        summary.draft_acceptance = sum(answer.accepted or 0 for answer in answers) / drafted
    summary.token_ms = _percentiles(answers)
    # Some of a front end's work grows with the answer, which only a long one shows.
    long = [answer for answer in answers if answer.gen_tokens >= LONG_ANSWER]
    summary.overhead_ms = overhead_ms(long or answers)
    return summary


def overhead_ms(answers: list[Answer]) -> float | None:
    """Time a token that the engine's own clock does not see."""
    timed = [(a.token_seconds, 1 / a.reported_gen_tps) for a in answers if a.token_seconds and a.reported_gen_tps]
    if not timed:
        return None
    # As a share of each slice, which holds still while the machine's speed drifts.
    share = median(1 - theirs / ours for ours, theirs in timed)
    return 1000 * max(0.0, share) * median(ours for ours, _ in timed)


def _is_shallow(recording: Recording) -> bool:
    return recording.profile is not None and not recording.profile.depth and not any(r.depth for r in recording.runs)


def _level(
    recording: Recording, run: Run, metric: Metric, kinds: tuple[str, ...] = ("timed", "full")
) -> tuple[float | None, float | None, float | None]:
    return level(recording, run.name, metric, kinds=kinds) or (None, None, None)


def _percentiles(answers: list[Answer]) -> dict[str, float]:
    waits = sorted(
        1000 * (after - before) / count
        for answer in answers
        for before, after, count in zip(answer.times, answer.times[1:], answer.tokens[1:], strict=False)
        if count > 0
    )
    if not waits:
        return {}
    shares = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}
    return {name: waits[min(len(waits) - 1, int(share * len(waits)))] for name, share in shares.items()}


def _file_in_name(run: Run) -> str | None:
    """Return the log of a run that an older recording names FILE#2."""
    file, _, number = run.name.rpartition("#")
    return file if file and number.isdecimal() and about(run.engine).source == "log" else None
