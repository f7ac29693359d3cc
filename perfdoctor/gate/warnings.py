"""What may make a gate's verdict mean less than it seems to."""

from collections.abc import Iterator

from perfdoctor.gate.rules import Rules
from perfdoctor.gate.saved import different_models
from perfdoctor.record.gate import BASELINE, CANDIDATE, Verdict
from perfdoctor.record.recording import Recording


def warnings(recording: Recording, rules: Rules, verdict: Verdict) -> Iterator[str]:
    baseline, candidate = recording.run(BASELINE), recording.run(CANDIDATE)
    timed = [c.comparison for c in verdict.checks if c.comparison and c.comparison.metric != "peak_memory_mib"]
    if metric := next((comparison.metric for comparison in timed if not comparison.paired), None):
        is_known = rules.given_drift is None and metric in rules.known_drifts
        percent, source = round(100 * rules.drift(metric), 1), ", as its earlier gates show" if is_known else ""
        yield (
            f"The sides were measured at different times. Intervals allow {percent:g}% for the machine's "
            f"drift{source}, and a pass could hide a slowdown of that size. Give two commands for a paired verdict."
        )
    if names := different_models(baseline, candidate):
        yield f"The sides ran different models: {names}."
    if timed and recording.model and recording.model.synthetic:
        yield "The model is synthetic, and barely exercises the kernels. Gate a build on a trained model."


def shared_library(recording: Recording) -> list[str]:
    """For sides that were meant to be two builds."""
    libraries = {recording.run(name).facts.library for name in (BASELINE, CANDIDATE)}
    if len(libraries) > 1 or None in libraries:
        return []
    return [
        f"Both builds loaded the same libllama, {libraries.pop()}, so a change in it was not measured. "
        "Check LD_LIBRARY_PATH and the programs' run paths, or build with -DBUILD_SHARED_LIBS=OFF."
    ]
