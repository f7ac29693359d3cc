from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.peers import differ, leads, same_model
from perfdoctor.causes.evidence.vram import context_that_fits, free_mib, kv_mib, more_layers
from perfdoctor.predict.fit import MARGIN_MIB
from perfdoctor.record.change import Change
from perfdoctor.record.units import size
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cost_of_layers_in_ram
from perfdoctor.state.devices import gpu_backends
from perfdoctor.state.lines import kv_lines, layer_lines, ollama_split_lines
from perfdoctor.state.offload import gpu_mib, has_gpu, partly_offloaded
from perfdoctor.state.shape import layer_count, weights_mib

_FEWEST_LAYERS = 16  # of any model of a gigabyte or more
_MOST_LAYERS = 99  # the usual way to ask for all


def detect(case: Case) -> Suspicion | Lacks | None:
    facts = case.facts
    if capped := case.log.layers_capped[:1]:
        summary = f"{case.app.title} cut the layers on the GPU to {facts.gpu_layers}, to stay within its memory"
        advice = (
            'Use a smaller context length or quantisation, or turn "Limit Model Offload to Dedicated GPU Memory" off'
        )
        return Suspicion("likely", summary, capped, cost_of_layers_in_ram(case) or 0.5, advice=advice)
    if not partly_offloaded(case):
        if has_gpu(case) is False or facts.layers_total:
            return None
        return _behind_a_peer(case) or (_from_request(case) if facts.layers_offloaded is None else None)
    done, total = facts.layers_offloaded, facts.layers_total
    if done and total:
        if total - done == 1 and (facts.gpu_layers or 0) >= total and not facts.host_app:
            return Suspicion("harmless", "Every layer was asked for; the count is off by one", layer_lines(case))
        summary = f"{total - done} of {total} layers are on the CPU, and each token waits for them"
    else:
        summary = "Some layers are on the CPU, and each token waits for them"
    # A host that was free to take every layer has already found that they do not fit.
    chosen_by_host = case.app.schedules or facts.gpu_layers == -1
    changes = [] if chosen_by_host else more_layers(case)
    if case.app.schedules and facts.origin.get("gpu_layers") == "request" and done == facts.gpu_layers:
        changes = [Change({"gpu_layers": None})]
    elif any(mib > MARGIN_MIB for mib, _ in case.log.overhead):
        changes = [Change(env={"OLLAMA_GPU_OVERHEAD": "0"})]
    return Suspicion(
        "likely",
        summary,
        layer_lines(case) or kv_lines(case) or ollama_split_lines(case) or case.log.layers_placed[:2],
        cost_of_layers_in_ram(case) or 0.5,
        changes,
        None if changes else _room_needed(case),
        "gpu_layers",
    )


def _room_needed(case: Case) -> str:
    free, weights, cache = free_mib(case, MARGIN_MIB), weights_mib(case), kv_mib(case) or 0
    if free and weights and weights > free:
        most = size(max(free - cache, free / 2))
        return f"The weights alone take {size(weights)}: use a model or quantisation of at most {most}"
    name = "num_ctx" if case.app.schedules else "context"
    make_room = f"Make room on the GPU with a smaller {name} or quantisation"
    context = context_that_fits(case)
    if context and context >= (case.facts.n_ctx or context + 1) and case.app.schedules:
        return f"{make_room}; its estimate is cautious, so num_gpu {layer_count(case)} may fit as it is"
    if context and 2048 <= context < (case.facts.n_ctx or 0):
        return (
            f"Lower the {name} to {context // (case.facts.n_parallel or 1) // 512 * 512}, or use a smaller quantisation"
        )
    return make_room


def _behind_a_peer(case: Case) -> Suspicion | None:
    facts, asked = case.facts, case.facts.gpu_layers
    if not asked or asked < 0 or asked >= (layer_count(case) or _MOST_LAYERS) or case.measured:
        return None
    peers = [peer for peer in case.peers if same_model(facts, peer.facts) and not differ(facts, peer.facts, "build")]
    for lead in leads(case, peers, "gen_tps", 1.15):
        theirs = lead.peer.facts
        if (more := theirs.gpu_layers or 0) > asked or more < 0:
            # What made room for them in the other run is needed here too.
            room = {name: value for name in ("override_tensor", "n_cpu_moe") if (value := getattr(theirs, name))}
            summary = f"With {asked} layers on the GPU it is slower than with more"
            evidence, change = [lead.line(f"{more} layers")], Change({"gpu_layers": more, **room})
            return Suspicion("likely", summary, evidence, lead.cost, [change], setting="gpu_layers")
    return None


def _from_request(case: Case) -> Suspicion | Lacks | None:
    """With no word from the loader, all there is to go on is the number asked for."""
    facts, total = case.facts, layer_count(case)
    asked = facts.gpu_layers
    if not asked or asked < 0 or _may_be_early_metal(case) or gpu_mib(case, "kv"):
        return None
    surely_more = asked < _FEWEST_LAYERS and (facts.model_mib or 0) >= 1024
    if total is None and asked > 1 and not surely_more:
        return (
            Lacks(f"{asked} layers are asked for, of how many the log does not say; give the log of the whole load")
            if asked < 30
            else None
        )
    if total is not None and asked >= total:
        return None
    return Suspicion(
        "likely" if total and has_gpu(case) else "possible",
        f"Only {asked} of {total or 'the'} layers {'is' if asked == 1 else 'are'} asked for on the GPU",
        case.show("gpu_layers"),
        cost_of_layers_in_ram(case) or 0.5,
        more_layers(case),
        setting="gpu_layers",
        settle='the "offloaded" line of the log',
    )


def _may_be_early_metal(case: Case) -> bool:
    """The first Metal backend put everything on the GPU for any count above zero, so its users typed -ngl 1."""
    facts, backends = case.facts, gpu_backends(case)
    if (facts.platform == "macos" or "Metal" in backends) and case.log.mem_required:
        return True
    before_gguf = (facts.model_path or "").endswith(".bin")
    return facts.gpu_layers == 1 and before_gguf and facts.platform in (None, "macos") and backends <= {"Metal"}


CAUSE = Cause(
    id="partial-offload",
    title="Some layers are left on the CPU",
    explanation="Every token passes through every layer in turn, so the slow ones set the pace. With a tenth of the "
    "layers in RAM, a fast card can spend most of its time waiting.",
    signs="`offloaded 31/33 layers to GPU`, Ollama's `layers.offload` below `layers.model`, or KV buffers on both the "
    "CPU and a GPU.",
    look_alikes="A CPU buffer beside a full count is the embedding table. `offloading 47 repeating layers` can go with "
    "49/49. After a failed GPU start the count is only what was asked for.",
    remedy="Offload every layer, and make room with a smaller context or quantisation.",
    detect=detect,
    follows_from=("gpu-memory-underreported", "vram-taken", "context-too-large", "fit-surprise"),
    is_predicted=True,
)
