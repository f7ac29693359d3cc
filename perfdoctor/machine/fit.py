"""Where a model would fit on this machine."""

from dataclasses import replace

from perfdoctor.causes.evidence.vram import MARGIN_MIB
from perfdoctor.record.checkup import Fit
from perfdoctor.record.facts import Device, Facts
from perfdoctor.record.host import Host
from perfdoctor.record.model import Model
from perfdoctor.settings.dialects.ollama_options import read_options

_MIB = 1024 * 1024
_CONTEXT = 4096
# Ollama's default context, by the GiB of GPU memory from which it holds.
_OLLAMA_CONTEXTS = ((47, 262144), (23, 32768), (0, _CONTEXT))
_CACHE_SIZES = {"q8_0": 34 / 64, "q4_0": 18 / 64}  # beside f16
_STEP = 256


def fit(model: Model, host: Host, devices: list[Device], context: int = _CONTEXT) -> Fit:
    """`devices` are those that an engine listed."""
    context = min(context, model.n_ctx_train or context)
    needed = (model.size_bytes + context * (model.kv_bytes_per_token or 0)) / _MIB
    gpu, unified = _gpu_room(host, devices)
    ram = min(filter(None, (host.ram_mib, host.memory_limit_mib)), default=None)
    result = Fit("gpu", needed, context, gpu, ram)
    # The embedding table stays in RAM.
    offloadable = needed - (model.embedding_bytes or 0) / _MIB
    in_ram = needed if unified else needed - min(gpu, offloadable)
    result.ram_is_free = in_ram <= (host.available_mib or in_ram)
    if ram and in_ram > ram:
        result.where = "nowhere"
    elif not gpu:
        result.where = "ram"
    elif offloadable > gpu:
        experts = (model.expert_bytes or 0) / _MIB
        if experts and not unified and offloadable - experts <= gpu:
            result.where = "experts-on-cpu"
        else:
            result.where = "gpu-and-ram"
            result.gpu_layers = int(model.n_layer * gpu / offloadable) if model.n_layer else None
    return result


def fit_in_ollama(model: Model, host: Host, facts: Facts, held_mib: float) -> Fit:
    """Each slot has a cache of the whole context."""
    given = read_options({"num_ctx": facts.host_settings.get("OLLAMA_CONTEXT_LENGTH"), **facts.host_settings})
    slots, vram = given.get("n_parallel", 1), sum(device.total_mib or 0.0 for device in facts.devices) / 1024
    context = given.get("n_ctx") or next(tokens for least, tokens in _OLLAMA_CONTEXTS if vram >= least)
    a_token = round((model.kv_bytes_per_token or 0) * slots * _CACHE_SIZES.get(given.get("cache_type_k", ""), 1.0))
    blind = bool(facts.backends) and not facts.devices
    gpus = [replace(gpu, free_mib=gpu.free_mib and gpu.free_mib + held_mib / len(host.gpus)) for gpu in host.gpus]
    host = replace(host, gpus=[] if blind else gpus)
    result = fit(replace(model, kv_bytes_per_token=a_token), host, facts.devices, context)
    weights = model.size_bytes / _MIB
    spare = result.gpu_mib - weights + (model.embedding_bytes or 0) / _MIB
    if spare <= 0 or not result.gpu_mib:
        free = min(filter(None, (host.available_mib, result.ram_mib)), default=0.0) + (0.0 if host.gpus else held_mib)
        spare = free + result.gpu_mib - weights - MARGIN_MIB
    largest = max(0, int(spare * _MIB / a_token) // _STEP * _STEP) if a_token else None
    return replace(result, slots=slots, largest_context=largest and min(largest, model.n_ctx_train or largest))


def _gpu_room(host: Host, devices: list[Device]) -> tuple[float, bool]:
    """MiB, and whether that memory is the RAM itself. llama.cpp leaves an integrated GPU out if there is another."""
    cards = [(gpu.free_mib, bool(gpu.integrated)) for gpu in host.gpus if gpu.free_mib]
    # Only the engine knows Metal's working set, and the cards that no driver here can read.
    cards = cards or [
        (device.free_mib, bool(device.integrated) or device.backend == "Metal")
        for device in devices
        if device.free_mib and "llvmpipe" not in device.name
    ]
    discrete = [card for card in cards if not card[1]]
    return sum(max(free - MARGIN_MIB, 0.0) for free, _ in discrete or cards), bool(cards) and not discrete
