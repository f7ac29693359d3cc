"""How much of the weights, and of each token's reads of them, falls to the CPU."""

import re

from perfdoctor.causes.cause import Case
from perfdoctor.causes.evidence.offload import (
    all_layers_offloaded,
    cpu_mib,
    gpu_buffers,
    gpu_mib,
    gpus_in_use,
    has_gpu,
    has_override,
    partly_offloaded,
)

MIB = 2**20
_MIXTURE = re.compile(r"moe|mixtral|gpt-?oss|deepseek2|qwen3next|llama4|\d+B-A\d+B", re.I)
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
    if facts.n_expert and all_layers_offloaded(case):
        # What is left behind of a mixture is its experts, and a token reads only a few of them.
        active = active_experts(case)
        experts = (case.model.expert_bytes or 0) / MIB if case.model else 0.0
        experts = experts or max(on_cpu, 0.9 * (on_cpu + on_gpu))
        experts_on_cpu = min(on_cpu, experts)
        on_cpu -= experts_on_cpu * (1 - active)
        on_gpu -= min(on_gpu, experts - experts_on_cpu) * (1 - active)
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
    if model and model.bytes_per_token:
        idle_experts = (model.expert_bytes or 0) * (1 - active_experts(case))
        return max(0.0, min(on_cpu - table, (model.bytes_per_token + idle_experts) / MIB - on_gpu))
    if facts.model_mib:
        return max(0.0, min(on_cpu, facts.model_mib - on_gpu) - table)
    if not whole:
        return None
    spans_the_file = on_gpu <= on_cpu <= on_gpu + table and not has_override(case) and not facts.graph_splits
    return 0.0 if spans_the_file else max(0.0, on_cpu - table)


def embedding_mib(case: Case) -> float:
    """The size of the embedding table, or the most that it can plausibly be."""
    facts = case.facts
    per_layer = re.search(r"gemma-?(3n|4)", f"{facts.architecture} {facts.model_name} {facts.model_path}", re.I)
    if case.model and case.model.embedding_bytes and not per_layer:
        return case.model.embedding_bytes / MIB
    if per_layer:
        # These models look up a second table of 256 values for every layer.
        return (facts.n_vocab or 262144) * ((facts.n_embd or 2560) + 256 * (facts.n_layer or 42)) * 2 / MIB
    # The output layer has the table's shape, so a GPU that holds it holds at least as much.
    bound = gpu_mib(case) if all_layers_offloaded(case) and gpu_mib(case) >= 8 else float("inf")
    if facts.n_vocab and facts.n_embd:
        width = 4 if "F32" in (facts.quantisation or "") else 2
        return min(facts.n_vocab * facts.n_embd * width / MIB, bound * 1.05)
    return min(_LARGEST_EMBEDDING_MIB, bound * 1.05)


def cost_of_cpu_share(share: float) -> float:
    """The share of the speed lost, for a GPU that reads its memory eight times as fast as the CPU does."""
    return 1 - 1 / (1 + 7 * share)


def is_mixture(case: Case) -> bool:
    facts = case.facts
    if (experts := case.model.n_expert if case.model else facts.n_expert) is not None:
        return experts > 1
    by_name = _MIXTURE.search(f"{facts.architecture} {facts.model_name} {facts.model_path}")
    return bool(by_name or facts.n_cpu_moe or "exps" in (facts.override_tensor or ""))


def active_experts(case: Case) -> float:
    model = case.model
    if model and model.n_expert and model.n_expert_used:
        return model.n_expert_used / model.n_expert
    used = next((count for count, _ in case.log.experts_used), 0)
    experts = case.facts.n_expert or 1
    return min(1.0, (used or (2 if experts <= 16 else 8)) / experts)


def _share_by_layers(case: Case) -> float | None:
    facts = case.facts
    if has_override(case):
        return None
    if facts.layers_offloaded is not None and facts.layers_total:
        # In 2023 the total also counted the two halves of the KV cache.
        total = min(facts.layers_total, facts.n_layer + 1) if facts.n_layer else facts.layers_total
        return max(0.0, 1 - facts.layers_offloaded / total)
    on_cpu, on_gpu = cpu_mib(case, "kv"), gpu_mib(case, "kv")
    if on_gpu:
        return on_cpu / (on_cpu + on_gpu)
    if facts.gpu_layers == 0:
        return 1.0
    if partly_offloaded(case):
        return next((share for share, _ in case.log.listed_cpu_share), None)
    return 0.0 if has_gpu(case) and all_layers_offloaded(case) else None
