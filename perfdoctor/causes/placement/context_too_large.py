from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.ram import ram_mib
from perfdoctor.causes.evidence.vram import context_that_fits, free_mib, kv_mib, layers_that_fit, more_gpu_mib
from perfdoctor.causes.gpu.metal_working_set import detect as over_working_set
from perfdoctor.causes.gpu.vram_spill import detect as spills
from perfdoctor.predict.fit import most_layers_within
from perfdoctor.record.change import Change
from perfdoctor.record.units import size
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cost_of_layers_in_ram
from perfdoctor.state.lines import layer_lines
from perfdoctor.state.offload import has_gpu, partly_offloaded
from perfdoctor.state.scenario import scenario_of
from perfdoctor.state.shape import layer_count, weights_mib
from perfdoctor.state.weights import cpu_share

_ORDINARY_CONTEXT = 8192
_LARGE_CONTEXT = 32768
_STEP = 4096
_OUTSIZE_CACHE_MIB = 32768


def detect(case: Case) -> Suspicion | Lacks | None:
    context, cache, weights = _context(case), kv_mib(case), weights_mib(case)
    if (context and context <= _ORDINARY_CONTEXT and not _rivals_weights(cache, weights)) or (cache and cache < 1024):
        return None
    harm = _harm(case, cache, weights)
    large = (context or 0) >= _LARGE_CONTEXT
    if cache and weights:
        guilty = cache >= (0.2 if harm else 1) * weights and bool(harm or (large and _fit_unknown(case)))
    else:
        multiplied = case.app.schedules and (case.facts.n_parallel or 1) > 1 and cpu_share(case) is None
        outsize = large and ((cache or 0) >= _OUTSIZE_CACHE_MIB or (multiplied and not cache)) and _fit_unknown(case)
        guilty = outsize or (bool(harm) and (cache >= 4096 if cache else large))
    # Where the weights alone overflow, a modest cache is not what pushed layers out.
    if cache and weights and cache < weights / 2 and weights > (free_mib(case) or weights):
        guilty = False
    if not guilty:
        if harm and not cache and not context:
            return Lacks("not all of the model is on the GPU, and the log does not give the size of the KV cache")
        return None
    smaller, slots = _smaller(case, context), case.facts.n_parallel or 1
    what = f"A context of {context} tokens" if context else "The context"
    settings = {"n_ctx": smaller, **_layers(case)}
    if case.app.schedules and slots > 1 and context:
        # Ollama gives every slot the whole context that was asked for.
        what, smaller = f"{slots} slots times {context // slots} tokens", min(smaller, context // slots)
        settings = {"n_parallel": 1} | ({"n_ctx": smaller} if smaller < context // slots else {})
    sized = bool(harm and (cache or (context or 0) >= 2 * _LARGE_CONTEXT))
    return Suspicion(
        "likely" if sized else "possible",
        f"{what}: the KV cache takes {size(cache) if cache else 'much memory'}" + (f", and {harm}" if harm else ""),
        (case.show("n_ctx")[:1] or [line for _, line in case.log.default_context[:1]])
        + case.show("kv_mib")[:1]
        + (layer_lines(case) if harm else []),
        (cost_of_layers_in_ram(case) or 0.4) if sized else 0.2,
        [Change(settings)],
        "Or keep only the sliding window's cache: --useswa" if _full_window(case) else None,
        "n_ctx",
        f"Prompt and answer together are limited to {smaller} tokens",
        None if harm and cache else "the load lines, with the buffer sizes and the free memory",
    )


def _harm(case: Case, cache: float | None, weights: float | None) -> str | None:
    facts, ram = case.facts, ram_mib(case)
    pushed_out = partly_offloaded(case) or (facts.layers_offloaded == 0 and facts.gpu_layers == -1 and has_gpu(case))
    # An engine that places the layers leaves a margin. A count given by hand is at fault if all would fit without one.
    by_hand = (facts.gpu_layers or 0) > 0 and facts.origin.get("gpu_layers") == "flag" and not case.app.schedules
    fit = layers_that_fit(case, 0) if by_hand else layers_that_fit(case)
    if pushed_out and facts.kv_offload is not False and (fit is None or fit != layer_count(case)):
        return "layers are left on the CPU"
    if isinstance(spills(case), Suspicion) or over_working_set(case):
        return "the GPU's memory overflows"
    if cpu_share(case) == 1 and ram and cache and weights and weights < ram < weights + cache:
        return "the RAM overflows"
    return None


def _fit_unknown(case: Case) -> bool:
    return not case.host and not case.facts.ram_mib and cpu_share(case) in (None, 1)


def _rivals_weights(cache: float | None, weights: float | None) -> bool:
    return bool(cache and weights and cache >= 0.75 * weights)


def _context(case: Case) -> int | None:
    facts = case.facts
    default = next((tokens for tokens, _ in case.log.default_context), None)
    return facts.n_ctx or (facts.n_ctx_train if facts.n_ctx == 0 else default)


def _smaller(case: Case, context: int | None) -> int:
    profile = case.profile
    needed = profile.depth + profile.prompt_tokens + profile.gen_tokens if profile else 0
    ordinary = _ORDINARY_CONTEXT if not context or context > _ORDINARY_CONTEXT else context // 2
    if not case.measured and context and _STEP <= (fits := context_that_fits(case) or 0) < context:
        return fits // _STEP * _STEP
    # Fitting has said by how much the whole model missed, so the cache has to shrink by that much.
    cache, excess = kv_mib(case), next((mib for mib, _ in case.log.fit_excess), None)
    if not case.measured and context and cache and excess and (fits := int(context * (1 - excess / cache))) > ordinary:
        return fits // _STEP * _STEP
    return max(ordinary, -(-needed // 1024) * 1024 + 1024)


def _layers(case: Case) -> dict[str, int]:
    """A count that was set by hand would keep the layers from taking the room that is freed."""
    facts, cache, weights, total = case.facts, kv_mib(case), weights_mib(case), layer_count(case)
    done, context = facts.layers_offloaded, _context(case)
    if (
        not (done and total and cache and weights and context and done < total)
        or facts.origin.get("gpu_layers") != "flag"
    ):
        return {}
    if case.app.schedules:
        return {}
    smaller = {"n_ctx": _smaller(case, context)}
    count = most_layers_within(scenario_of(case).changed(smaller), -more_gpu_mib(case, smaller))
    return {"gpu_layers": -1 if count >= total else count}


def _full_window(case: Case) -> bool:
    return case.app.dialect == "switches" and bool(case.log.full_window)


CAUSE = Cause(
    id="context-too-large",
    title="The KV cache takes the model's room",
    explanation="The KV cache is allocated in full at the start, for the whole context. At a model's training length "
    "it can outweigh the weights, and then layers go to the CPU or memory overflows.",
    signs="A KV cache that is large beside the weights, together with a partial offload, a spill or too little RAM.",
    look_alikes="A huge context that fits costs nothing. `the full capacity of the model will not be utilized` is only "
    "information.",
    remedy="Set the context to what you need. `-c 0` means the training length, and parallel slots multiply it in "
    "Ollama.",
    detect=detect,
    follows_from=("vram-taken", "gpu-memory-underreported"),
    takes_memory=True,
)
