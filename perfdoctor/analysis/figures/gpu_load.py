"""A run's own load on the GPUs.

A driver's busy percent is a mean over its last finished period, of up to a second. A reading can therefore hold what
the card did two seconds before, which is many slices of other runs. It counts only if the run was alone for that long.
"""

from collections.abc import Iterator
from dataclasses import replace

from perfdoctor.analysis.figures.arrivals import arrival_times
from perfdoctor.analysis.figures.usage import usage_by_phase
from perfdoctor.record.recording import Recording, Run, Slice
from perfdoctor.record.result import Result, RunSummary
from perfdoctor.record.samples import Phase, Sample
from perfdoctor.settings.descriptions import about
from perfdoctor.state.cards import cards_of, on_cpu_alone, working_devices
from perfdoctor.state.case import Case

SETTLING_SECONDS = 2.0
# A reading follows the end of its span by the time that the driver, or on a Mac ioreg, takes to answer.
_READING_SECONDS = 0.1
_BREAK_SECONDS = 0.2
_AWAKE_PERCENT = 10


def add_gpu_load(summary: RunSummary, recording: Recording, run: Run) -> None:
    """Fills in `gpus_used` and `gpu_busy`, and takes every blended figure out of `usage`."""
    read = any(sample.gpus for sample in summary.usage.values())
    # A watched server takes turns with no other run.
    if read and recording.kind != "watch":
        settled = usage_by_phase(_settled(recording, run.name), run.name)
        for phase, total in summary.usage.items():
            blended = [replace(gpu, busy=None, memory_busy=None, power_w=None) for gpu in total.gpus]
            total.gpus = settled[phase].gpus if phase in settled else blended
    case = Case(summary, host=None if about(run.engine).source == "log" else recording.host)
    generating = summary.usage.get("generation")
    busy = [gpu.busy for gpu in generating.gpus] if generating else []
    if case.host and run.status != "skipped":
        summary.gpus_used = [] if on_cpu_alone(case) else _cards_used(case, recording, run, busy)
    if summary.gpus_used != [] and any(percent is not None for percent in busy):
        summary.gpu_busy = busy


def unknown_gpu_load(recording: Recording, result: Result) -> Iterator[str]:
    """Why a run that may use a GPU has no figure for it."""
    if not recording.host or not recording.host.gpus:
        return
    runs = [run for run in result.runs if run.gen_tps and run.gpus_used != [] and run.own_gpu_busy is None]
    readable = {index for each in recording.samples for index, gpu in enumerate(each.gpus) if gpu.busy is not None}
    reasons: dict[str, list[str]] = {}
    for run in runs:
        if not readable or (run.gpus_used and not readable & set(run.gpus_used)):
            reason = "the driver does not report it"
        elif run.gpu_busy is None:
            reason = "it takes 3 s of unbroken, streamed generation from each run. A --budget under 20 lacks the time"
        else:
            reason = "nothing shows which card is used"
        reasons.setdefault(reason, []).append(run.name)
    for reason, names in reasons.items():
        yield f"GPU busy is unknown for {', '.join(names)}: {reason}."


def _cards_used(case: Case, recording: Recording, run: Run, busy: list[float | None]) -> list[int] | None:
    """By the run's log and flags; failing those, by the driver's list of processes, or by the cards that woke."""
    told = cards_of(case)
    count = len(working_devices(case))
    if told is not None and (count or not run.gpus_opened):
        return told
    least = [min(column) for column in zip(*_busy_rows(recording.samples, len(busy)), strict=True)]
    woke = [i for i, (now, low) in enumerate(zip(busy, least, strict=False)) if (now or 0) - low >= _AWAKE_PERCENT]
    return next((cards for cards in (run.gpus_opened, woke) if cards and count in (0, len(cards))), None)


def _busy_rows(samples: list[Sample], cards: int) -> list[list[float]]:
    rows = (sample.gpus for sample in samples if len(sample.gpus) == cards)
    return [[100.0 if gpu.busy is None else gpu.busy for gpu in row] for row in rows]


def _settled(recording: Recording, name: str) -> list[Sample]:
    stretches = [stretch for stretch in _stretches(recording, name) if stretch[2] - stretch[1] > SETTLING_SECONDS]
    return [
        sample
        for sample in recording.samples
        for phase, begins, ends in stretches
        if (sample.run, sample.phase) == (name, phase)
        and sample.gpus
        and begins + SETTLING_SECONDS <= sample.at + sample.seconds <= ends - _READING_SECONDS
    ]


def _stretches(recording: Recording, name: str) -> list[tuple[Phase, float, float]]:
    """Unbroken work of one kind. Untimed answers that follow each other from the cache are one stretch."""
    found: list[tuple[Phase, float, float]] = []
    last: Slice | None = None
    for piece, times in arrival_times(recording):
        if piece.run == name:
            follows = last and (last.run, last.process) == (name, piece.process) and last.kind != "timed"
            at_once = last and found and times[0] - piece.answer.times[0] - found[-1][2] < _BREAK_SECONDS
            if follows and at_once and last and not last.yardstick_ms and piece.kind == "warmup" and not piece.fresh:
                found[-1] = ("generation", found[-1][1], times[-1])
            else:
                found += [("prompt", times[0] - piece.answer.times[0], times[0]), ("generation", times[0], times[-1])]
        last = piece
    return found
