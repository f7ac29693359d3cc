"""The course of `tune`: measure the user's line, search, drop what adds nothing, prove, and fill the context."""

import math
from contextlib import suppress
from pathlib import Path

from perfdoctor.analysis.figures.ratios import level
from perfdoctor.analysis.tuning.goal import WORTH_A_CHANGE, is_proved, weights_of
from perfdoctor.analysis.tuning.outcome import of_the_best, proved_gain
from perfdoctor.measure.job import Job
from perfdoctor.probes.model.gguf import read_model
from perfdoctor.record.errors import UserError
from perfdoctor.record.model import Model
from perfdoctor.record.tuning import Tuning
from perfdoctor.stats.decision import decide_one
from perfdoctor.tune.race import Races
from perfdoctor.tune.search import USUAL_LOADS, Search

DEFAULT_BUDGET = 300.0
_LONGEST_FILL = 600.0  # seconds, for a line that is safe without one
_FIRST_SLICES, _SHARE_TO_START = 6, 0.1
_MOST_FILES = 40


def run_tuning(job: Job, tuning: Tuning) -> None:
    job.recording.tuning = tuning
    races = Races(job, tuning)
    job.seconds_needed = lambda: max(DEFAULT_BUDGET, job.needs().rates() + (USUAL_LOADS + 1) * races.cost())
    job.plan_anew()
    if not _measure_start(job, tuning):
        return
    models = _other_quantisations(job.recording.model) if "quantisation" in tuning.allow else []
    while True:
        search = Search(job, tuning, races, models)
        with job.budget.keep_back(search.seconds_to_finish):
            search.climb()
            search.prune()
        if tuning.best == tuning.run and tuning.untried and (job.budget.given or races.is_quick()):
            # There is nothing to prove, so the time that was kept for a proof goes to what is still untried.
            search = Search(job, tuning, races, models)
            search.climb()
        if tuning.best == tuning.run:
            return
        failure = _prove_and_fill(job, tuning, search, races)
        kept = [each for each in tuning.attempts if each.kind == "search" and each.kept and not each.failure]
        if failure:
            # The search is retraced without the step that is likeliest to have cost the memory.
            max(reversed(kept), key=lambda each: search.takes_memory(each.trial, each.control)).failure = failure
        elif _is_refuted(job, tuning):
            for attempt in kept:
                attempt.failure = "its gain did not hold on new processes"
        else:
            return


def _is_refuted(job: Job, tuning: Tuning) -> bool:
    proof = of_the_best(tuning, "proof")
    gain = proved_gain(job.recording, tuning, proof) if proof else None
    return decide_one(lambda _: gain, WORTH_A_CHANGE) in ("same", "slower")


def _measure_start(job: Job, tuning: Tuning) -> bool:
    recording, name = job.recording, tuning.run

    def is_known() -> bool:
        return len(recording.slices_of(name)) >= _FIRST_SLICES

    def is_measured() -> bool:
        return all(level(recording, name, metric) for metric in weights_of(recording, tuning.goal, name))

    if not is_measured():
        with job.budget.keep_back(lambda: (1 - _SHARE_TO_START) * job.budget.seconds):
            job.measure([name], until=is_known)
    return recording.run(name).status == "ok" and is_measured()


def _prove_and_fill(job: Job, tuning: Tuning, search: Search, races: Races) -> str | None:
    """Return why the best line failed on a full context, or None if it did not."""
    budget = job.budget
    if budget.given and search.needs_a_fill(tuning.best):
        # It comes before the proof, so that a fill that the budget cannot hold leaves time to prove a safer line.
        fill = search.fill(tuning.best, job.remaining() - races.proof_cost())
        if fill.failure:
            return fill.failure
        if not fill.is_full:
            search.drop_what_needs_a_fill()
    if not _is_proved(job, tuning, search, races):
        return None
    if budget.given:
        return search.fill(tuning.best, job.remaining()).failure
    budget.seconds = max(budget.seconds, budget.spent() + _LONGEST_FILL)
    job.progress.say("The gain is proved. Filling the context comes on top of the plan, and Ctrl-C skips it.")
    return search.fill(tuning.best, math.inf if search.needs_a_fill(tuning.best) else job.remaining()).failure


def _is_proved(job: Job, tuning: Tuning, search: Search, races: Races) -> bool:
    proof = search.attempt_on("proof", tuning.run, tuning.best)
    gain, seconds = proved_gain(job.recording, tuning, proof), job.remaining() - search.fill_seconds()
    if not is_proved(gain) and not job.budget.forbids_load(races.cost(2)):
        job.progress.step("Measuring the best line against yours, on new processes")
        proof.failure = None
        races.prove(proof, max(seconds, races.cost(2)))
        gain = proved_gain(job.recording, tuning, proof)
        is_open = decide_one(lambda _: gain, WORTH_A_CHANGE) == "open" and not proof.failure
        if is_open and job.remaining() > races.cost(1) * (1 + races.alone):
            # An unproved line is not filled, so the time that was kept for the fill goes to the proof.
            races.prove(proof, job.remaining(), goes_on=True)
            gain = proved_gain(job.recording, tuning, proof)
    return is_proved(gain)


def _other_quantisations(model: Model | None) -> list[Model]:
    """Files beside the model that hold the same one. Nothing is downloaded or converted."""
    if not model:
        return []
    found: list[Model] = []
    for path in sorted(Path(model.path).parent.glob("*.gguf"))[:_MOST_FILES]:
        with suppress(UserError):
            other = read_model(str(path))
            same = all(
                getattr(other, name) == getattr(model, name) for name in ("name", "n_layer", "n_embd", "n_vocab")
            )
            if same and other.quantisation not in [each.quantisation for each in (model, *found)]:
                found.append(other)
    return found
