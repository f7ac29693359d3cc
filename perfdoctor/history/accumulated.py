"""What the changes since the accepted point add up to.

They are counted in two ways. The jobs' own ratios multiply, and the machine's drift is in none of them, but they add up
only along an unbroken line of builds. The candidate's figure over the accepted one needs no line, but holds the drift.
"""

import math
from dataclasses import dataclass

from perfdoctor.analysis.figures.ratios import DRIFT, finite_exp, gain_in
from perfdoctor.history.lineage import Lineage
from perfdoctor.history.noise import jobs_like, known_drift
from perfdoctor.record.finding import Effect
from perfdoctor.record.history import Entry, History
from perfdoctor.record.recording import Metric
from perfdoctor.stats.decision import ALPHA, Gain, Question, decide_one
from perfdoctor.stats.sequential import critical

# Two-sided, for each metric. The gate's other checks use up far less than their share of its false alarms.
_STRICT_ALPHA = 0.002


@dataclass
class _Sum:
    """A change since the accepted point, as a logarithm."""

    metric: Metric
    log: float
    error: float
    drift: float = 0.0

    def margin(self, alpha: float = ALPHA) -> float:
        return self.error * critical(math.inf, alpha) + self.drift

    def effect(self, alpha: float = ALPHA) -> Effect:
        margin = self.margin(alpha)
        ends = (self.log, self.log - margin, self.log + margin)
        return Effect(self.metric, *map(finite_exp, ends))


@dataclass
class Accumulated:
    effect: Effect
    is_surely_beyond: bool


def accumulated(
    lineage: Lineage, history: History, metric: Metric, factor: float, drift: float | None = None
) -> Accumulated | None:
    """Return the change along the line, and whether it is a loss of more than `factor`. One job has nothing to add."""
    steps = [_step(job, metric) for job in lineage.jobs]
    measured = [step for step in steps if step]
    if len(steps) < 2 or not steps[-1]:
        return None
    latest = lineage.jobs[-1]
    if drift is None:
        drift = known_drift([*jobs_like(latest, history.entries), latest], metric) or DRIFT
    product, whole = _total(measured), _by_figures(lineage, steps[-1], drift)
    is_a_line = lineage.is_unbroken and all(steps)
    if not whole:
        return Accumulated(product.effect(), _is_surely_worse(product, factor)) if is_a_line else None
    # A slight bias, as from the folder that a build lies in, adds up in the product and not in the figures.
    agree = abs(product.log - whole.log) <= product.margin(_STRICT_ALPHA) + whole.margin(_STRICT_ALPHA)
    if is_a_line and _is_surely_worse(product, factor) and (agree or _is_surely_worse(whole, 1.0)):
        return Accumulated(product.effect(), True)
    if _is_surely_worse(whole, factor):
        if _accounts_for(measured, whole):
            return Accumulated(whole.effect(), True)
        # A machine that has become slower slows both sides of a job, so it shows in no job's own ratio.
        return Accumulated((whole if agree else product).effect(), False)
    is_product_better = is_a_line and agree and product.margin() < whole.margin()
    return Accumulated((product if is_product_better else whole).effect(), False)


def _step(job: Entry, metric: Metric) -> _Sum | None:
    change = job.change_in(metric)
    if not change or not change.low or not change.high:
        return None
    return _Sum(metric, math.log(change.ratio), abs(math.log(change.high / change.low)) / 2 / critical(math.inf, ALPHA))


def _total(steps: list[_Sum]) -> _Sum:
    return _Sum(steps[0].metric, sum(step.log for step in steps), math.hypot(*(step.error for step in steps)))


def _by_figures(lineage: Lineage, latest: _Sum, drift: float) -> _Sum | None:
    start = lineage.jobs[0].baseline
    then = start.figures.get(latest.metric) if start else None
    now = lineage.jobs[-1].candidate.figures.get(latest.metric)
    return _Sum(latest.metric, math.log(now / then), latest.error, math.log1p(drift)) if then and now else None


def _accounts_for(steps: list[_Sum], loss: _Sum) -> bool:
    """Return whether the jobs from some point on surely lost speed by their own ratios, and half of `loss` or more."""
    total = _Sum(steps[0].metric, 0.0, 0.0)
    for step in reversed(steps):
        total = _total([total, step])
        if total.log / loss.log >= 1 / 2 and _is_surely_worse(total, 1.0):
            return True
    return False


def _is_surely_worse(count: _Sum, than: float) -> bool:
    def candidate(level: float) -> Gain:
        return gain_in(count.effect(level))

    return decide_one(candidate, Question("loss", beyond=than, tolerance=than, alpha=_STRICT_ALPHA)) == "slower"
