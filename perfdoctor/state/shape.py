"""The run's model, as its header or its log shows it."""

from perfdoctor.predict.shapes.shape import Shape
from perfdoctor.predict.shapes.sources import shape_of
from perfdoctor.record.units import MIB
from perfdoctor.state.case import Case, once_a_case
from perfdoctor.state.offload import all_layers_offloaded, cpu_mib, gpu_mib


@once_a_case
def model_shape(case: Case) -> Shape:
    return shape_of(case.model, case.facts, weights_mib(case))


def is_mixture(case: Case) -> bool:
    return model_shape(case).is_mixture


def weights_mib(case: Case) -> float | None:
    """Return the size of the model's file, or else of its buffers."""
    facts = case.facts
    if case.model and case.model.size_bytes:
        return case.model.size_bytes / MIB
    if facts.model_mib:
        return facts.model_mib
    on_gpu = gpu_mib(case)
    if on_gpu and not all_layers_offloaded(case) and (share := gpu_share_of_layers(case)):
        return on_gpu / share  # the CPU's buffer may span the whole file
    return on_gpu + cpu_mib(case) or None


def layer_count(case: Case) -> int | None:
    """Return the number of repeating layers, plus one for the output."""
    repeating = case.facts.n_layer or (case.model.n_layer if case.model else None)
    return case.facts.layers_total or (repeating + 1 if repeating else None)


def gpu_share_of_layers(case: Case) -> float | None:
    """Return the share of the layers that the log shows on a GPU, by their count or by their caches."""
    facts = case.facts
    if facts.layers_offloaded is not None and facts.layers_total:
        # In 2023 the total also counted the two halves of the KV cache.
        total = min(facts.layers_total, facts.n_layer + 1) if facts.n_layer else facts.layers_total
        return min(facts.layers_offloaded / total, 1.0)
    on_gpu = gpu_mib(case, "kv")
    return on_gpu / (cpu_mib(case, "kv") + on_gpu) if on_gpu else None
