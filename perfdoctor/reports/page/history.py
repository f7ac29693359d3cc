"""A history as a page."""

from dataclasses import dataclass
from functools import cached_property

from perfdoctor.record.series import Series, Timeline
from perfdoctor.reports import trends
from perfdoctor.reports.page.axis import Axis
from perfdoctor.reports.page.templating import templates

_HEADROOM = 1.04
_MOST_DOTS = 500  # beyond this, the points are one line without tooltips


@dataclass
class Chart:
    series: Series

    @cached_property
    def x(self) -> Axis:
        return Axis(-0.5, len(self.series.points) - 0.5)

    @cached_property
    def y(self) -> Axis:
        values = [point.value for point in self.series.points]
        return Axis(min(values) / _HEADROOM, max(values) * _HEADROOM)

    @property
    def has_dots(self) -> bool:
        return len(self.series.points) <= _MOST_DOTS

    def path(self, figure: str) -> str:
        """Return a line through one figure of every point, in a box of 100 by 100."""
        values = (getattr(point, figure) for point in self.series.points)
        return "M" + "L".join(f"{self.x.at(at):g} {100 - self.y.at(value):.1f}" for at, value in enumerate(values))


def as_history_page(timeline: Timeline) -> str:
    charts = [Chart(series) for series in timeline.series]
    return templates().get_template("history.html").render(timeline=timeline, charts=charts, words=trends)
