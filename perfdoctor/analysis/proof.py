"""What an experiment's slices prove."""

from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Literal

from perfdoctor.analysis.figures.ratios import Contrast, contrast, level
from perfdoctor.analysis.rounds.one_round import cost_of, tokens_read
from perfdoctor.record.finding import Effect
from perfdoctor.record.recording import OF_ROUNDS, Experiment, Metric, Recording
from perfdoctor.stats.decision import ALPHA, Question, decide_one

# The least gain that is worth a user's attention.
MATTERS: dict[Metric, float] = {"gen_tps": 1.03, "ttft_ms": 1.10, "peak_memory_mib": 1.10}
SPEED: tuple[Metric, ...] = ("gen_tps", "ttft_ms")
TOO_WIDE = "the interval is still too wide to tell"
_MOST_LOOKS = 1000
_FEWER_READ, _PLAIN_IN_ONE_ROUND = 0.3, 1.3
_WORTH_A_TRADE, _KEPT_TOTAL = 1.5, 0.8


@dataclass
class Proof:
    """A change has backfired when it makes a whole answer slower, whatever it does for one metric."""

    outcome: Literal["confirmed", "ruled-out", "backfired", "open"] = "open"
    effects: list[Effect] = field(default_factory=list)  # changed over control
    gains: list[Metric] = field(default_factory=list)
    losses: list[Metric] = field(default_factory=list)
    saved: float = 0.0  # share of a whole answer's time, by which a late first token and slow generation are ranked
    reason: str | None = None
    is_trade: bool = False  # among several clients, a much sooner first token for slower later ones
    makes_room: bool = False  # prompts that were cut now fit, whatever that does to the speed
    is_counted: bool = False  # it rests on counts of prompts or tokens, which need no interval

    def gain(self, metric: Metric) -> float:
        return next((effect.as_gain().ratio for effect in self.effects if effect.metric == metric), 1.0)


def judge(recording: Recording, experiment: Experiment, stand_in: bool = False) -> Proof:
    """`stand_in` marks a change with a cost of its own, which can confirm a cause but never rule it out."""
    if experiment.state != "measured":
        return Proof(reason=experiment.reason)
    if experiment.peer_trial:
        return _gap_closes(recording, experiment)
    proof = judge_gain(recording, experiment)
    if stand_in and proof.outcome != "confirmed":
        proof.outcome, proof.reason = "open", "the change has a cost of its own, and no faster run was there to compare"
    return proof


def judge_gain(recording: Recording, experiment: Experiment) -> Proof:
    proof = Proof(reason=TOO_WIDE)
    may_gain = False
    for metric, matters in MATTERS.items():
        if not (found := contrast(recording, experiment.trial, experiment.control, metric, experiment.stage)):
            continue
        proof.effects.append(_effect_in(found))
        question = Question("gain", matters, tolerance=matters, alpha=_shared_alpha(experiment))
        decision = decide_one(partial(found.gain, sequential=True, few_loads=True), question)
        if decision == "faster":
            proof.gains.append(metric)
        elif decision == "slower":
            proof.losses.append(metric)
        may_gain |= metric in SPEED and decision in ("faster", "open")
    # Memory is judged and shown, but a change that only saves memory has not explained any slowness.
    gained, lost = set(proof.gains) & set(SPEED), set(proof.losses) & set(SPEED)
    counted = [metric for metric in SPEED if metric in gained or lost or proof.gain(metric) < 0.9]
    proof.saved = share_saved(recording, experiment, {metric: proof.gain(metric) for metric in counted})
    if recording.profile and recording.profile.is_concurrent:
        _weigh_the_trade(recording, experiment, proof)
    if cut := _cuts_mended(recording, experiment):
        proof.outcome, proof.saved = "confirmed", max(proof.saved, 0.5)
        proof.makes_room = proof.is_counted = True
        proof.reason = f"{cut} prompts were cut or refused without the change, and none with it."
    elif gained and proof.saved > 0:
        proof.outcome, proof.reason = "confirmed", None
    elif fewer := _reading_saved(recording, experiment, proof):
        proof.outcome, proof.is_counted = "confirmed", True
        proof.gains.append("ttft_ms")
        proof.saved = share_saved(recording, experiment, {metric: proof.gain(metric) for metric in SPEED})
        proof.reason = f"With the change, every round read at least {fewer:.0%} fewer prompt tokens, and began sooner."
    elif not may_gain and any(effect.metric == "gen_tps" for effect in proof.effects):
        proof.outcome, proof.reason = "ruled-out", None
    elif lost and proof.saved < 1 - MATTERS["gen_tps"]:
        proof.outcome, proof.reason = "backfired", "the change that was tried makes a whole answer slower"
    return proof


def _weigh_the_trade(recording: Recording, experiment: Experiment, proof: Proof) -> None:
    """Slower tokens are the fair price of a sooner first one, so long as all clients together lose little."""
    sides = recording, experiment.trial, experiment.control, experiment.stage
    proof.effects += [effect for metric in OF_ROUNDS if (effect := effect_on(*sides, metric))]
    proof.is_trade = proof.gain("ttft_ms") >= _WORTH_A_TRADE and proof.gain("total_tps") >= _KEPT_TOTAL
    if proof.is_trade:
        proof.saved = max(proof.saved, share_saved(recording, experiment, {"ttft_ms": proof.gain("ttft_ms")}))


def _cuts_mended(recording: Recording, experiment: Experiment) -> int:
    """A prompt that is read whole takes longer than its stump, so this is counted and not timed."""
    before, after = (
        [answer.cut for piece in recording.slices_of(name, experiment.stage) for answer in piece.answers]
        for name in (experiment.control, experiment.trial)
    )
    return sum(before) if sum(before) > 1 and len(after) > 1 and not any(after) else 0


def _reading_saved(recording: Recording, experiment: Experiment, proof: Proof) -> float:
    """Return the least share of its prompt tokens that a round no longer reads, or 0 if that proves nothing.

    What a cache saves is the same in every round, so one or two pairs of rounds show it where timing needs five.
    """
    sides = (recording.slices_of(name, experiment.stage) for name in (experiment.control, experiment.trial))
    before, after = ({piece.block: piece.round for piece in side if piece.round} for side in sides)
    blocks, shares = before.keys() & after.keys(), []
    least_gain = MATTERS["ttft_ms"] if len(blocks) > 1 else _PLAIN_IN_ONE_ROUND
    for block in blocks:
        rounds = before[block], after[block]
        if any(each.answer.cached_tokens is None or each.answer.cut for requests in rounds for each in requests):
            return 0.0
        read_before, read_after = (sum(tokens_read(each.answer) for each in requests) for requests in rounds)
        wait_before, wait_after = (cost_of(requests, "ttft_ms") or 0.0 for requests in rounds)
        is_sooner = wait_before >= least_gain * wait_after > 0
        shares.append(1 - read_after / read_before if read_before and is_sooner else 0.0)
    if min(shares, default=0.0) < _FEWER_READ:
        return 0.0
    is_a_gain = share_saved(recording, experiment, {metric: proof.gain(metric) for metric in SPEED}) > 0
    return min(shares) if is_a_gain else 0.0


def share_saved(recording: Recording, experiment: Experiment, gains: dict[Metric, float]) -> float:
    if not gains:
        return 0.0
    rate, first = (level(recording, experiment.control, metric, stage=experiment.stage) for metric in SPEED)
    rounds = [piece for piece in recording.slices if piece.round and piece.stage == experiment.stage]
    tokens = recording.profile.gen_tokens if recording.profile else 1
    tokens = round(fmean(answer.gen_tokens for answer in rounds[0].answers)) if rounds else tokens
    spent = {"gen_tps": 1000 * tokens / rate[0] if rate else 0.0, "ttft_ms": first[0] if first else 0.0}
    return sum(spent[metric] * (1 - 1 / gain) for metric, gain in gains.items()) / (sum(spent.values()) or 1.0)


def _shared_alpha(experiment: Experiment) -> float:
    """Split over every suspect and metric tried, so that trying many confirms none by luck."""
    return ALPHA / (len(SPEED) * max(1, min(experiment.looks, _MOST_LOOKS)))


def _gap_closes(recording: Recording, experiment: Experiment) -> Proof:
    """In time a token, not as a ratio: a slower change shrinks the ratio of any fixed cost."""
    peer, stage, alpha = experiment.peer_control, experiment.stage, _shared_alpha(experiment)
    before = effect_on(recording, peer, experiment.control, stage, "gen_tps", alpha)
    after = effect_on(recording, experiment.peer_trial, experiment.trial, stage, "gen_tps", alpha)
    slowed = effect_on(recording, peer, experiment.peer_trial, stage, "gen_tps")
    if not (before and before.low and before.high and after and after.low and after.high and slowed):
        return Proof(reason=TOO_WIDE)
    # The gap that the change leaves, in token times of the unchanged faster run.
    least, left, most = (max(0.0, (ratio - 1) * slowed.ratio) for ratio in (after.low, after.ratio, after.high))
    closed = Effect("gen_tps", before.ratio / (1 + left), before.low / (1 + most), before.high / (1 + least))
    if most >= (before.low - 1) / 2:
        return Proof(effects=[closed], reason=f"the gap to {peer} was not shown to close")
    reason = f"{peer} is {before.ratio:.2f} times as fast, and {after.ratio:.2f} times with the change made to both."
    saved = share_saved(recording, experiment, {"gen_tps": closed.ratio})
    return Proof("confirmed", [closed], ["gen_tps"], saved=saved, reason=reason)


def effect_on(
    recording: Recording, run: str, against: str, stage: str | None, metric: Metric, alpha: float = ALPHA
) -> Effect | None:
    found = contrast(recording, run, against, metric, stage)
    return _effect_in(found, alpha) if found else None


def _effect_in(found: Contrast, alpha: float = ALPHA) -> Effect:
    interval = found.interval(alpha, sequential=True, few_loads=True)
    return Effect(found.metric, interval.ratio, interval.low, interval.high)
