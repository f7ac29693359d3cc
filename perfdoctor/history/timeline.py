"""A history as its series, with the most pressing one first."""

from perfdoctor.history.series import gain_of, series_of
from perfdoctor.record.history import History
from perfdoctor.record.series import Series, Step, Timeline
from perfdoctor.reports.trends import headline, name_series


def timeline_of(history: History) -> Timeline:
    series = series_of(history)
    name_series(series)
    series.sort(key=_urgency, reverse=True)
    verdict = headline(series, _worst_loss(series[0]) if series else None)
    accepted = history.acceptances[-1].accepted if history.acceptances else None
    return Timeline(verdict, series, accepted, history.warnings)


def _worst_loss(series: Series) -> Step | None:
    """Return the largest loss that still stands. A regression goes before one that the set-up accounts for."""
    losses = [move for move in series.moves if gain_of(series.metric, move) < 0 and not move.regained]
    return max(losses, key=lambda move: (move.regression, -gain_of(series.metric, move)), default=None)


def _urgency(series: Series) -> tuple[bool, bool, str, bool, float, int]:
    """Among the series with a loss, those that were measured on the latest day go first, and generation leads."""
    loss = _worst_loss(series)
    day = (series.points[-1].date or "")[:10]
    size = -gain_of(series.metric, loss) if loss else 0.0
    return bool(loss and loss.regression), bool(loss), day, series.metric == "gen_tps", size, len(series.points)
