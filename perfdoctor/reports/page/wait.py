"""The split of the wait as bars, and each load and request on a timeline."""

from dataclasses import dataclass, field

from perfdoctor.record.activity import Span
from perfdoctor.record.result import Result
from perfdoctor.record.wait import PARTS, spoken
from perfdoctor.reports.page.axis import Axis
from perfdoctor.reports.page.bars import Bar, Bars
from perfdoctor.reports.wait import LABELS, parts_of

_MOST_ROWS = 8
_THINNEST = 0.12  # percent of the axis


@dataclass
class Box:
    part: str
    row: int
    left: float
    width: float
    title: str


@dataclass
class Lane:
    name: str
    rows: int
    boxes: list[Box] = field(default_factory=list)


@dataclass
class Traffic:
    axis: Axis
    unit: str
    lanes: list[Lane]
    parts: list[str]
    stamped: bool  # otherwise the spans are laid end to end
    partial: bool


def split(result: Result) -> tuple[Bars, str] | None:
    parts = parts_of(result)
    if len(parts) < 2:
        return None
    longest = max(part.seconds for part in parts)
    unit, seconds = _unit(longest)
    bars = [
        Bar(part.label, f"wait {part.label}", 0, part.seconds / seconds, spoken(part.seconds), part.detail)
        for part in parts
    ]
    return Bars(Axis(0, 1.03 * longest / seconds), bars), unit


def traffic(result: Result) -> Traffic | None:
    active = {run.name: activity for run in result.runs if (activity := run.facts.activity)}
    sources = {run.name: run.source or run.name for run in result.runs}
    spans = sorted(
        ((name, span) for name, activity in active.items() for span in activity.spans if span.seconds > 0),
        key=lambda pair: (sources[pair[0]], pair[1].order),
    )
    if len(spans) < 2:
        return None
    stamped = 2 * sum(span.end is not None for _, span in spans) > len(spans)
    placed: list[tuple[float, str, Span]] = []
    end = 0.0
    for name, span in spans:
        end = span.end if stamped and span.end is not None else end + span.seconds
        placed.append((end - span.seconds, name, span))
    first, last = min(start for start, _, _ in placed), max(start + span.seconds for start, _, span in placed)
    unit, seconds = _unit(last - first)
    axis = Axis(0, (last - first) / seconds)
    ends: dict[str, list[float]] = {}
    lanes = {name: Lane(name, 1) for name, _ in spans}
    for start, name, span in sorted(placed, key=lambda each: each[0]):
        # Request lines are stamped to the second, so a smaller overlap may be none.
        row = _free_row(ends.setdefault(name, []), start + min(1.0, span.seconds / 2), start + span.seconds)
        lanes[name].rows = max(lanes[name].rows, row + 1)
        for part, length in _parts(span, span.reread in active[name].sure_rereads):
            left, right = (axis.at((at - first) / seconds) for at in (start, start + length))
            width = round(max(_THINNEST, right - left), 3)
            lanes[name].boxes.append(Box(part, row, min(left, 100 - width), width, f"{part}, {spoken(length)}"))
            start += length
    shown = {box.part for lane in lanes.values() for box in lane.boxes}
    partial = any(len(each.spans) < each.requests for each in active.values())
    return Traffic(axis, unit, list(lanes.values()), [it for it in LABELS.values() if it in shown], stamped, partial)


def _parts(span: Span, reread: bool) -> list[tuple[str, float]]:
    lengths = {part: getattr(span, part) for part in PARTS}
    if not reread:
        lengths["prompt_s"] += lengths.pop("reread_s")
    return [(LABELS[part], length) for part, length in lengths.items() if length > 0]


def _free_row(ends: list[float], start: float, end: float) -> int:
    row = next((row for row, taken in enumerate(ends) if taken <= start), None)
    if row is None and len(ends) < _MOST_ROWS:
        ends.append(end)
        return len(ends) - 1
    row = ends.index(min(ends)) if row is None else row
    ends[row] = end
    return row


def _unit(longest: float) -> tuple[str, float]:
    return ("hours", 3600.0) if longest > 10800 else ("minutes", 60.0) if longest > 300 else ("seconds", 1.0)
