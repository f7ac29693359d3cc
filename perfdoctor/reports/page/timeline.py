"""Phases, tokens, cores and GPUs on one time axis. Its size is the same for any length of recording."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from perfdoctor.analysis.figures.arrivals import Arrivals, arrival_times
from perfdoctor.record.recording import Recording
from perfdoctor.record.samples import Sample
from perfdoctor.reports.page.axis import Axis

COLUMNS = 480
SHADES = 6
_MAX_CORE_ROWS = 32
_MAX_LANES = 12
_MAX_GPUS = 16
_MOST_TICKS = 700
_CLOSE_UP_BLOCKS = 2
# Where a phase's band begins in its lane, and its height: they differ in shape, not only in colour.
_BANDS = {"load": (44, 12), "prompt": (28, 44), "generation": (8, 84)}


@dataclass
class Lane:
    name: str
    phases: dict[str, str]  # SVG paths, COLUMNS wide and 100 high
    ticks: str


@dataclass
class Timeline:
    axis: Axis
    lanes: list[Lane] = field(default_factory=list)
    rate: str = ""
    top_rate: float = 0.0
    cores: int = 0
    cores_a_row: int = 1
    core_rows: int = 0
    shades: dict[int, str] = field(default_factory=dict)  # paths of the heat map, one row a unit
    unsampled: str = ""  # a line through the stretches with no reading, which must not look idle
    gpus: dict[int, str] = field(default_factory=dict)


def timelines(recording: Recording) -> tuple[Timeline | None, Timeline | None]:
    """The whole recording, and a stretch of it short enough that single tokens show."""
    arrivals = _by_request(arrival_times(recording))
    whole = [time for each in recording.samples for time in (each.at, each.at + each.seconds)] + _bounds(arrivals)
    few = _bounds(_a_few_blocks(arrivals, recording.samples))
    return _timeline(recording, arrivals, whole), _timeline(recording, arrivals, few)


def _by_request(arrivals: Arrivals) -> Arrivals:
    """A round is drawn as all of its requests."""
    found = [(piece, times) for piece, times in arrivals if not piece.round]
    for piece, _ in arrivals:
        for each in (each for each in piece.round if each.answer.times):
            times = [piece.at + each.at + time for time in each.answer.times]
            found.append((replace(piece, answer=each.answer), times))
    return found


def _bounds(arrivals: Arrivals) -> list[float]:
    return [time for piece, times in arrivals for time in (times[0] - piece.answer.times[0], times[-1])]


def _a_few_blocks(arrivals: Arrivals, samples: list[Sample]) -> Arrivals:
    """Those with the most slices sampled, so that the cores show under the tokens."""
    timed = [(piece, times) for piece, times in arrivals if piece.stage == "compare" and piece.kind == "timed"]
    blocks = sorted({piece.block for piece, _ in timed if piece.visit == timed[0][0].visit})
    if len(blocks) <= _CLOSE_UP_BLOCKS:
        return []
    read = sorted(each.at + each.seconds / 2 for each in samples if each.phase == "generation" and each.cpu_per_core)
    sampled = Counter(p.block for p, times in timed if bisect_left(read, times[0]) < bisect_left(read, times[-1]))
    stretches = [blocks[first : first + _CLOSE_UP_BLOCKS] for first in range(1, len(blocks) - _CLOSE_UP_BLOCKS + 1)]
    chosen = max(stretches, key=lambda stretch: sum(sampled[block] for block in stretch))
    # One at a time, the slices of a block lie a whole load apart.
    return [(p, times) for p, times in timed if p.block in chosen and (p.side_by_side or p.run == timed[0][0].run)]


def _timeline(recording: Recording, arrivals: Arrivals, bounds: list[float]) -> Timeline | None:
    axis = Axis(min(bounds, default=0), max(bounds, default=0))
    if not axis.high > axis.low:
        return None
    samples = [each for each in recording.samples if each.at < axis.high and each.at + each.seconds > axis.low]
    arrivals = [(piece, times) for piece, times in arrivals if times[0] <= axis.high and times[-1] >= axis.low]
    timeline = Timeline(axis, _lanes(recording, samples, arrivals, axis))
    _add_rate(timeline, arrivals)
    _add_cores(timeline, samples)
    for index, busy in enumerate(_columns([(s, [gpu.busy for gpu in s.gpus[:_MAX_GPUS]]) for s in samples], axis)):
        if not np.isnan(busy).all():
            timeline.gpus[index] = _area(busy, 100)
    return timeline


def _lanes(recording: Recording, samples: list[Sample], arrivals: Arrivals, axis: Axis) -> list[Lane]:
    lane_of: dict[str | None, str] = {run.name: "experiments" if run.trial_of else run.name for run in recording.runs}
    with_ticks = sum(len(times) for _, times in arrivals) <= _MOST_TICKS
    # The sampler skips some short spans, but the slices know their own.
    spans = [(each.run, each.phase, each.at, each.at + each.seconds) for each in samples]
    for piece, times in arrivals:
        spans.append((piece.run, "prompt", times[0] - piece.answer.times[0], times[0]))
        spans.append((piece.run, "generation", times[0], times[-1]))
    lanes = []
    for name in list(dict.fromkeys(lane_of.values()))[:_MAX_LANES]:
        phases = {}
        for phase, (top, height) in _BANDS.items():
            covered = np.zeros(2 * COLUMNS, bool)
            for run, kind, start, end in spans:
                if kind == phase and lane_of.get(run) == name:
                    covered[_cells(start, end, axis, 2 * COLUMNS)] = True
            stretches = [(start / 2, length / 2) for start, length, on in _stretches(covered) if on]
            phases[phase] = "".join(f"M{x:g} {top}h{width:g}v{height}h-{width:g}z" for x, width in stretches)
        mine = [time for piece, times in arrivals if with_ticks and lane_of[piece.run] == name for time in times]
        ticks = "".join(f"M{axis.at(time) * COLUMNS / 100:.2f} 8V92" for time in mine if axis.low <= time <= axis.high)
        if ticks or any(phases.values()):
            lanes.append(Lane(name, phases, ticks))
    return lanes


def _add_rate(timeline: Timeline, arrivals: Arrivals) -> None:
    rates = np.full(COLUMNS, np.nan)
    for piece, times in arrivals:
        if seconds := piece.answer.token_seconds:
            rates[_cells(times[0], times[-1], timeline.axis, COLUMNS)] = 1 / seconds
    if not np.isnan(rates).all():
        # One short answer that came in a burst must not flatten all the others.
        timeline.top_rate = min(float(np.nanmax(rates)), 1.5 * float(np.nanpercentile(rates, 90)))
        timeline.rate = _area(rates, timeline.top_rate)


def _add_cores(timeline: Timeline, samples: list[Sample]) -> None:
    loads = _columns([(each, each.cpu_per_core or []) for each in samples], timeline.axis)
    if not len(loads):
        return
    timeline.cores, timeline.cores_a_row = len(loads), -(-len(loads) // _MAX_CORE_ROWS)
    # The busiest of a group, because a mean would hide the one core that holds everything up.
    rows = np.fmax.reduceat(loads, range(0, len(loads), timeline.cores_a_row))
    timeline.core_rows = len(rows)
    gaps = [(x, width) for x, width, unread in _stretches(np.isnan(rows).all(axis=0)) if unread]
    timeline.unsampled = "".join(f"M{x} {len(rows) / 2:g}h{width}" for x, width in gaps)
    for y, row in enumerate(np.rint(np.nan_to_num(rows).clip(0, 100) * SHADES / 100).astype(int)):
        for x, width, shade in _stretches(row):
            if shade:
                timeline.shades[shade] = timeline.shades.get(shade, "") + f"M{x} {y}h{width}v.9h-{width}z"


def _columns(readings: list[tuple[Sample, list[Any]]], axis: Axis) -> Any:
    """For each device a row of time-weighted means, NaN where nothing was read."""
    devices = max((len(values) for _, values in readings), default=0)
    sums, weights = np.zeros((2, devices, COLUMNS))
    edges = np.linspace(axis.low, axis.high, COLUMNS + 1)
    for sample, values in readings:
        if values:
            cells = _cells(sample.at, sample.at + sample.seconds, axis, COLUMNS)
            overlap = np.diff(edges[cells.start : cells.stop + 1].clip(sample.at, sample.at + sample.seconds))
            read = np.array(values, float)
            sums[: len(values), cells] += np.outer(np.nan_to_num(read), overlap)
            weights[: len(values), cells] += np.outer(~np.isnan(read), overlap)
    return sums / np.where(weights > 0, weights, np.nan)


def _cells(start: float, end: float, axis: Axis, count: int) -> slice:
    first = min(count - 1, int(axis.at(start) * count / 100))
    return slice(first, max(first + 1, round(axis.at(end) * count / 100)))


def _stretches(values: Any) -> list[tuple[int, int, Any]]:
    """Runs of one value, as start, length and value."""
    found, start = [], 0
    for value, same in groupby(values.tolist()):
        found.append((start, length := len(list(same)), value))
        start += length
    return found


def _area(values: Any, top: float) -> str:
    heights = np.rint(100 * np.nan_to_num(values / top).clip(0, 1)).astype(int)
    return "".join(f"M{x} 100v-{height}h{width}V100z" for x, width, height in _stretches(heights) if height)
