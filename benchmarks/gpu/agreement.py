"""Sets perfdoctor's GPU figures beside nvidia-smi's over the same seconds."""

from statistics import fmean

from benchmarks.gpu.product import Json, Measured
from benchmarks.gpu.rows import Row, judged

_BUSY_POINTS = 5
_MEMORY_MIB = 64
# A reading is the mean of the driver's last finished period, of up to a second, so it can hold work that is this old.
_SETTLING_SECONDS = 2.0
_GAP_SECONDS = 0.2  # answers that follow each other within this are one stretch
_LEAST_READINGS = 3


def gpu_rows(measured: Measured, run: Json, card: int | None) -> list[Row]:
    busy = f"{run['name']}: GPU busy", f"within {_BUSY_POINTS} points of nvidia-smi"
    memory = f"{run['name']}: GPU memory", f"within {_MEMORY_MIB} MiB of nvidia-smi"
    if card is None:
        return [Row(*check, "no card", "not checked") for check in (busy, memory)]
    spans = stretches(measured.slices, run["name"])
    theirs = [r for r in measured.smi if any(start + _SETTLING_SECONDS <= r.time <= end for start, end in spans)]
    gpus = run["usage"].get("generation", {}).get("gpus")
    if run["gpus_used"] != [card] or not run["gpu_busy"] or not gpus:
        trouble = f"gpus_used is {run['gpus_used']} and gpu_busy {run['gpu_busy']}, on card {card}"
    elif len(theirs) < _LEAST_READINGS:
        trouble = f"only {len(theirs)} readings of nvidia-smi fall in a stretch of the run's own"
    else:
        return [
            _close(busy, run["gpu_busy"][card], fmean(r.busy for r in theirs), _BUSY_POINTS),
            _close(memory, gpus[card]["memory_mib"], max(r.memory_mib for r in theirs), _MEMORY_MIB),
        ]
    return [judged(*check, trouble, False) for check in (busy, memory)]


def stretches(slices: list[Json], name: str) -> list[tuple[float, float]]:
    """The wall-clock spans in which a run generated with the card to itself.

    They are counted back from when each slice was written, since llama-cli may load again after a slice's `at`.
    """
    spans: list[tuple[float, float]] = []
    for piece in slices:
        times = piece["answer"]["times"]
        if piece["run"] == name and piece["kind"] != "timed" and times and "written" in piece:
            start, end = piece["written"] - (times[-1] - times[0]), piece["written"]
            spans.append((spans.pop()[0] if spans and start - spans[-1][1] < _GAP_SECONDS else start, end))
    return spans


def _close(check: tuple[str, str], ours: float | None, theirs: float, within: float) -> Row:
    if ours is None:
        return judged(*check, f"unknown against {theirs:,.0f}", False)
    return judged(*check, f"{ours:,.0f} against {theirs:,.0f}", abs(ours - theirs) <= within)
