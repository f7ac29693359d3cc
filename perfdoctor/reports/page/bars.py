"""The rates of the runs, and the account of a gap, as bars."""

from dataclasses import dataclass

from perfdoctor.record.number import number
from perfdoctor.record.result import Account, Result
from perfdoctor.reports.page.axis import Axis
from perfdoctor.reports.phrases import account_figures


@dataclass
class Bar:
    label: str
    kind: str  # its class in the style sheet
    start: float
    end: float
    figure: str
    detail: str = ""
    interval: tuple[float, float] | None = None
    claimed: float | None = None  # the engine's own rate


@dataclass
class Bars:
    axis: Axis
    bars: list[Bar]


def rates(result: Result) -> Bars | None:
    """By our clock, each fixed command under its run. Logs have only the engine's own."""
    measured = any(run.gen_tps for run in result.runs)
    bars = []
    for run in result.runs:
        rate = run.gen_tps if measured else run.facts.gen_tps
        if not rate:
            continue
        bar = Bar(run.name, "run", 0, rate, number(rate), claimed=run.facts.gen_tps if measured else None)
        if run.gen_tps_low and run.gen_tps_high:
            bar.interval = run.gen_tps_low, run.gen_tps_high
            bar.detail = f"{number(run.gen_tps_low)} to {number(run.gen_tps_high)}"
        bars.append(bar)
        for fixed in result.fixed:
            if fixed.run == run.name and fixed.gen_tps:
                bars.append(Bar("↳ after the fix", "fixed", 0, fixed.gen_tps, number(fixed.gen_tps), "from its gain"))
    if not bars:
        return None
    longest = max(max(bar.end, bar.claimed or 0, *(bar.interval or ())) for bar in bars)
    return Bars(Axis(0, 1.03 * longest), bars)


def waterfall(account: Account) -> Bars:
    """From the faster run's time for a token up to the slower one's."""
    gap, reached = account.run_ms - account.against_ms, account.against_ms
    bars = [Bar(account.against, "run", 0, reached, number(reached))]
    for (name, ms), (_, shown) in zip(account.parts, account_figures(account), strict=True):
        kind = "unexplained" if name == "unexplained" else "part"
        share = f"{ms / gap:.0%} of the gap" if gap > 0 else ""
        figure = ("+" if ms >= 0 else "−") + shown.lstrip("-")
        bars.append(Bar(name, kind, min(reached, reached + ms), max(reached, reached + ms), figure, share))
        reached += ms
    bars.append(Bar(account.run, "run", 0, account.run_ms, number(account.run_ms)))
    return Bars(Axis(0, 1.03 * max(bar.end for bar in bars)), bars)
