"""What a gate is asked to hold, and the exit code of its answer."""

import math
from dataclasses import dataclass, field

from perfdoctor.analysis.figures.ratios import DRIFT
from perfdoctor.record.errors import UserError
from perfdoctor.record.finding import FLAGGED, Status
from perfdoctor.record.gate import BASELINE, Verdict
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import OF_ROUNDS, RATES, Metric

# The chance of a regression when nothing got worse, over every metric and every look.
FALSE_ALARMS = 0.01
TOLERANCES: dict[Metric, float] = {"gen_tps": 5.0, "ttft_ms": 15.0, "peak_memory_mib": 10.0}
_WITH_CLIENTS = ["total=5", "p95=15"]
_SPELLINGS: dict[Metric, tuple[str, ...]] = {
    "gen_tps": ("generation", "gen"),
    "ttft_ms": ("first_token", "ttft"),
    "peak_memory_mib": ("memory", "peak_memory"),
    "prompt_tps": ("prompt",),
    "total_tps": ("total", "total_rate", "throughput"),
    "ttft_p95_ms": ("p95", "first_token_p95", "ttft_p95"),
}


@dataclass
class Rules:
    tolerances: dict[Metric, float] = field(default_factory=lambda: dict(TOLERANCES))  # in percent
    min_ratio: float | None = None
    fail_on: tuple[Status, ...] = ()
    given_drift: float | None = None
    early_stop: bool = True
    known_drifts: dict[Metric, float] = field(default_factory=dict)  # as this machine's earlier jobs show it

    def drift(self, metric: Metric) -> float:
        """Return the share by which the machine may have moved since a recording was made."""
        return self.known_drifts.get(metric, DRIFT) if self.given_drift is None else self.given_drift

    def limit(self, metric: Metric) -> float:
        """Return the ratio of candidate over baseline at which the metric's tolerance is used up."""
        share = self.tolerances[metric] / 100
        return 1 - share if metric in RATES else 1 + share


def rules_from(
    tolerances: list[str],
    min_ratio: float | None,
    fail_on: str | None,
    drift_percent: float | None,
    early_stop: bool,
    profile: Profile | None = None,
) -> Rules:
    levels: dict[str | None, tuple[Status, ...]] = {None: (), "likely": FLAGGED[:2], "possible": FLAGGED}
    if fail_on not in levels:
        raise UserError(
            f"--fail-on {fail_on} is not a level that a gate, having no experiments, can reach. Use likely or possible."
        )
    if min_ratio is not None and not 0 < min_ratio < 10:
        raise UserError(f"--min-ratio {min_ratio:g} is not a ratio. For 80% of the baseline's rate, write 0.8.")
    if drift_percent is not None and not 0 <= drift_percent < math.inf:
        raise UserError(f"--drift {drift_percent:g} is not a percentage of 0 or more. For a tenth, write 10.")
    # Two front ends differ by design, so under a floor only the tolerances that were asked for hold.
    more = _WITH_CLIENTS if profile and profile.is_concurrent and min_ratio is None else []
    chosen = parse_tolerances([*more, *tolerances], defaults=min_ratio is None)
    if profile and not profile.in_rounds and chosen.keys() & OF_ROUNDS:
        raise UserError("The total rate and p95 are of several requests. Add --clients N or --turns N.")
    if not chosen and min_ratio is None and fail_on is None:
        raise UserError("Every metric is off, so nothing would be judged. Keep one, or add --min-ratio or --fail-on.")
    return Rules(chosen, min_ratio, levels[fail_on], drift_percent and drift_percent / 100, early_stop)


def parse_tolerances(texts: list[str], defaults: bool = True) -> dict[Metric, float]:
    """`5`, `first-token=20` or `memory=off`, alone or joined by commas."""
    tolerances = dict(TOLERANCES) if defaults else {}
    for item in (item.strip() for text in texts for item in text.split(",")):
        name, _, amount = item.rpartition("=")
        metric = _metric(name) if name else "gen_tps"
        if amount.strip().lower() == "off":
            tolerances.pop(metric, None)
        else:
            tolerances[metric] = _percent(item, amount, 100 if metric in RATES else math.inf)
    return tolerances


def _metric(name: str) -> Metric:
    spelt = name.strip().lower().replace("-", "_").replace(" ", "_")
    for metric, spellings in _SPELLINGS.items():
        if spelt == metric or spelt in spellings:
            return metric
    raise UserError(f"--tolerance has no metric {name!r}. Use generation, first-token, memory, prompt, total or p95.")


def _percent(item: str, amount: str, below: float) -> float:
    try:
        percent = float(amount.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < below:
        bound = "from 0 to below 100" if below == 100 else "of 0 or more"
        raise UserError(f"--tolerance {item!r} is not a percentage {bound}. Write 5, first-token=20 or memory=off.")
    return percent


def exit_code(verdict: Verdict, inconclusive_passes: bool = False, bisect: bool = False) -> int:
    # A doubt about whether the work was done is not the machine's noise, so no flag waives it.
    unsure = [check for check in verdict.checks if check.outcome == "inconclusive"]
    is_waived = inconclusive_passes and not any(check.name == "work" or check.is_probable_loss for check in unsure)
    if verdict.outcome == "passed" or (verdict.outcome == "inconclusive" and is_waived):
        return 0
    if verdict.outcome == "regression":
        return 1
    if not bisect:
        return 3 if verdict.outcome == "inconclusive" else 2
    # git skips a commit on 125 and gives up from 128: with a broken baseline or set-up, no commit can be judged.
    return (
        128 if any(check.name in (BASELINE, "set-up") and check.outcome == "error" for check in verdict.checks) else 125
    )
