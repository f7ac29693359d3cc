"""One figure for a goal, from the intervals of the metrics that make it up."""

from dataclasses import dataclass

from perfdoctor.analysis.figures.ratios import level
from perfdoctor.analysis.proof import ALPHA, MATTERS, SPEED, effect_on
from perfdoctor.record.direction import change_with_interval
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Metric, Recording
from perfdoctor.record.tuning import Goal

WORTH_HAVING = MATTERS["gen_tps"]
Weights = dict[Metric, float]


@dataclass
class Gain:
    """How many times less of the goal's time a line takes."""

    ratio: float
    low: float | None = None
    high: float | None = None

    @property
    def is_proved(self) -> bool:
        return self.ratio >= WORTH_HAVING and (self.low or 0.0) > 1


def gain_in_words(goal: Goal, ratio: float, low: float | None = None, high: float | None = None) -> str:
    """Return a gain with its direction, as "33% faster (19 to 53)" or, for the first token, "3.9x sooner"."""
    if goal == "first-token":
        return change_with_interval("ttft_ms", 1 / ratio, high and 1 / high, low and 1 / low)
    return change_with_interval("gen_tps", ratio, low, high)


def weights_of(recording: Recording, goal: Goal, run: str, stage: str | None = None) -> Weights:
    """The share of the goal's time that each metric stands for in this run."""
    profile = recording.profile or Profile()
    if goal == "throughput" or profile.task != "generate" or (goal == "answer" and profile.in_rounds):
        return {"total_tps": 1.0}
    if goal == "first-token":
        return {"ttft_p95_ms" if profile.is_concurrent else "ttft_ms": 1.0}
    # An answer that is not streamed has one time, which the rate already holds.
    return wait_shares(recording, run, stage) if goal == "answer" and profile.stream else {"gen_tps": 1.0}


def wait_shares(recording: Recording, run: str, stage: str | None = None) -> Weights:
    """How a whole answer's time divides into generation and the wait for its first token."""
    rate, first = (level(recording, run, metric, stage=stage) for metric in SPEED)
    if not rate or not first:
        return {"gen_tps": 1.0}
    later_ms = 1000 * ((recording.profile or Profile()).gen_tokens - 1) / rate[0]
    return {"gen_tps": later_ms / (later_ms + first[0]), "ttft_ms": first[0] / (later_ms + first[0])}


def gain_of(
    recording: Recording, weights: Weights, trial: str, control: str, stage: str | None, alpha: float = ALPHA
) -> Gain | None:
    """Time that `weights` leaves out is taken to be unchanged.

    A slow process is slow in every metric, so their errors are added in full, as if they always fell the same way.
    """
    effects = [effect_on(recording, trial, control, stage, metric, alpha) for metric in weights]
    gains = [effect.as_gain() for effect in effects if effect]
    if not gains:
        return None

    def summed(ratios: list[float | None]) -> float | None:
        known = [weights[gain.metric] * (1 / ratio - 1) for gain, ratio in zip(gains, ratios, strict=True) if ratio]
        return 1 / max(1 + sum(known), 1e-9) if len(known) == len(gains) else None

    ratio = summed([gain.ratio for gain in gains]) or 1.0
    if len(gains) < len(effects):
        return Gain(ratio)
    return Gain(ratio, summed([gain.low for gain in gains]), summed([gain.high for gain in gains]))
