"""Rounds by client, turn and batch, and a sweep's curves, as the terminal and the page both word them."""

from collections.abc import Iterator
from statistics import fmean

from perfdoctor.record.number import number
from perfdoctor.record.result import Result, RunSummary
from perfdoctor.reports.phrases import duration

_MOST = 8


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def round_figures(run: RunSummary) -> dict[str, str]:
    several = len(run.clients) > 1
    return {
        "in all": number(run.total_tps if several else None),
        "1st p50": duration(run.ttft_p50_ms),
        "p95": duration(run.ttft_p95_ms),
        "queue": duration(fmean(each.queue_ms or 0.0 for each in run.clients) if several else None),
        "cached": percent(run.cached_share if run.turns else None),
    }


def breakdown(run: RunSummary, whole: bool) -> Iterator[str]:
    rates = [each.gen_tps for each in run.clients if each.gen_tps]
    if len(rates) > 1:
        span = f"{number(min(rates))} to {number(max(rates))}"
        yield f"t/s by client: {', '.join(map(number, rates)) if whole or len(rates) <= _MOST else span}"
    if len(run.turns) > 1:
        step = 1 if whole else -(-len(run.turns) // _MOST)
        shown = [each for each in run.turns if (each.turn - 1) % step == 0 or each is run.turns[-1]]
        yield "first token by turn: " + ", ".join(f"{f'{t.turn}: ' * (step > 1)}{duration(t.ttft_ms)}" for t in shown)
    if run.batches:
        yield "inputs a second: " + ", ".join(f"{number(b.inputs_per_s)} in batches of {b.inputs}" for b in run.batches)
    if run.draft_acceptance is not None:
        yield f"{percent(run.draft_acceptance)} of drafted tokens were accepted"


def by_depth(result: Result) -> dict[str, list[RunSummary]]:
    """Each line of a sweep over depths, with its runs from the shallowest."""
    lines: dict[str, list[RunSummary]] = {}
    for run in sorted(result.runs, key=lambda run: run.depth or 0):
        if run.line:
            lines.setdefault(run.line, []).append(run)
    return lines
