"""A figure along depth, along a varied setting, or along the turns of a conversation."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from perfdoctor.record.result import Result, RunSummary
from perfdoctor.reports.breakdown import by_depth
from perfdoctor.reports.page.axis import Axis
from perfdoctor.reports.phrases import setting_value

_MOST_TICKS = 9


@dataclass
class Point:
    x: float
    y: float
    low: float | None = None
    high: float | None = None


@dataclass
class Curves:
    title: str
    along: str
    lines: dict[str, list[Point]]  # by name, from the left

    @property
    def x(self) -> Axis:
        places = [point.x for line in self.lines.values() for point in line]
        return Axis(min(places), max(places))

    @property
    def y(self) -> Axis:
        return Axis(0.0, 1.15 * max(point.y for line in self.lines.values() for point in line))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The values that were measured, where they are few and far enough apart to read."""
        places, axis = sorted({point.x for line in self.lines.values() for point in line}), self.x
        ticks = [(axis.at(place), f"{place:,g}") for place in places]
        crowded = any(right[0] - left[0] < 100 / _MOST_TICKS for left, right in pairwise(ticks))
        return axis.ticks if crowded else ticks


def sweep_curves(result: Result) -> list[Curves]:
    """Along depth if that is swept, and otherwise along each setting whose values are numbers."""
    runs = [run for run in result.runs if run.gen_tps]
    if lines := by_depth(result):
        return _rates("depth in tokens", lines, lambda run: run.depth or 0)
    labels = [label for label in (runs[0].varied if runs else {}) if all(_is_number(r.varied.get(label)) for r in runs)]
    return [curves for label in labels for curves in _along_setting(runs, label)]


def turn_curves(result: Result) -> list[Curves]:
    lines = {run.name: [Point(each.turn, each.ttft_ms) for each in run.turns if each.ttft_ms] for run in result.runs}
    return _drawable([Curves("First token, in ms", "turn", lines)])


def _along_setting(runs: list[RunSummary], label: str) -> list[Curves]:
    lines: dict[str, list[RunSummary]] = {}
    for run in sorted(runs, key=lambda run: run.varied[label]):
        own = f"{label}={setting_value(run.varied[label])}"
        lines.setdefault(" ".join(word for word in run.name.split(" ") if word != own), []).append(run)
    return _rates(label, lines, lambda run: run.varied[label])


def _rates(along: str, lines: dict[str, list[RunSummary]], place: Callable[[RunSummary], float]) -> list[Curves]:
    generation, prompt = Curves("Generation, in t/s", along, {}), Curves("Prompt, in t/s", along, {})
    for name, runs in lines.items():
        generation.lines[name] = [Point(place(r), r.gen_tps, r.gen_tps_low, r.gen_tps_high) for r in runs if r.gen_tps]
        prompt.lines[name] = [Point(place(run), run.prompt_tps) for run in runs if run.prompt_tps]
    return _drawable([generation, prompt])


def _drawable(charts: list[Curves]) -> list[Curves]:
    return [chart for chart in charts if any(len(line) > 1 for line in chart.lines.values())]


def _is_number(value: Any) -> bool:
    """-1, which stands for all layers or for no limit, has no place on an axis."""
    return type(value) in (int, float) and value >= 0
