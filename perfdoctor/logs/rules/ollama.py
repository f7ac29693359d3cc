"""Ollama's server log. It repeats some of llama.cpp's words inside msg="...", and the other rules read those."""

import re
from typing import Literal

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.model import read_path
from perfdoctor.logs.rules.rule import INT, Match, Rule, fields, hosted_by, integer, rule, size_in, switch
from perfdoctor.settings.dialects.binaries import read_flags
from perfdoctor.settings.hosts import OLLAMA
from perfdoctor.settings.table import OTHER_BY_FLAG

_FILES = "routes|server|sched|gpu\\w{0,9}|runner|ggml|device|types|memory|images|llama_server|amd_\\w{1,9}|cpu_\\w{1,9}"
_REQUEST = {"Parallel": "n_parallel", "BatchSize": "n_batch", "KvSize": "n_ctx", "NumThreads": "n_threads"}
_KINDS: dict[str, Literal["model", "kv", "compute"]] = {
    "model weights": "model",
    "kv cache": "kv",
    "compute graph": "compute",
}


_ollama = hosted_by(OLLAMA)
rule(
    "source",
    rf"level=[A-Z]{{4,5}} source=(?:{_FILES})\.go:\d{{1,5}} msg="
    r"(?=.{0,900}(?i:llama|gpu|runner|model|cpu|cuda|layers|memory))",
)(_ollama)


def _service(load: ModelLoad, found: Match) -> None:
    _ollama(load, found)
    if load.facts.launcher != (launcher := "compose" if "|" in found.string else "systemd"):
        load.set("launcher", launcher)
        load.hint("platform", "linux")


UNDER_OLLAMA = Rule("", "", _service, once=True)  # for a line that its service's name precedes
rule("ollama", r"backend from \S{0,200}[\\/]lib[\\/]ollama[\\/]", once=True)(_ollama)
# Until February 2024 it used Go's plain logger.
rule(
    "go",
    rf"\b(?:{_FILES}|payload_common|llama|llm|ext_server\w{{0,9}}|dyn_ext_server|shim_ext_server)\.go:\d{{1,5}}: "
    r"(?=.{0,200}(?i:llama|gpu|llm|cuda|vram))",
    once=True,
)(_ollama)


@rule(
    "cmd runner",
    r'(?:msg="starting (?:llama server|runner|llama-server)" cmd=".{0,400}?'
    r"|^(?!level=).{0,200}ollama(?:\.exe)? runner.{0,20}?)"
    r' --model (.{1,400}?)(?= --?[a-z]|")',
    LoadStage.START,
    "runner",
)
def _runner(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    read_path(load, found[1].replace("\\\\", "\\"))
    load.scheduler.manages = True
    if "starting llama-server" in found[0]:
        load.hint("host_version", "0.30+")
    chosen, other = read_flags(found.string[found.end() :].partition('"')[0].split(), {})
    for name, value in chosen.items():
        # llama-server is given a count of layers only if the user has asked for one.
        asked = name == "gpu_layers" and ("num_gpu" in load.keys or "starting llama-server" in found[0])
        if value is not None:
            load.set(name, value, "request" if asked else "flag")
    load.facts.other |= {flag: value for flag, value in other.items() if flag in OTHER_BY_FLAG}
    if isinstance(kind := other.get("--kv-cache-type"), str):
        _cache_type(load, kind)


@rule("subprocess", r"msg=subprocess .{0,3000}\bGGML_")
def _environment(load: ModelLoad, found: Match) -> None:
    # Ollama sets the variables that choose devices itself, so only ggml's are the user's doing.
    load.facts.env.update(re.findall(r"\b(GGML_CUDA_[A-Z_]{2,50})=(\w{0,80})", found.string)[:8])
    load.quote("env")


@rule("VRAM", rf"VRAM available, loading up to ({INT}) (?:\w{{1,8}} )?GPU layers", LoadStage.START)
def _layers_in_2023(load: ModelLoad, found: Match) -> None:
    load.set("gpu_layers", int(found[1]))


@rule("Operation", r"msg=load request=\"\{Operation:(commit|alloc|fit) ")
def _load_request(load: ModelLoad, found: Match) -> None:
    asked = dict(re.findall(r"\b([A-Za-z]{1,20}):([\w.]{0,20})", found.string))
    for key, name in _REQUEST.items():
        if value := integer(asked.get(key)):
            load.set(name, value)
    # A trial layout may start from no layers at all.
    if asked.get("GPULayers") or ("GPULayers" in asked and found[1] == "commit"):
        load.set("gpu_layers", integer(asked["GPULayers"]) or 0, "request" if "num_gpu" in load.keys else "log")
    for key, name in (("FlashAttention", "flash_attn"), ("UseMmap", "mmap")):
        if (on := switch(asked.get(key))) is not None:
            load.set(name, on)
    if asked.get("KvCacheType"):
        _cache_type(load, asked["KvCacheType"])


def _cache_type(load: ModelLoad, kind: str) -> None:
    load.set("cache_type_k", kind)
    load.set("cache_type_v", kind)


@rule("offload", r'msg=(?:offload|"offload to \w{1,9}") (?=.{0,200}layers)', LoadStage.START, "estimate")
def _estimate(load: ModelLoad, found: Match) -> None:
    given = fields(found.string)
    total = integer(given.get("layers.model"))
    offloaded = integer(given.get("layers.offload") or given.get("reallayers") or given.get("layers.real"))
    if (asked := integer(given.get("layers.requested"))) is not None and asked >= 0:
        offloaded = min(asked, total or asked)
    on_cpu = given.get("library") == "cpu" or '"offload to cpu"' in found.string
    if offloaded is not None and offloaded >= 0 and not on_cpu:
        load.set("layers_offloaded", offloaded)
        if total:
            load.set("layers_total", total)
    if kv := size_in(given.get("memory.required.kv", given.get("kv", ""))):
        load.set("kv_mib", kv)
    load.backend(given.get("library", "").replace("cpu", ""))
    if asked is not None and asked >= 0:
        load.keys.add("num_gpu")
        load.set("gpu_layers", asked, "request")
    if weights := size_in(given.get("memory.weights.total", "")):
        # Until 2025 this figure included the cache.
        load.hint("model_mib", weights - kv if kv and "memory.go" in found.string and weights > kv else weights)
    if not on_cpu:
        for index, free in enumerate(re.findall(r"[\d.]{1,9} [MG]iB", given.get("memory.available", ""))):
            _free_at_load(load, given.get("library") or found[0].split()[-1].strip('"'), index, size_in(free))


def _free_at_load(load: ModelLoad, library: str, index: int, free: float | None) -> None:
    if free is not None:
        load.device(library, index, free_mib=free)


@rule("requested", rf'msg="loading model" "model layers"=({INT}) requested=(-?{INT})')
def _requested(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    if int(found[1]) > 1:
        load.hint("n_layer", int(found[1]) - 1)
    if int(found[2]) >= 0:
        load.keys.add("num_gpu")
        load.set("gpu_layers", int(found[2]), "request")


@rule("gpu", r'msg="gpu memory" id=(\S{1,60}) (?:library=(\w{1,12}) )?available="[^"]{1,20}" free="([^"]{1,20})"')
def _gpu_memory(load: ModelLoad, found: Match) -> None:
    if (index := _numbered(load, found[1])) is not None:
        library = found[2] or ("CUDA" if found[1].startswith("GPU-") else "")
        _free_at_load(load, library, index, size_in(found[3]))


def _numbered(load: ModelLoad, identity: str) -> int | None:
    """Devices are numbered as their ids first appear."""
    if identity not in load.device_ids and len(load.device_ids) < 64:
        load.device_ids.append(identity)
    return load.device_ids.index(identity) if identity in load.device_ids else None


@rule("existing little", r'msg="(?:updated VRAM based on existing loaded|gpu has too little memory to allocate any)')
def _card_size(load: ModelLoad, found: Match) -> None:
    given = fields(found.string)
    identity = given.get("gpu") or given.get("id", "")
    index = load.device_ids.index(identity) if identity in load.device_ids else 0
    if identity in load.device_ids or not load.facts.devices:
        load.device(given.get("library", ""), index, total_mib=size_in(given.get("total", "")) or None)


rule("reporting", r"_device_get_memory .{0,160}memory reporting free: \d", once=True)(_ollama)


@rule("inference", r'msg="inference compute"', LoadStage.START)
def _gpu(load: ModelLoad, found: Match) -> None:
    given = fields(found.string)
    identity = given.get("id") or given.get("name", "")
    load.keys.add("discovered")
    load.hint("host_app", "ollama")
    if (index := _numbered(load, identity)) is not None:
        load.device(
            given.get("library", ""),
            index,
            name=given.get("description") or given.get("name") or None,
            compute_capability=given.get("compute") if given.get("compute") not in ("", "0.0") else None,
            total_mib=size_in(given.get("total", "")),
            free_mib=size_in(given.get("available", "")),
            integrated={"iGPU": True, "discrete": False}.get(given.get("type", "")),
        )


@rule("selecting", r'msg="selecting GPU backend for llama-server model" library=(\w{2,12})')
def _chosen_backend(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    load.hint("host_version", "0.30+")
    load.backend(found[1])


@rule("required_driver", r'driver=\d{1,4} required_driver="\d')
@rule("old", r'msg="NVIDIA driver too old"')
def _old_driver(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")


@rule("dropping", r'msg="dropping (?:ROCm device|integrated GPU)')
def _dropped_since_0_30(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    load.hint("host_version", "0.30+")


@rule("system", r'msg="system memory" total="([^"]{1,20})"', LoadStage.START)
def _memory(load: ModelLoad, found: Match) -> None:
    load.set("ram_mib", size_in(found[1]))


@rule("efficiency", rf"package=\d cores={INT} efficiency={INT} threads=({INT})")
def _cpus(load: ModelLoad, found: Match) -> None:
    earlier = 0 if "package=0" in found.string else load.facts.cpus_total or 0
    load.set("cpus_total", earlier + int(found[1]))


@rule(
    "weights cache compute",
    r'msg="(model weights|kv cache|compute graph)" (?:device|buffer|backend)=(\w{1,30}) .{0,40}?size="([^"]{1,20})"',
)
def _buffer(load: ModelLoad, found: Match) -> None:
    kind = _KINDS[found[1]]
    # Each attempt at a layout prints them again.
    load.facts.buffers[:] = [each for each in load.facts.buffers if (each.device, each.kind) != (found[2], kind)]
    if size := size_in(found[3]):
        load.buffer(found[2], kind, size)


@rule("file_type", r"architecture=([\w.-]{1,40}) file_type=(\w{1,12})")
def _model(load: ModelLoad, found: Match) -> None:
    load.set("architecture", found[1])
    load.set("quantisation", found[2])


@rule(
    "CPU GPU",
    r"(\S{1,120}) [0-9a-f]{12} \d.{0,20} (?:\d{1,3}%/\d{1,3}% CPU/GPU|100% [CG]PU)(?: (\d{3,7})\b)?",
)
def _listed_by_ps(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    load.hint("model_name", found[1])
    if found[2]:
        load.hint("n_ctx", int(found[2]))
