"""What the load did: layers, buffers and graph splits."""

import re

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.rule import INT, SIZE, Match, counts, mib, nothing, rule
from perfdoctor.record.facts import BufferKind

# Vision encoders and speech models print buffers and splits in the same words.
_NOT_A_COMPANION = r"^(?!clip|whisper|warmup:|(?:alloc|reserve)_compute_meta).{0,200}?"
_DEVICE = r"(?:^|(?<=[ :]))(?:(?P<device>[A-Z][\w.:\[\]()-]{1,80}) )?"
# A backend's own name is one word; a card's has several.
_CARD = re.compile(
    r"^(?:llm_load_tensors|llama_kv_cache_init|llama_new_context_with_model): "
    r"(?!\S{1,90} (?:\w{2,7} )?buffer size|[^:=]{1,120} (?:output|input|model) buffer)"
    r"(?P<card>[A-Zl][^:=]{1,120}?) (?:(?P<kind>KV|compute) )?buffer size = "
)
_KINDS: dict[str, BufferKind] = {"KV": "kv", "RS": "state", "compute": "compute", "output": "output"}


@rule(
    "tensors", r"loading model tensors(?:, this can take a while\.{0,3} \((.{1,60})\))?", LoadStage.TENSORS, "tensors"
)
def _tensors(load: ModelLoad, found: Match) -> None:
    # Whatever came before was a host's estimate.
    load.facts.buffers.clear()
    load.facts.quotes.pop("buffers", None)
    how = found[1] or ""
    if how.startswith("mmap = "):
        load.set("mmap", how.startswith("mmap = true"))
    elif how.startswith("load_mode = ") and "auto" not in how:
        load.set("mmap", "mmap" in how)
        load.set("mlock", "mlock" in how)


rule("repeating", rf"offloading {INT} repeating layers", LoadStage.TENSORS, "offloading")(nothing)
rule(
    "offloaded",
    rf"offloaded (?P<layers_offloaded>{INT})/(?P<layers_total>{INT}) layers",
    LoadStage.TENSORS,
    "offloaded",
)(counts)


@rule("offloading", rf"\[(cublas|opencl)\] offloading ({INT}) layers to GPU", LoadStage.TENSORS, "offloaded")
def _offloaded_in_may_2023(load: ModelLoad, found: Match) -> None:
    load.backend("CUDA" if found[1] == "cublas" else "OpenCL")
    load.set("layers_offloaded", int(found[2]))
    if load.facts.n_layer:
        load.set("layers_total", load.facts.n_layer)


@rule(
    "buffer",
    rf"(?:tensors: |{_DEVICE}model )(?:(?P<old>[A-Z][\w.:\[\]-]{{1,80}}) )?buffer size = {SIZE}",
    LoadStage.TENSORS,
)
def _model_buffer(load: ModelLoad, found: Match) -> None:
    load.buffer(found["device"] or found["old"] or "", "model", mib(found))


@rule("buffer", rf"{_NOT_A_COMPANION}{_DEVICE}(?P<kind>KV|RS|compute|output) buffer size = {SIZE}", LoadStage.CONTEXT)
def _buffer(load: ModelLoad, found: Match) -> None:
    if _CARD.match(found.string):
        return
    load.buffer(found["device"] or "", _KINDS[found["kind"]], mib(found))


@rule("MoE", rf"{_DEVICE}MoE cache size = {SIZE}", LoadStage.CONTEXT)
def _expert_cache(load: ModelLoad, found: Match) -> None:
    load.buffer(found["device"] or "", "experts", mib(found))


@rule("CLIP", r"CLIP using (\w{1,20}) backend")
def _projector_device(load: ModelLoad, found: Match) -> None:
    load.projector_device = found[1]


@rule("load_hparams", rf"^load_hparams: model size: {SIZE}")
def _projector_weights(load: ModelLoad, found: Match) -> None:
    load.projector(mib(found))


@rule("buffer", rf"^(?:alloc|reserve)_compute_meta: (?P<device>\w{{1,20}}) compute buffer size = {SIZE}")
def _projector_work_space(load: ModelLoad, found: Match) -> None:
    load.projector(mib(found), found["device"])


@rule("buffer", _CARD.pattern + SIZE)
def _buffer_of_card(load: ModelLoad, found: Match) -> None:
    """In 2024 Vulkan named each buffer after its card."""
    kind = _KINDS[found["kind"]] if found["kind"] else "model"
    if load.aside:
        return
    alike = [each.index for each in load.facts.devices if each.name.startswith(found["card"])]
    taken = [each.device for each in load.facts.buffers if each.kind == kind]
    index = next((each for each in alike if f"Vulkan{each}" not in taken), None)
    if index is None:
        index = alike[0] if alike else sum(name.startswith("Vulkan") and "_" not in name for name in taken)
    load.buffer(f"Vulkan{index}", kind, mib(found))


@rule("size", rf"(?:(?:KV|kv) self size|kv_cache\w{{0,20}}: size|memory_size) = {SIZE}")
def _kv_size(load: ModelLoad, found: Match) -> None:
    # A model with a sliding window has two caches.
    if not load.aside:
        if "kv size" not in load.keys:
            load.facts.kv_mib, load.facts.quotes["kv_mib"] = 0, []
        load.keys.add("kv size")
        load.facts.kv_mib = round((load.facts.kv_mib or 0) + mib(found), 2)
        load.quote("kv_mib")


@rule("K", r"K \((\w{2,8})\): [\d.]{1,15} \w{2,3}, V \((\w{2,8})\)", LoadStage.CONTEXT)
def _kv_types(load: ModelLoad, found: Match) -> None:
    load.set("cache_type_k", found[1])
    load.set("cache_type_v", found[2])


@rule(
    "splits",
    rf"{_NOT_A_COMPANION}(?:graph splits(?: \(measure\):| =)|nodes = [\d /]{{1,30}}, splits =) ({INT})"
    rf"(?: \(with bs={INT}\), ({INT})| / ({INT}))?",
    LoadStage.CONTEXT,
)
def _splits(load: ModelLoad, found: Match) -> None:
    # Where two are given, the first is for a batch of the prompt.
    load.set("graph_splits", int(found[3] or found[2] or found[1]))
