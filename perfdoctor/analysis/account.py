"""The gap between two runs, split into what is proved, the front end's overhead, and the rest."""

import math
from dataclasses import dataclass

from perfdoctor.analysis.figures.summary import overhead_ms
from perfdoctor.analysis.outcomes import SETTING_DIFFERS, TOGETHER, best_command, members, proof_of
from perfdoctor.analysis.proof import Proof
from perfdoctor.analysis.same_work import are_alike
from perfdoctor.record.finding import Effect
from perfdoctor.record.recording import Experiment, Recording
from perfdoctor.record.result import Account, Comparison, RunSummary

DEPTH, BYTES = "depth", "bytes a token"


def gap_share(gap: Comparison) -> float:
    """The share of the slower run's time that the faster one does without."""
    return 1 - Effect(gap.metric, gap.ratio).as_gain().ratio


@dataclass
class Part:
    label: str
    share: float  # of the slower run's time
    margin: float | None
    changes: int  # how many of the fixed command's changes it stands for


def explained(recording: Recording, gap: Comparison) -> list[Part]:
    """What each proved cause takes of the slower run's time, less what the same cause takes of the faster one's."""
    parts: list[Part] = []
    left = 1.0
    for experiment in recording.experiments:
        if experiment.run != gap.run or not (experiment.kept or experiment.peer_trial):
            continue
        if gap.metric not in (proof := proof_of(recording, experiment)).gains:
            continue
        # Each control holds the changes kept before it, so the gains multiply. A gap is closed from the whole of it.
        saved, margin = _saved(proof, gap, 1.0 if experiment.peer_trial else left)
        left -= saved if experiment.kept else 0.0
        twin = next((e for e in recording.experiments if (e.run, e.cause) == (gap.against, experiment.cause)), None)
        if twin and not experiment.peer_trial and experiment.cause != SETTING_DIFFERS:
            if twin.state != "measured":
                continue
            theirs, their_margin = _saved(proof_of(recording, twin), gap, 1 - gap_share(gap))
            saved, margin = saved - max(0.0, theirs), _joined([margin, their_margin])
        if saved > (0.1 * gap_share(gap) if twin else 0):
            parts.append(Part(_label(experiment), saved, margin, experiment.kept))
    return parts + _proved_together(recording, gap, 1 - left, parts)


def _proved_together(recording: Recording, gap: Comparison, shared_out: float, parts: list[Part]) -> list[Part]:
    """What all the suspects gained together, beyond what single ones have been credited with."""
    whole = best_command(recording, gap.run)
    if not whole or whole.cause != TOGETHER or gap.metric not in (proof := proof_of(recording, whole)).gains:
        return []
    untold = [experiment.cause for experiment in members(recording, whole) if not experiment.kept]
    theirs = {experiment.cause for experiment in recording.experiments if experiment.run == gap.against}
    if not untold or theirs & set(untold):
        return []
    saved, margin = _saved(proof, gap, 1.0)
    return [Part(" and ".join(untold), saved - shared_out, _joined([margin, *(p.margin for p in parts)]), len(untold))]


def _saved(proof: Proof, gap: Comparison, of_share: float) -> tuple[float, float | None]:
    gain = next((effect.as_gain() for effect in proof.effects if effect.metric == gap.metric), None)
    margin = of_share * (1 / gain.low - 1 / gain.high) / 2 if gain and gain.low and gain.high else None
    return of_share * (1 - 1 / proof.gain(gap.metric)), margin


def _joined(margins: list[float | None]) -> float | None:
    return None if None in margins else math.hypot(*filter(None, margins))


def account(recording: Recording, gap: Comparison, runs: dict[str, RunSummary]) -> Account | None:
    """Each part is measured by itself, so what is left over can fall on either side of zero."""
    run, against = runs[gap.run], runs[gap.against]
    if not run.gen_tps:
        return None
    run_ms, parts = 1000 / run.gen_tps, explained(recording, gap)
    parts += _more_work(recording, gap, runs, gap_share(gap) - sum(part.share for part in parts))
    if are_alike(recording, run.name, against.name) and (overhead := _overhead_once_fixed(recording, run)) is not None:
        extra = (overhead - (_overhead_once_fixed(recording, against) or 0.0)) / run_ms
        parts += [Part("front-end overhead", extra, 0.0, 0)] if extra > 0.01 else []
    gap_margin = (gap.high - gap.low) / 2 if gap.low and gap.high else None
    rest = gap_share(gap) - sum(part.share for part in parts)
    parts.append(Part("unexplained", rest, _joined([gap_margin, *(part.margin for part in parts)]), 0))
    margins = [part.margin * run_ms if part.margin else None for part in parts]
    shares = [(part.label, part.share * run_ms) for part in parts]
    return Account(run.name, against.name, run_ms, run_ms * gap.ratio, shares, margins)


def _more_work(recording: Recording, gap: Comparison, runs: dict[str, RunSummary], left: float) -> list[Part]:
    """Depth is measured, against the same line at the other's depth. Bytes are an estimate, so they take at most
    what is left."""
    run, against, parts = runs[gap.run], runs[gap.against], []
    line = recording.run(run.name).line
    twins = (each for each in runs.values() if recording.run(each.name).line == line and each.depth == against.depth)
    if line and run.depth != against.depth and (twin := next(twins, None)) and twin.gen_tps and run.gen_tps:
        parts.append(Part(DEPTH, 1 - run.gen_tps / twin.gen_tps, 0.0, 0))
    ours, theirs = (model and model.bytes_per_token for model in map(recording.model_for, (run.name, against.name)))
    if ours and theirs and ours > theirs:
        share = min(gap.ratio * (ours / theirs - 1), left - sum(part.share for part in parts))
        parts += [Part(BYTES, share, 0.0, 0)] if share > 0 else []
    return parts


def _overhead_once_fixed(recording: Recording, run: RunSummary) -> float | None:
    """A sampler fix removes time that was overhead too, which must not be counted twice."""
    kept = [experiment.trial for experiment in recording.experiments if experiment.run == run.name and experiment.kept]
    if not kept:
        return run.overhead_ms
    return overhead_ms([piece.answer for piece in recording.slices if piece.run == kept[-1] and piece.kind == "timed"])


def _label(experiment: Experiment) -> str:
    if experiment.cause != SETTING_DIFFERS:
        return experiment.cause
    return ", ".join([*experiment.change.settings, *experiment.change.env]) or "wrapper"
