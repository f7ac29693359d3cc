"""How much of the weights, and of each token's reads of them, falls to the CPU."""

import re

from perfdoctor.record.units import MIB
from perfdoctor.state.case import Case
from perfdoctor.state.offload import (
    all_layers_offloaded,
    cpu_mib,
    gpu_buffers,
    gpu_mib,
    gpus_in_use,
    has_gpu,
    has_override,
    partly_offloaded,
)
from perfdoctor.state.shape import gpu_share_of_layers, model_shape

# The biggest table in common use: 262k tokens by 5376 at 16 bits.
_LARGEST_EMBEDDING_MIB = 2700.0


def cpu_share(case: Case) -> float | None:
    """The share of each token's weight reads that the CPU does. A token reads one row of the embedding table."""
    facts = case.facts
    if has_gpu(case) is False or facts.layers_offloaded == 0:
        return 1.0
    on_cpu, on_gpu = cpu_weights_mib(case), gpu_mib(case)
    if on_cpu is None:
        return _share_by_layers(case)
    if not on_gpu:
        return 1.0
    shape = model_shape(case)
    if shape.is_mixture and all_layers_offloaded(case):
        # What is left behind of a mixture is its experts, and a token reads only a few of them.
        experts = max(shape.weights.expert_bytes / MIB, 0.0 if case.model else on_cpu)
        experts_on_cpu = min(on_cpu, experts)
        on_cpu -= experts_on_cpu * (1 - shape.active_share)
        on_gpu -= min(on_gpu, experts - experts_on_cpu) * (1 - shape.active_share)
    return on_cpu / (on_cpu + on_gpu)


def cpu_weights_mib(case: Case) -> float | None:
    """Weights in CPU buffers, less the embedding table. None where the buffers cannot tell."""
    facts, model = case.facts, case.model
    on_cpu, on_gpu = cpu_mib(case), gpu_mib(case)
    if not on_gpu:
        return on_cpu if on_cpu and (cpu_mib(case, "kv") or cpu_mib(case, "compute")) else None
    whole = all_layers_offloaded(case)
    if whole and not has_override(case) and facts.graph_splits and facts.graph_splits <= len(gpus_in_use(case)) + 1:
        return 0.0
    # A mapped buffer spans from its first tensor to its last, whatever lies between, so it can be the whole file.
    if any(buffer.device.startswith(("Metal", "MTL")) for buffer in gpu_buffers(case)) and not whole:
        return None
    table = embedding_mib(case)
    if model and model.size_bytes:
        return max(0.0, min(on_cpu - table, model_shape(case).weights.size / MIB - on_gpu))
    if facts.model_mib:
        return max(0.0, min(on_cpu, facts.model_mib - on_gpu) - table)
    if not whole:
        return None
    spans_the_file = on_gpu <= on_cpu <= on_gpu + table and not has_override(case) and not facts.graph_splits
    return 0.0 if spans_the_file else max(0.0, on_cpu - table)


def embedding_mib(case: Case) -> float:
    """The size of the embedding table, or the most that it can plausibly be."""
    facts = case.facts
    if case.model and (case.model.tensors or case.model.embedding_bytes):
        return model_shape(case).table_bytes / MIB
    per_layer = re.search(r"gemma-?(3n|4)", f"{facts.architecture} {facts.model_name} {facts.model_path}", re.I)
    if per_layer:
        # These models look up a second table of 256 values for every layer.
        return (facts.n_vocab or 262144) * ((facts.n_embd or 2560) + 256 * (facts.n_layer or 42)) * 2 / MIB
    # The output layer has the table's shape, so a GPU that holds it holds at least as much.
    bound = gpu_mib(case) if all_layers_offloaded(case) and gpu_mib(case) >= 8 else float("inf")
    if facts.n_vocab and facts.n_embd:
        width = 4 if "F32" in (facts.quantisation or "") else 2
        return min(facts.n_vocab * facts.n_embd * width / MIB, bound * 1.05)
    return min(_LARGEST_EMBEDDING_MIB, bound * 1.05)


def _share_by_layers(case: Case) -> float | None:
    facts = case.facts
    if has_override(case):
        return None
    if (on_gpu := gpu_share_of_layers(case)) is not None:
        return 1 - on_gpu
    if facts.gpu_layers == 0:
        return 1.0
    if partly_offloaded(case):
        return next((share for share, _ in case.log.listed_cpu_share), None)
    return 0.0 if has_gpu(case) and all_layers_offloaded(case) else None
