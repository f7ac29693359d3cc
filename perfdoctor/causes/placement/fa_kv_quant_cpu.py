import re

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.builds import upstream_build
from perfdoctor.causes.evidence.peers import alike, faster_twins
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.cost import Cost
from perfdoctor.state.devices import gpu_backends
from perfdoctor.state.offload import cpu_mib, gpu_mib, gpus_in_use, has_gpu, has_override, is_on
from perfdoctor.state.weights import cpu_share

_FLOATS = ("f16", "bf16", "f32")
_STOCK = (*_FLOATS, "q8_0", "q4_0", "f8_e4m3")
_WIDE_HEADS_MENDED = 5400  # by mid 2025, CUDA took a quantised cache with heads of 256


def detect(case: Case) -> Suspicion | None:
    facts, backends = case.facts, gpu_backends(case)
    cache_on_cpu = facts.kv_offload is False or (cpu_mib(case, "kv") and not gpu_mib(case, "kv"))
    if has_gpu(case) is False or cpu_share(case) == 1 or cache_on_cpu or (backends and not backends & {"CUDA", "ROCm"}):
        return None
    keys, values = facts.cache_type_k or "f16", facts.cache_type_v or "f16"
    types = case.show("cache_type_k", "cache_type_v")
    refused = case.log.attention_on_cpu[:1]
    if slow_kernel := case.log.no_attention_kernel[:1]:
        summary = "Flash attention has no kernel for these cache types, and converts the cache for every token"
        return _suspicion(case, True, summary, slow_kernel, 0.3)
    if keys in _FLOATS and values in _FLOATS:
        if refused and not types:
            return _suspicion(case, False, "The GPU refused flash attention, often for its cache types", refused, 0.3)
        return None
    pair = f"{keys}/{values}"
    if refused:
        return _suspicion(case, True, f"The GPU has no flash attention for a {pair} cache", types + refused, 0.5)
    # A quantised V cache needs flash attention, so it is on even where nothing says so.
    if facts.flash_attn is False or (facts.flash_attn is None and values in _FLOATS):
        return None
    if ahead := faster_twins(case, "cache_type_k", "cache_type_v", rate="prompt_tps", margin=2):
        summary = f"Prompts are far slower with a {pair} cache, as when attention falls to the CPU"
        return _suspicion(case, True, summary, [ahead[0].line("other cache types")], ahead[0].cost)
    # A latent cache has one type and its own kernels. And attention on the CPU would hold long prompts back.
    latent = case.log.latent_cache or is_on(case, "mla")
    if latent or _keeps_up(case) or (facts.prompt_tps or 0) > 20 * (facts.gen_tps or float("inf")):
        return None
    splits, few = facts.graph_splits, 2 * len(gpus_in_use(case)) + 8
    if splits and splits <= few:
        return None
    if splits and not cpu_share(case) and not has_override(case):
        summary = f"With a {pair} cache, attention falls to the CPU: {splits} graph splits a token"
        return _suspicion(case, True, summary, types + case.quote("graph_splits")[:1], 0.8)
    if (keys != values or keys not in _STOCK) and not _all_quants(case):
        summary = f"A stock CUDA or ROCm build has no flash attention for a {pair} cache, and runs it on the CPU"
        return _suspicion(case, bool(backends), summary, types, 0.7)
    gemma = re.search(r"gemma.?[23](?!n)", f"{facts.architecture} {facts.model_name} {facts.model_path}", re.I)
    build = upstream_build(facts)
    if gemma and (case.app.schedules if build is None else 1000 < build < _WIDE_HEADS_MENDED):
        summary = "Builds of early 2025 run Gemma's attention on the CPU when its cache is quantised"
        return _suspicion(case, False, summary, types, 0.5)
    return None


def _keeps_up(case: Case) -> bool:
    """A run with a stock pair of types reads prompts no faster."""
    ours = case.facts.prompt_tps
    return any(
        ours and peer.facts.prompt_tps and ours >= 0.8 * peer.facts.prompt_tps and alike(case, peer, "flash_attn")
        for peer in case.peers
        if peer.facts.cache_type_k == peer.facts.cache_type_v != case.facts.cache_type_v
        and peer.facts.cache_type_k in _STOCK
    )


def _all_quants(case: Case) -> bool:
    pair = f"{case.facts.cache_type_k}-{case.facts.cache_type_v}"
    return bool(case.log.all_attention_quants) or any(pair in pairs for pairs, _ in case.log.attention_quants)


def _suspicion(case: Case, sure: bool, summary: str, evidence: list[str], cost: Cost | float) -> Suspicion:
    now = (case.facts.cache_type_k, case.facts.cache_type_v)
    # Where the types are not known, q8_0 may be the very one that was refused.
    kinds = [kind for kind in (("q8_0", "f16") if any(now) else ("f16",)) if now != (kind, kind)]
    return Suspicion(
        "likely" if sure else "possible",
        summary,
        evidence,
        cost,
        [Change({"cache_type_k": kind, "cache_type_v": kind}) for kind in kinds],
        setting="cache_type_k",
        behaviour="The KV cache changes in size and precision",
        settle='the backend and the "graph splits" line',
        rebuild="Or rebuild with -DGGML_CUDA_FA_ALL_QUANTS=ON",
    )


CAUSE = Cause(
    id="fa-kv-quant-cpu",
    title="A quantised KV cache sends attention to the CPU",
    explanation="CUDA and ROCm builds compile flash attention for a few pairs of cache types only. With any other "
    "pair, attention runs on the CPU although every layer is offloaded, and long prompts crawl.",
    signs="Flash attention with K and V types that differ, or are not f16, q8_0 or q4_0; many graph splits under a "
    "full offload; a warning that flash attention was assigned to the CPU.",
    look_alikes="q8_0/q8_0 and q4_0/q4_0 are fine on most models, and Vulkan takes mixed pairs. A quantised MLA "
    "cache stays on the GPU. The warning also appears when the cache itself is on the CPU.",
    remedy="Use the same stock type for K and V, or build with `-DGGML_CUDA_FA_ALL_QUANTS=ON`.",
    detect=detect,
)
