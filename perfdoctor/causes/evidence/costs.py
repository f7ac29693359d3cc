"""What a state of things costs: the predicted time of a token now, against that after a change."""

from dataclasses import replace

from perfdoctor.predict.hardware import Vectors
from perfdoctor.predict.scenario import Scenario
from perfdoctor.predict.setup import ALL
from perfdoctor.predict.speed.times import cpu_token_seconds, untried_token_seconds
from perfdoctor.state.case import Case, once_a_case
from perfdoctor.state.offload import has_gpu
from perfdoctor.state.scenario import offloading_scenario, placement_is_known, scenario_of

_USUAL_DEPTH = 1024  # tokens, where the run does not show its own


@once_a_case
def cpu_time_share(case: Case) -> float:
    """Return the share of a token's time that the CPU takes. A GPU of unknown use is taken to do the work."""
    if not placement_is_known(case) and not has_gpu(case) and not case.facts.gpu_layers:
        return 1.0
    scenario = scenario_of(case).with_setup(is_serving=False, speculates=False)
    return min(cpu_token_seconds(scenario, _depth(case)).expected / _seconds(case, scenario), 1.0)


def share_saved(case: Case, after: Scenario, now: Scenario | None = None) -> float:
    """Return the share of a token's time that the run would save in another scenario, or 0 if it saves none."""
    return max(1 - _seconds(case, after) / _seconds(case, now or scenario_of(case)), 0.0)


def cost_of_weights_in_ram(case: Case) -> float:
    """Return the share of the speed that is lost to every weight that is not on a GPU."""
    whole = offloading_scenario(case).with_setup(gpu_layers=ALL, cpu_expert_layers=0, overrides="", left_in_ram=0.0)
    return share_saved(case, whole)


def cost_of_layers_in_ram(case: Case) -> float:
    """Return the share of the speed that is lost to the layers on the CPU. What an override keeps there stays."""
    return share_saved(case, offloading_scenario(case).with_setup(gpu_layers=ALL))


def saved_by_vectors(case: Case, vectors: Vectors) -> float:
    """Return the share of a token's time that a build with these instructions would save."""
    scenario = scenario_of(case)
    hardware = replace(scenario.hardware, cpu=replace(scenario.hardware.cpu, vectors=vectors))
    return share_saved(case, replace(scenario, hardware=hardware))


def _seconds(case: Case, scenario: Scenario) -> float:
    return untried_token_seconds(scenario, _depth(case)).expected


def _depth(case: Case) -> float:
    return case.run.prompt_tokens or min(case.facts.n_ctx or _USUAL_DEPTH, _USUAL_DEPTH)
