"""Experiments applied to the findings that they tested."""

import math
from dataclasses import replace
from functools import reduce

from perfdoctor.analysis.figures.ratios import shared_a_process
from perfdoctor.analysis.fixes import where_it_goes
from perfdoctor.analysis.one_story import is_stand_in
from perfdoctor.analysis.proof import MATTERS, SPEED, Proof, judge, judge_gain, share_saved
from perfdoctor.record.change import Change
from perfdoctor.record.direction import change_in_words
from perfdoctor.record.finding import Finding
from perfdoctor.record.recording import Experiment, Recording
from perfdoctor.record.result import Fixed, LeftOut, RunSummary
from perfdoctor.settings.descriptions import about
from perfdoctor.settings.hosts import host_of
from perfdoctor.settings.render import spell

SETTING_DIFFERS = "setting-differs"
FIXED, TOGETHER = "fixed", "together"
NO_TIME, NOT_REACHED = "too little of the budget was left", "not reached"
STEADY_CLIENT = "a client that only adds to its history"
PROVED_TOGETHER = "its change is in the command that was proved, but its own share is not known yet"


def proof_of(recording: Recording, experiment: Experiment) -> Proof:
    return judge(recording, experiment, is_stand_in(experiment.cause))


def with_experiments(recording: Recording, findings: list[Finding], runs: dict[str, RunSummary]) -> list[Finding]:
    by_key = {(finding.cause, finding.run): finding for finding in findings}
    untested, unknown = dict(by_key), []
    for experiment in recording.experiments:
        # Earlier releases could test a change against a control that already had it.
        idle = experiment.state == "measured" and experiment.control == experiment.trial
        if experiment.cause in (FIXED, TOGETHER) or experiment.run not in runs or idle:
            continue
        run, key = runs[experiment.run], (experiment.cause, experiment.run)
        proof = proof_of(recording, experiment)
        if experiment.cause != SETTING_DIFFERS:
            # A cause that was tested stays in the list even if later samples no longer suggest it.
            finding = by_key.get(key) or Finding(*key, "possible", "suspected when the experiment was made")
            by_key[key] = _proved(recording, finding, experiment, proof, run)
        elif experiment.kept or proof.outcome == "ruled-out":
            summary = "a setting in which a faster run differs"
            unknown.append(_proved(recording, Finding(*key, "possible", summary), experiment, proof, run))
    for run_name in runs:
        if (whole := best_command(recording, run_name)) and whole.cause == TOGETHER:
            # What was cleared by itself may still help beside the others, and the command holds it.
            held = [e for e in recording.experiments if e.run == run_name and whole.change.holds(e.change)]
            within = [*members(recording, whole), *(e for e in held if not is_stand_in(e.cause))]
            untold = [e.cause for e in within if not e.kept and (e.cause, e.run) in by_key]
            for cause in untold:
                now = by_key[cause, run_name]
                was = untested.get((cause, run_name), now) if now.status == "ruled-out" else now
                by_key[cause, run_name] = replace(was, open_reason=PROVED_TOGETHER)
    return [*by_key.values(), *unknown]


def _proved(recording: Recording, finding: Finding, experiment: Experiment, proof: Proof, run: RunSummary) -> Finding:
    change = _spelt(experiment.change, run)
    finding = replace(finding, effects=proof.effects, evidence=list(finding.evidence))
    if experiment.tried:
        tried = ", ".join(f"{name} ({change_in_words('gen_tps', gain)})" for name, gain in experiment.tried.items())
        finding.evidence.append(f"Searched: {tried}. The best was then measured afresh.")
    if proof.outcome == "open":
        if experiment.state == "crashed":
            finding.open_reason = f"with {change} the engine failed: {experiment.reason}"
        else:
            finding.open_reason = proof.reason or finding.open_reason
        if not is_stand_in(experiment.cause):
            most = _most_saved(proof)
            finding.weight = min(finding.weight, most)
            finding.cost = finding.cost and min(finding.cost, most)
            # What failed, or has so far measured slower, is no advice.
            if experiment.state == "crashed" or _looks_slower(recording, experiment, proof):
                finding.fix = finding.behaviour = None
        return finding
    if proof.outcome == "backfired":
        return replace(
            finding, status="possible", cost=None, weight=0.0, fix=None, behaviour=None, open_reason=proof.reason
        )
    finding.status, finding.open_reason = proof.outcome, None
    finding.evidence.append(proof.reason or f"Tested against an unchanged control: {change}")
    if proof.outcome == "ruled-out":
        finding.cost = finding.weight = 0.0
        finding.fix = finding.behaviour = finding.root = None
        if experiment.cause == SETTING_DIFFERS:
            finding.summary = change
        return finding
    finding.cost = finding.weight = proof.saved
    finding.root, finding.behaviour = None, experiment.behaviour
    if not is_stand_in(experiment.cause):
        if not experiment.change.steady_client:
            finding.fix = where_it_goes(experiment.change, run.facts) or change
        finding.changes = [experiment.change]
    return finding


def _looks_slower(recording: Recording, experiment: Experiment, proof: Proof) -> bool:
    """Return whether the estimates so far show a loss that a sooner first token does not make up for."""
    shows_a_loss = proof.gain("gen_tps") < 1 / MATTERS["gen_tps"] or proof.saved < 0
    if proof.is_trade or not shows_a_loss:
        return False
    return share_saved(recording, experiment, {metric: proof.gain(metric) for metric in SPEED}) <= 0


def _most_saved(proof: Proof) -> float:
    """An interval too wide for a verdict may still show that the cause costs less than it usually does."""
    highs = [effect.as_gain().high or math.inf for effect in proof.effects if effect.metric in SPEED]
    return max(0.0, 1 - 1 / max(highs, default=math.inf))


def fixed_commands(recording: Recording, runs: dict[str, RunSummary]) -> list[Fixed]:
    fixed = []
    for run in runs.values():
        if not (experiment := best_command(recording, run.name)):
            continue
        proof = judge_gain(recording, experiment)
        # Scaled from the run's own figures: the machine may have drifted since they were measured.
        rate, first = (
            run.gen_tps and run.gen_tps * proof.gain("gen_tps"),
            run.ttft_ms and run.ttft_ms / proof.gain("ttft_ms"),
        )
        change, command = _to_print(recording, experiment)
        within = [*members(recording, experiment), *(e for e in _kept(recording, run.name) if change.holds(e.change))]
        behaviour = list(dict.fromkeys(e.behaviour for e in within if e.behaviour))
        one = Fixed(run.name, command, rate, first, proof.effects, behaviour, _count(change))
        added = [e.change for e in _kept(recording, run.name) if not experiment.change.holds(e.change)]
        if change != experiment.change:
            one.added = _spelt(reduce(Change.then, added), run)
        is_a_url = any(about(it.engine).source == "url" for it in recording.runs if it.name == experiment.trial)
        if is_a_url or host_of(run.facts).schedules or run.facts.script:
            one.steps = where_it_goes(change, run.facts) or _spelt(change, run)
        fixed.append(one)
    return fixed


def _count(change: Change) -> int:
    """Return how many things a change alters. One count of threads for both prompts and answers is one thing."""
    threads = change.settings.get("n_threads")
    return len(change.touched) - (threads is not None and change.settings.get("n_threads_batch") == threads)


def with_all_kept(recording: Recording, best: Experiment) -> Change:
    """Return the best command's change, with every change that was kept for its run on top."""
    return reduce(Change.then, (each.change for each in _kept(recording, best.run)), best.change)


def _kept(recording: Recording, run: str) -> list[Experiment]:
    return [experiment for experiment in recording.experiments if experiment.run == run and experiment.kept]


def _to_print(recording: Recording, best: Experiment) -> tuple[Change, str]:
    """Return the change to hand back, and its command. That is the measured one if the recording has no fuller one."""
    whole = with_all_kept(recording, best)
    fuller = [run for run in recording.runs if (run.trial_of, run.change) == (best.run, whole)]
    if whole != best.change and fuller:
        # The one that was made to be printed has its sampler in flags, and not in each request.
        return whole, max(fuller, key=lambda run: run.name.startswith(f"{best.run} {FIXED}")).command
    return best.change, next((run.command for run in recording.runs if run.name == best.trial), "")


def _spelt(change: Change, run: RunSummary) -> str:
    return spell(change, run.facts.front_end or run.engine, run.facts.flags, origin=run.facts.origin) or STEADY_CLIENT


def best_command(recording: Recording, run: str) -> Experiment | None:
    """The measure behind the command to hand back: of the changes that were kept, unless all together did better."""
    ours = [experiment for experiment in recording.experiments if experiment.run == run]
    lean = next((e for e in ours if e.cause == FIXED and not _why_not_fixed(recording, e)), None)
    # With no time for that last measure, any proof against the user's own line on new processes will do.
    others = [e for e in ours if e.control == run and (e.cause == TOGETHER or (e.kept and not lean))]
    others = [experiment for experiment in others if _stands(recording, experiment)]
    gains = [(judge_gain(recording, experiment), experiment) for experiment in others]
    if lean and gains:
        proof = judge_gain(recording, lean)
        # A change that was never tried alone is missing from the lean command, but not for having failed.
        untried = any(e.state == "pending" and e.cause not in (FIXED, TOGETHER, SETTING_DIFFERS) for e in ours)
        gains = [(it, e) for it, e in gains if _surely_better(it, proof) or (untried and it.saved > proof.saved)]
    return max(gains, key=lambda pair: pair[0].saved)[1] if gains else lean


def members(recording: Recording, whole: Experiment) -> list[Experiment]:
    """The single changes that make up this one, less those that were cleared."""
    single = [e for e in recording.experiments if e.run == whole.run and e.cause not in (FIXED, TOGETHER)]
    if whole.cause != TOGETHER:
        return [experiment for experiment in single if experiment.kept and whole.change.holds(experiment.change)]
    # A search may since have moved a change to another value.
    within = [
        e for e in single if whole.change.holds(e.change) or (e.tried and e.change.touched <= whole.change.touched)
    ]
    within = [experiment for experiment in within if not is_stand_in(experiment.cause)]
    # Faults that mask each other are each cleared alone, although together they are proved.
    return [experiment for experiment in within if proof_of(recording, experiment).outcome != "ruled-out"] or within


def _stands(recording: Recording, experiment: Experiment) -> bool:
    if experiment.state != "measured" or shared_a_process(
        recording, experiment.trial, experiment.control, experiment.stage
    ):
        return False
    harmful = any(proof_of(recording, member).outcome == "backfired" for member in members(recording, experiment))
    return not harmful and judge_gain(recording, experiment).outcome == "confirmed"


def _surely_better(one: Proof, other: Proof) -> bool:
    ours, theirs = ({effect.metric: effect.as_gain() for effect in proof.effects} for proof in (one, other))
    return any((ours[m].low or 0) > (theirs[m].high or math.inf) for m in SPEED if m in ours and m in theirs)


def _why_not_fixed(recording: Recording, experiment: Experiment) -> str | None:
    if experiment.state != "measured":
        return experiment.reason or NOT_REACHED
    proof = judge_gain(recording, experiment)
    if proof.is_counted:
        return None
    if not any(effect.metric in SPEED and effect.low for effect in proof.effects):
        return "the measurement was cut short"
    if proof.outcome in ("ruled-out", "backfired") or all(proof.gain(metric) < MATTERS[metric] for metric in SPEED):
        return "measured afresh, the changes together showed no gain"
    return None


def left_out(recording: Recording) -> list[LeftOut]:
    left = []
    for experiment in recording.experiments:
        if experiment.cause == FIXED:
            reason = None if best_command(recording, experiment.run) else _why_not_fixed(recording, experiment)
        else:
            owed = experiment.state in ("pending", "skipped") and experiment.cause != TOGETHER
            reason = (experiment.reason or NOT_REACHED) if owed else None
        left += [LeftOut(experiment.cause, experiment.run, reason, experiment.cost_seconds)] if reason else []
    return left
