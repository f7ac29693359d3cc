"""Entries as series, each with its steps and what differs across them."""

import math
from itertools import pairwise

from perfdoctor.history.accumulated import Accumulated, accumulated
from perfdoctor.history.grouping import OTHER_WORK, differences, threads_of
from perfdoctor.history.lineage import Lineage, lineage_of
from perfdoctor.record.finding import Effect
from perfdoctor.record.history import Entry, History
from perfdoctor.record.recording import RATES, Metric
from perfdoctor.record.series import Point, Series, Step
from perfdoctor.stats.trend import Move, trend_of

# A gate's own interval makes a step only if it lies wholly beyond this factor.
_SURE_IN_A_GATE = 1.02
_REGAINED = 0.75  # of a loss


def series_of(history: History) -> list[Series]:
    """Return a series for each set-up and metric."""
    found = []
    for thread in threads_of(history.entries):
        metrics = dict.fromkeys(metric for entry in thread for metric in entry.candidate.figures)
        if "ttft_ms" in metrics:
            metrics.pop("prompt_tps", None)  # it repeats the first token's news
        lineage = lineage_of(thread[-1], history) if thread[-1].baseline else None
        for metric in metrics:
            entries = [entry for entry in thread if metric in entry.candidate.figures]
            series = _series(entries, metric)
            _add_what_gates_saw(series, entries)
            if lineage and (total := accumulated(lineage, history, metric, _SURE_IN_A_GATE)):
                _add_what_adds_up(series, entries, lineage, total)
            _judge(series)
            found.append(series)
    return found


def gain_of(metric: Metric, step: Step) -> float:
    """Return the step as a logarithm, turned so that more is better."""
    return math.log(step.ratio) if metric in RATES else -math.log(step.ratio)


def _series(entries: list[Entry], metric: Metric) -> Series:
    values = [entry.candidate.figures[metric] for entry in entries]
    trend = trend_of([math.log(value) for value in values], _marks(entries))
    spikes = set(trend.spikes)
    points = [
        Point(entry.label, entry.date or None, value, math.exp(fitted), place in spikes)
        for place, (entry, value, fitted) in enumerate(zip(entries, values, trend.fitted, strict=True))
    ]
    last = entries[-1]
    series = Series(metric, points, noise=trend.noise, machine=last.machine, model=last.model)
    series.workload, series.settings = last.workload, last.candidate.settings
    series.steps = [_step(entries, move) for move in trend.steps]
    series.creeps = [_step(entries, move) for move in trend.creeps]
    series.latest = _step(entries, trend.latest) if trend.latest else None
    return series


def _marks(entries: list[Entry]) -> list[int]:
    """Return the places at which the set-up changed. A new build counts only where most points share theirs."""
    changes = [{each.group for each in differences(*pair)} for pair in pairwise(entries)]
    builds_are_rare = sum("build" in groups for groups in changes) <= len(entries) / 2
    return [at for at, groups in enumerate(changes, start=1) if groups - {"build"} or (groups and builds_are_rare)]


def _step(entries: list[Entry], move: Move) -> Step:
    last, first = entries[move.before], entries[move.after]
    ratio, low, high = map(math.exp, (move.log, move.log - move.margin, move.log + move.margin))
    return Step(
        last.label, first.label, move.before, move.after, ratio, low, high, differences=differences(last, first)
    )


def _add_what_gates_saw(series: Series, entries: list[Entry]) -> None:
    """A gate that measured the last point's build beside its own knows the change between them, free of drift."""
    steps = {step.first_index: step for step in series.steps}
    for place, (last, first) in enumerate(pairwise(entries), start=1):
        seen = first.change_in(series.metric)
        if not (seen and seen.low and seen.high and first.paired and first.baseline):
            continue
        if not first.baseline.is_same_as(last.candidate):
            continue
        is_latest = series.latest is not None and series.latest.first_index == place
        found = series.latest if is_latest else steps.get(place)
        if seen.low > _SURE_IN_A_GATE or seen.high < 1 / _SURE_IN_A_GATE:
            if not any(creep.last_index < place <= creep.first_index for creep in series.creeps):
                steps[place] = Step(last.label, first.label, place - 1, place, seen.ratio, seen.low, seen.high)
                steps[place].differences = differences(last, first)
                series.latest = None if is_latest else series.latest
        elif found:
            found.machine_moved = _rules_out(seen, found)
    series.steps = [steps[place] for place in sorted(steps)]


def _add_what_adds_up(series: Series, entries: list[Entry], lineage: Lineage, total: Accumulated) -> None:
    """The gates' ratios can add up to a sure loss that is lost in the noise of the points themselves."""
    seen, places = total.effect, {entry.id: place for place, entry in enumerate(entries)}
    start, end = places.get((lineage.accepted or lineage.jobs[0]).id, 0), len(entries) - 1
    if not (total.is_surely_beyond and seen.low and seen.high):
        return
    creep = Step(entries[start].label, entries[end].label, start, end, seen.ratio, seen.low, seen.high)
    shown = sum(gain_of(series.metric, move) for move in series.moves if move.first_index > start)
    if shown > gain_of(series.metric, creep) / 2:
        creep.differences = differences(entries[start], entries[end])
        series.creeps.append(creep)


def _rules_out(seen: Effect, step: Step) -> bool:
    """Return whether the gate's interval excludes even half of the step."""
    return bool(seen.low and seen.high and not seen.low <= math.sqrt(step.ratio) <= seen.high)


def _judge(series: Series) -> None:
    later_gain = 0.0  # the most that it rose by at any later time
    for move in reversed(series.moves):
        if move.machine_moved or any(each.group in OTHER_WORK for each in move.differences):
            continue
        gain = gain_of(series.metric, move)
        move.regression = gain < 0
        move.regained = move.regression and later_gain >= -_REGAINED * gain
        if move is not series.latest:
            later_gain = max(0.0, later_gain + gain)
