"""The lines to show as evidence of where a model was placed."""

from perfdoctor.logs.rules import Signs
from perfdoctor.logs.rules.signs.placement import Place
from perfdoctor.state.case import Case


def ollama_split_lines(case: Case) -> list[str]:
    """Ollama's plan, where it shows that layers are left out without saying how many there are."""
    plan = Signs(*case.quote("gpu_layers", "layers_offloaded"))
    # The GPUs take the last layers, so a first one above zero leaves some behind.
    late = [line for first, line in plan.first_gpu_layer if first]
    return (late or (plan.planned_in_part if case.facts.layers_offloaded else []))[:1]


def layer_lines(case: Case) -> list[str]:
    return (case.quote("layers_offloaded") or case.log.offloaded)[:1]


def weight_lines(case: Case, but: Place | None = None) -> list[str]:
    return [line for place, line in _few(case.log.weight_buffers) if place != but]


def kv_lines(case: Case) -> list[str]:
    return [line for _, line in _few(case.log.kv_buffers)]


def _few(buffers: list[tuple[Place, str]]) -> list[tuple[Place, str]]:
    """Two of the CPU's at most, so that many shards leave room for the GPU's. Fitting's trial has empty ones."""
    in_ram = [each for each in buffers if each[0] in ("cpu", "pinned")]
    return in_ram[:2] + [each for each in buffers if each[0] == "gpu"][:4]
