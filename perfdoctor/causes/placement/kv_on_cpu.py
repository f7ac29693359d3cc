from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.vram import kv_mib, spare_mib
from perfdoctor.record.change import Change
from perfdoctor.record.units import size
from perfdoctor.state.case import Case
from perfdoctor.state.lines import kv_lines, layer_lines
from perfdoctor.state.offload import all_layers_offloaded, cpu_mib, gpu_mib, has_gpu
from perfdoctor.state.weights import cpu_share


def detect(case: Case) -> Suspicion | None:
    facts, share = case.facts, cpu_share(case)
    if has_gpu(case) is False or share == 1 or gpu_mib(case, "kv"):
        return None
    if facts.kv_offload is False:
        evidence = case.show("kv_offload")[:1] + kv_lines(case)
    elif _whole_cache_on_cpu(case):
        evidence = layer_lines(case) + kv_lines(case)
    elif _offload_line_missing(case):
        evidence = [*case.log.cache_or_vram_total[:2], "no line says that the cache went to the GPU"]
    else:
        return None
    cache, spare = kv_mib(case), spare_mib(case)
    fits = not cache or spare is None or cache <= spare
    return Suspicion(
        "likely",
        "The KV cache is in RAM, so attention runs on the CPU and slows as the context fills",
        evidence,
        0.6 * (1 - (share or 0)),
        [Change({"kv_offload": True})] if fits else [],
        None
        if fits
        else f"The cache's {size(cache or 0)} do not fit on the GPU: use a smaller context, and offload it",
        "kv_offload",
    )


def _whole_cache_on_cpu(case: Case) -> bool:
    facts, on_cpu = case.facts, cpu_mib(case, "kv")
    if all_layers_offloaded(case):
        return bool(on_cpu and (facts.layers_offloaded or gpu_mib(case)))
    if facts.layers_offloaded is None and gpu_mib(case, "compute"):
        # Nearly all the weights are on the GPU, and the paste goes on past where its cache would be.
        return bool(on_cpu and gpu_mib(case) > 4 * cpu_mib(case))
    # Under a partial offload a paste may just lack the GPU's line, and a hybrid model has few layers with a cache.
    return bool(on_cpu and facts.kv_mib and on_cpu >= 0.99 * facts.kv_mib and (facts.layers_offloaded or 0) > 8)


def _offload_line_missing(case: Case) -> bool:
    """December 2023: the cache had no buffer line yet, and the binding left it on the CPU."""
    era = case.log.typed_cache and case.log.vram_total
    return bool(era and case.facts.layers_offloaded and not case.log.cache_placed)


CAUSE = Cause(
    id="kv-on-cpu",
    title="The KV cache is on the CPU",
    explanation="Attention runs where the KV cache lives. With the cache in RAM, each layer of each token leaves the "
    "GPU and comes back, and the cost grows with the length of the conversation.",
    signs="Only a CPU or host KV buffer while the layers are on a GPU; `-nkvo`, `offload_kqv=False`, or koboldcpp's "
    "`lowvram`.",
    look_alikes="Layers on the CPU keep their part of the cache there, as a consequence. Output and compute buffers on "
    "the host are normal.",
    remedy="Drop `-nkvo` or set `offload_kqv=True`, with a smaller context if the cache does not fit.",
    detect=detect,
    is_predicted=True,
)
