"""A run's samples, summed by phase."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from perfdoctor.record.samples import GpuSample, Phase, Sample

# A reading and the seconds that it covers.
Weighted = Sequence[tuple[Any, float]]

_MEANS = ("steal", "process_cpu", "busiest_thread", "main_thread")
_PEAKS = ("threads", "rss_mib", "cpu_quota")
_COUNTS = ("threads_created", "major_faults", "minor_faults")
_GPU_MEANS = ("busy", "memory_busy", "power_w", "clock_mhz")
# A PCIe link narrows and slows when idle, so the best that was seen is the link under load.
_GPU_PEAKS = ("memory_mib", "shared_mib", "max_clock_mhz", "temperature_c", "pcie_gen", "pcie_width")
# Throttle bits flash while clocks change; a reason counts when it holds for this share of the time.
_LASTING = 0.25


def usage_by_phase(samples: Iterable[Sample], run: str) -> dict[Phase, Sample]:
    phases: dict[Phase, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.run == run and sample.seconds > 0:
            phases[sample.phase].append(sample)
    return {phase: summed(members) for phase, members in phases.items()}


def summed(samples: Sequence[Sample]) -> Sample:
    """Rates are time-weighted means and sizes are peaks.

    `seconds` and the counts cover the skipped time too, so a count can be divided by all the tokens of the phase.
    """
    seconds = sum(sample.seconds + sample.skipped_seconds for sample in samples)
    timed = [(sample, sample.seconds) for sample in samples]
    total = Sample(min(sample.at for sample in samples), seconds, samples[0].run, samples[0].phase)
    _fill(total, timed, _MEANS, _PEAKS)
    total.other_cpu = _mean(_but_the_worst(_known(timed, "other_cpu")))
    for name in _COUNTS:
        rate = _rate(_known(timed, name))
        setattr(total, name, None if rate is None else round(rate * seconds))
    throttled = _rate(_known(timed, "throttled_seconds"))
    total.throttled_seconds = None if throttled is None else throttled * seconds
    total.cpu_per_core = [_mean(core) or 0.0 for core in _columns(_known(timed, "cpu_per_core"))] or None
    total.gpus = [_summed_gpu(readings) for readings in _columns(_known(timed, "gpus"))]
    return total


def _but_the_worst(values: Weighted) -> Weighted:
    """Short slices leave only a few samples, and one burst among them is no busy machine."""
    return sorted(values, key=lambda value: value[0] * value[1])[:-1] if len(values) > 2 else values


def _summed_gpu(readings: Weighted) -> GpuSample:
    total = GpuSample()
    _fill(total, readings, _GPU_MEANS, _GPU_PEAKS)
    for reason in sorted({reason for reading, _ in readings for reason in reading.throttle}):
        if (_mean([(reason in reading.throttle, seconds) for reading, seconds in readings]) or 0) >= _LASTING:
            total.throttle.append(reason)
    return total


def _fill(total: Sample | GpuSample, parts: Weighted, means: Iterable[str], peaks: Iterable[str]) -> None:
    for name in means:
        setattr(total, name, _mean(_known(parts, name)))
    for name in peaks:
        setattr(total, name, max((value for value, _ in _known(parts, name)), default=None))


def _known(parts: Weighted, name: str) -> Weighted:
    return [(value, seconds) for part, seconds in parts if (value := getattr(part, name)) is not None]


def _columns(rows: Weighted) -> list[Weighted]:
    width = max((len(row) for row, _ in rows), default=0)
    return [[(row[index], seconds) for row, seconds in rows if index < len(row)] for index in range(width)]


def _mean(values: Weighted) -> float | None:
    return _rate([(value * seconds, seconds) for value, seconds in values])


def _rate(counts: Weighted) -> float | None:
    covered = sum(seconds for _, seconds in counts)
    return float(sum(count for count, _ in counts) / covered) if covered > 0 else None
