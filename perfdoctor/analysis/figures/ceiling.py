"""The speed that memory bandwidth allows: every token reads its weights and the KV cache once."""

from perfdoctor.predict.speed.basis import least_token_seconds, read_bytes
from perfdoctor.record.result import Ceiling
from perfdoctor.state.case import Case
from perfdoctor.state.scenario import placement_is_known, scenario_of


def ceiling(case: Case) -> Ceiling | None:
    """Return None unless it is known where the weights lie and how fast each of those memories is."""
    if not case.model or not case.host or not placement_is_known(case):
        return None
    scenario, depth = scenario_of(case), case.run.depth or 0
    if scenario.shape.basis == "assumed" or not (seconds := least_token_seconds(scenario, depth)):
        return None
    *gpus, cpu = scenario.shares
    memories = ["the GPU's memory bandwidth"] if any(not share.is_idle for share in gpus) else []
    memories += [] if cpu.is_idle else ["measured RAM bandwidth"]
    basis = " and ".join(memories)
    if (case.run.gen_tps or 0) * seconds > 1:
        reason = (
            "drafting yields several tokens a pass" if scenario.setup.speculates else "caches hold part of the model"
        )
        basis += f"; the run is faster, probably because {reason}"
    size = read_bytes(scenario, depth)
    return Ceiling(case.run.name, 1 / seconds, size, size / seconds / 1e9, basis)
