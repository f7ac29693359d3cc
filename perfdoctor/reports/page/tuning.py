"""What a tuning tried, as bars on either side of the user's line."""

from perfdoctor.record.tuning import Tuned
from perfdoctor.reports.page.axis import Axis
from perfdoctor.reports.page.bars import Bar, Bars
from perfdoctor.reports.tuning import gain_phrase


def tried(tuned: Tuned) -> Bars | None:
    """In percent faster or sooner, in the order of trying. The proof comes last."""
    bars = []
    for each in tuned.tried:
        kind = "unexplained" if each.failure else "fixed" if each.kept else "run"
        figure, detail = ("failed", "") if each.failure else (gain_phrase(tuned, each.gain), "kept" * each.kept)
        bars.append(_bar(each.change, kind, _percent(tuned, each.gain or 1.0), figure, detail))
    if tuned.gain:
        proof = _bar(
            "the best, on new processes", "part", _percent(tuned, tuned.gain), gain_phrase(tuned, tuned.gain), ""
        )
        bars.append(proof)
        if tuned.gain_low and tuned.gain_high:
            proof.interval = _percent(tuned, tuned.gain_low), _percent(tuned, tuned.gain_high)
            proof.detail = f"{gain_phrase(tuned, tuned.gain_low)} to {gain_phrase(tuned, tuned.gain_high)}"
    ends = [end for bar in bars for end in (bar.start, bar.end, *(bar.interval or ()))]
    return Bars(Axis(1.05 * min(-5.0, *ends), 1.05 * max(5.0, *ends)), bars) if bars else None


def _percent(tuned: Tuned, gain: float) -> float:
    """Return the percentage that the gain's words give: of the time for the first token, and otherwise of the rate."""
    return 100 * (1 - 1 / gain if tuned.goal == "first-token" else gain - 1)


def _bar(label: str, kind: str, percent: float, figure: str, detail: str) -> Bar:
    start, end = sorted((0.0, percent))
    return Bar(label, kind, start, end, figure, detail)
