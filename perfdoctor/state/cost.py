"""What a state of things costs: the predicted time now, against that after a change."""

from dataclasses import dataclass, replace

from perfdoctor.predict.hardware import Vectors
from perfdoctor.predict.scenario import Scenario
from perfdoctor.predict.setup import ALL
from perfdoctor.predict.speed.times import cpu_token_seconds, untried_prompt_seconds, untried_token_seconds
from perfdoctor.state.case import Case, once_a_case
from perfdoctor.state.offload import has_gpu
from perfdoctor.state.scenario import offloading_scenario, placement_is_known, scenario_of

_USUAL_DEPTH = 1024  # tokens, where the run does not show its own
_LEAST = 0.01  # a smaller share is within the rounding of a prediction


@dataclass(frozen=True)
class Cost:
    """The shares of the time for generation and for prompts that something takes: timed, or else predicted."""

    generation: float = 0.0
    prompt: float = 0.0

    @property
    def share(self) -> float:
        """The share of the rate that suffers. Where both do, generation's, which is most of most waits."""
        return self.generation if self.generation >= _LEAST else self.prompt


@once_a_case
def cpu_time_share(case: Case) -> float:
    """Return the share of a token's time that the CPU takes. A GPU of unknown use is taken to do the work."""
    if not placement_is_known(case) and not has_gpu(case) and not case.facts.gpu_layers:
        return 1.0
    scenario, depth = scenario_of(case).with_setup(is_serving=False, speculates=False), _depth(case)
    return min(cpu_token_seconds(scenario, depth).expected / untried_token_seconds(scenario, depth).expected, 1.0)


def cost_against(case: Case, after: Scenario) -> Cost | None:
    """Return what the run would save in another scenario. None if the prediction sees no saving."""
    now, depth = scenario_of(case), _depth(case)
    token_now, token_after = (untried_token_seconds(each, depth).expected for each in (now, after))
    prompt_now, prompt_after = (untried_prompt_seconds(each, int(depth)).expected for each in (now, after))
    cost = Cost(max(1 - token_after / token_now, 0.0), max(1 - prompt_after / prompt_now, 0.0))
    return cost if cost.share >= _LEAST else None


def cost_of_weights_in_ram(case: Case) -> Cost | None:
    """Return what is lost to every weight that is not on a GPU."""
    whole = offloading_scenario(case).with_setup(gpu_layers=ALL, cpu_expert_layers=0, overrides="", left_in_ram=0.0)
    return cost_against(case, whole)


def cost_of_layers_in_ram(case: Case) -> Cost | None:
    """Return what is lost to the layers on the CPU. What an override keeps there stays."""
    return cost_against(case, offloading_scenario(case).with_setup(gpu_layers=ALL))


def cost_of_idle_gpu(case: Case) -> Cost | None:
    """Return what is lost to a GPU that does no work. None unless it is known which card that is."""
    is_known = all(card.nominal_gbs for card in offloading_scenario(case).hardware.cards)
    return cost_of_weights_in_ram(case) if is_known else None


def cost_without_vectors(case: Case, vectors: Vectors) -> Cost | None:
    """Return what a build with these instructions would save."""
    scenario = scenario_of(case)
    hardware = replace(scenario.hardware, cpu=replace(scenario.hardware.cpu, vectors=vectors))
    return cost_against(case, replace(scenario, hardware=hardware))


def _depth(case: Case) -> float:
    return case.run.prompt_tokens or min(max(case.facts.n_ctx or 0, 0) or _USUAL_DEPTH, _USUAL_DEPTH)
