"""One figure for a goal, from the intervals of the metrics that make it up."""

from perfdoctor.analysis.figures.ratios import contrast, level
from perfdoctor.analysis.proof import MATTERS, SPEED
from perfdoctor.record.direction import change_with_interval
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Metric, Recording
from perfdoctor.record.tuning import Goal
from perfdoctor.stats.decision import ALPHA, Gain, Question, decide_one

WORTH_HAVING = MATTERS["gen_tps"]
WORTH_A_CHANGE = Question("gain", WORTH_HAVING, tolerance=WORTH_HAVING)
Weights = dict[Metric, float]


def is_proved(gain: Gain | None) -> bool:
    return decide_one(lambda _: gain, WORTH_A_CHANGE) == "faster"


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
    recording: Recording,
    weights: Weights,
    trial: str,
    control: str,
    stage: str | None,
    alpha: float = ALPHA,
    sequential: bool = True,
) -> Gain | None:
    """Return how many times less of the goal's time the trial takes. Time that `weights` leaves out is unchanged.

    A slow process is slow in every metric, so their errors are added in full, as if they always fell the same way.
    """
    contrasts = (contrast(recording, trial, control, metric, stage) for metric in weights)
    gains = {found.metric: found.gain(alpha, sequential, few_loads=True) for found in contrasts if found}
    if not gains:
        return None

    def summed(ratios: list[float | None]) -> float | None:
        known = [weights[metric] * (1 / ratio - 1) for metric, ratio in zip(gains, ratios, strict=True) if ratio]
        return 1 / max(1 + sum(known), 1e-9) if len(known) == len(gains) else None

    ratio = summed([gain.ratio for gain in gains.values()]) or 1.0
    if len(gains) < len(weights):
        return Gain(ratio)
    return Gain(ratio, summed([gain.low for gain in gains.values()]), summed([gain.high for gain in gains.values()]))
