"""The line to use, and what backs it."""

from dataclasses import replace

from perfdoctor.analysis.fixes import where_it_goes
from perfdoctor.analysis.proof import MATTERS, effect_on
from perfdoctor.analysis.tuning.goal import gain_in_words, gain_of, is_proved, weights_of
from perfdoctor.analysis.verdict import not_reproduced
from perfdoctor.causes.evidence.vram import free_mib, used_mib
from perfdoctor.record.change import Change
from perfdoctor.record.finding import Finding
from perfdoctor.record.recording import Recording, Run
from perfdoctor.record.result import Fixed, Result, RunSummary
from perfdoctor.record.tuning import Attempt, Goal, Tried, Tuned, Tuning
from perfdoctor.state.case import Case
from perfdoctor.stats.decision import Gain

_IMPROVES: dict[Goal, str] = {
    "answer": "gives a whole answer",
    "generation": "generates",
    "first-token": "gives its first token",
    "throughput": "serves all its clients",
}


def with_tuning(recording: Recording, result: Result) -> Result:
    tuning, names = recording.tuning, {run.name for run in recording.runs}
    start = next((run for run in result.runs if tuning and run.name == tuning.run), None)
    if recording.kind != "tune" or not tuning or not start or tuning.best not in names:
        return result
    result.tuning = tuned = Tuned(tuning.goal, start.name, start.command, tried=_tried(tuning), untried=tuning.untried)
    tuned.loads = len({load.process for run in recording.runs for load in run.loads})
    tuned.loads += sum(each.failure is not None and not _has_loaded(recording, each) for each in tuning.attempts)
    best, proof, fill = recording.run(tuning.best), of_the_best(tuning, "proof"), of_the_best(tuning, "fill")
    gain = proved_gain(recording, tuning, proof) if proof else None
    if gain:
        tuned.gain, tuned.gain_low, tuned.gain_high = gain.ratio, gain.low, gain.high
    is_faster = is_proved(gain)
    if fill and is_faster and not fill.failure:
        _add_fill(tuned, fill)
    if proof and gain and is_faster and fill and not fill.failure and (fill.is_full or not fill.required):
        tuned.proved, tuned.command, tuned.changes = True, best.command, tuning.shares
        tuned.steps = where_it_goes(best.change or Change(), start.facts) or None
        if len(tuned.changes) == 1:
            tuned.changes = [replace(tuned.changes[0], gain=gain.ratio, alone=True)]
        result.fixed = [_fixed(recording, tuning, start, proof)]
    elif best.name != start.name and not (fill and fill.failure):
        tuned.candidate, tuned.changes = best.command, tuning.shares
    tuned.gpu_free_mib, tuned.ram_free_mib = _left(recording, best if tuned.proved else recording.run(start.name))
    result.findings = [finding for finding in result.findings if not _was_searched(recording, finding)]
    verdict = _verdict(tuned, recording.finished, result.findings)
    verdict = verdict if start.gen_tps or start.total_tps else _unmeasured(start)
    result.verdict = " ".join([verdict, *not_reproduced(result)])
    return result


def of_the_best(tuning: Tuning, kind: str) -> Attempt | None:
    return next((each for each in tuning.attempts if (each.kind, each.trial) == (kind, tuning.best)), None)


def proved_gain(recording: Recording, tuning: Tuning, proof: Attempt) -> Gain | None:
    """From the proof's own slices: those that chose the line say nothing here."""
    weights = weights_of(recording, tuning.goal, proof.control, proof.stage)
    return None if proof.failure else gain_of(recording, weights, proof.trial, proof.control, proof.stage)


def gains_over_start(tuning: Tuning) -> dict[str, float]:
    """By run, as the search saw them."""
    gains = {tuning.run: 1.0}
    for each in tuning.attempts:
        if each.kind in ("search", "without") and each.gain and each.control in gains:
            gains.setdefault(each.trial, gains[each.control] * each.gain)
    return gains


def _add_fill(tuned: Tuned, fill: Attempt) -> None:
    tuned.filled_tokens, tuned.context_tokens = fill.tokens, fill.context
    tuned.slots = fill.slots
    tuned.filled_slot_tokens, tuned.slot_context_tokens = fill.slot_tokens, fill.slot_context


def _tried(tuning: Tuning) -> list[Tried]:
    gains = gains_over_start(tuning)
    shown = [each for each in tuning.attempts if each.kind in ("search", "without") and (each.gain or each.failure)]
    return [Tried(e.change, None if e.failure else gains.get(e.trial), e.kept, e.failure) for e in shown]


def _has_loaded(recording: Recording, attempt: Attempt) -> bool:
    return any(run.loads for run in recording.runs if run.name == attempt.trial)


def _fixed(recording: Recording, tuning: Tuning, start: RunSummary, proof: Attempt) -> Fixed:
    metrics = dict.fromkeys([*MATTERS, *weights_of(recording, tuning.goal, start.name)])
    found = (effect_on(recording, proof.trial, proof.control, proof.stage, metric) for metric in metrics)
    effects = [effect for effect in found if effect]
    ratios = {effect.metric: effect.ratio for effect in effects}
    # Scaled from the run's own figures: the machine may have drifted since they were measured.
    rate = start.gen_tps and start.gen_tps * ratios.get("gen_tps", 1.0)
    first = start.ttft_ms and start.ttft_ms * ratios.get("ttft_ms", 1.0)
    behaviour = [share.behaviour for share in tuning.shares if share.behaviour]
    return Fixed(start.name, recording.run(tuning.best).command, rate, first, effects, behaviour)


def _left(recording: Recording, run: Run) -> tuple[float | None, float | None]:
    """Of what was free before the load: on the GPUs, and in RAM."""
    host = recording.host
    case = Case(RunSummary(run.name, run.engine, facts=run.facts), host=host, model=recording.model)
    free = free_mib(case) if run.facts.on_gpu else None
    ram = host.free_ram_mib if host else None
    peak = run.peak_mib
    return free and max(0.0, free - used_mib(case)), max(0.0, ram - peak) if ram and peak else None


def _was_searched(recording: Recording, finding: Finding) -> bool:
    """A suspicion about settings that were then measured is settled, one way or the other."""
    searched = {name for run in recording.runs if run.change and run.loads for name in run.change.touched}
    return any(change.touched & searched for change in finding.changes)


def _verdict(tuned: Tuned, finished: bool, findings: list[Finding]) -> str:
    if tuned.proved and tuned.gain:
        gain = gain_in_words(tuned.goal, tuned.gain, tuned.gain_low, tuned.gain_high)
        change, _, interval = gain.partition(" (")
        return f"The tuned line {_IMPROVES[tuned.goal]} {change} than yours ({interval}."
    if tuned.candidate and tuned.gain and is_proved(Gain(tuned.gain, tuned.gain_low, tuned.gain_high)):
        return "Your line is unchanged. Another is faster, but has yet to show that it serves a full context."
    if not finished:
        return "The search was cut short, and no gain is proved yet."
    if tuned.candidate:
        return "Another line looked faster, but that was not proved in time, so yours is unchanged."
    if tuned.untried and not tuned.tried:
        return "The budget held no other line than yours, so it is unchanged."
    if tuned.untried:
        return "No gain was found in time, so your line is unchanged. Some changes are still untried."
    if likely := [finding.cause for finding in findings if finding.status == "likely"]:
        return f"No change that tune may make helps, so your line is unchanged. Still, {likely[0]} is in the way."
    return "Your line is already as good as we can find, so it is unchanged."


def _unmeasured(start: RunSummary) -> str:
    return f"Your line {'failed' if start.status == 'failed' else 'was not measured'}, so there is nothing to tune."
