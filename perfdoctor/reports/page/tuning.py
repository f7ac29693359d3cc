"""What a tuning tried, as bars on either side of the user's line."""

from perfdoctor.record.tuning import Tuned
from perfdoctor.reports.page.axis import Axis
from perfdoctor.reports.page.bars import Bar, Bars
from perfdoctor.reports.tuning import percent


def tried(tuned: Tuned) -> Bars | None:
    """In percent of gain, in the order of trying. The proof comes last."""
    bars = []
    for each in tuned.tried:
        kind = "unexplained" if each.failure else "fixed" if each.kept else "run"
        figure, detail = ("failed", "") if each.failure else (percent(each.gain), "kept" * each.kept)
        bars.append(_bar(each.change, kind, each.gain or 1.0, figure, detail))
    if tuned.gain:
        bars.append(proof := _bar("the best, on new processes", "part", tuned.gain, percent(tuned.gain), ""))
        if tuned.gain_low and tuned.gain_high:
            proof.interval = 100 * (tuned.gain_low - 1), 100 * (tuned.gain_high - 1)
            proof.detail = f"{percent(tuned.gain_low)} to {percent(tuned.gain_high)}"
    ends = [end for bar in bars for end in (bar.start, bar.end, *(bar.interval or ()))]
    return Bars(Axis(1.05 * min(-5.0, *ends), 1.05 * max(5.0, *ends)), bars) if bars else None


def _bar(label: str, kind: str, gain: float, figure: str, detail: str) -> Bar:
    start, end = sorted((0.0, 100 * (gain - 1)))
    return Bar(label, kind, start, end, figure, detail)
