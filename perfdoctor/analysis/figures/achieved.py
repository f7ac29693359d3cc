"""How the sound runs of a job stood to their predictions, for later predictions to learn from."""

from dataclasses import replace

from perfdoctor.causes.catalogue import causes_by_family
from perfdoctor.predict.speed.times import route_of
from perfdoctor.record.earlier import Achieved
from perfdoctor.record.finding import FLAGGED
from perfdoctor.record.recording import Recording
from perfdoctor.record.result import Result
from perfdoctor.state.case import Case
from perfdoctor.state.scenario import scenario_of
from perfdoctor.state.speed import expected_speed


def achieved_in(recording: Recording, result: Result) -> list[Achieved]:
    """Leave out a run that is slow, or has a fault that predictions do not allow for: it must not become the norm."""
    if not recording.host:
        return []
    untried = replace(recording.host, earlier_rates=[])
    predicted = {cause.id for causes in causes_by_family().values() for cause in causes if cause.is_predicted}
    faulty = {each.run for each in result.findings if each.status in FLAGGED and each.cause not in predicted}
    achieved = []
    for run in result.runs:
        model = recording.model_for(run.name)
        if not (run.gen_tps and model and run.speed and run.speed.expected) or run.name in faulty or run.status != "ok":
            continue
        case = Case(run, host=untried, model=model, profile=recording.profile)
        speed, scenario = expected_speed(case), scenario_of(case)
        if speed.expected and speed.verdict in ("normal", "fast") and not scenario.setup.speculates:
            is_judged = speed.prompt_verdict in ("normal", "fast")
            prompt = (
                run.prompt_tps / speed.prompt_expected
                if is_judged and run.prompt_tps and speed.prompt_expected
                else None
            )
            achieved.append(Achieved(route_of(scenario), model.fingerprint, run.gen_tps / speed.expected, prompt))
    return achieved
