"""The speed that memory bandwidth allows: every token reads its weights and the KV cache once."""

from collections import defaultdict

from perfdoctor.causes.cause import Case
from perfdoctor.causes.evidence.cards import candidates, device_named
from perfdoctor.causes.evidence.devices import is_software
from perfdoctor.record.facts import Facts
from perfdoctor.record.host import Host
from perfdoctor.record.model import Model
from perfdoctor.record.result import Ceiling, RunSummary
from perfdoctor.settings.descriptions import about

_MIB = 1024 * 1024
_CPU, _GPU = "CPU", "GPU"
_CACHE_BITS = {"f32": 32, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}


def ceiling(summary: RunSummary, model: Model | None, host: Host | None, depth: int = 0) -> Ceiling | None:
    """None unless it is known where the weights lie and how fast each of those memories is."""
    facts = summary.facts
    if not model or not host or not model.bytes_per_token:
        return None
    shares = _gpu_shares(facts, model, host)
    if shares is None:
        return None
    read = _weights_read(shares, facts, model, model.bytes_per_token)
    for device, share in _cache_shares(facts, read).items():
        read[device] = read.get(device, 0.0) + share * _cache_bytes(facts, model, depth)
    seconds: dict[str, float] = {}
    for device, size in read.items():
        if size > 0:
            if not (speed := _bandwidth_gbs(device, summary, host)):
                return None
            seconds[device] = size / speed / 1e9
    # Split by layers, the devices take turns. Split by rows, the GPUs read at the same time.
    on_gpus = [spent for device, spent in seconds.items() if device != _CPU]
    total = seconds.get(_CPU, 0.0) + (
        max(on_gpus, default=0) if facts.split_mode in ("row", "tensor") else sum(on_gpus)
    )
    size = sum(read.values())
    basis = _basis(bool(on_gpus), _CPU in seconds, beaten=(summary.gen_tps or 0) * total > 1, facts=facts)
    return Ceiling(summary.name, 1 / total, size, size / total / 1e9, basis)


def _gpu_shares(facts: Facts, model: Model, host: Host) -> dict[str, float] | None:
    """Bytes of weights on each GPU. A CPU buffer is no guide: with mmap it can show the whole file."""
    held: dict[str, float] = defaultdict(float)
    weights = [buffer for buffer in facts.buffers if buffer.kind == "model"]
    for buffer in weights:
        if buffer.device and not buffer.on_cpu:
            held[buffer.device.split("_")[0]] += buffer.mib * _MIB
    if held:
        return held
    if facts.layers_offloaded and facts.layers_total and not weights and len(host.gpus) == 1:
        return {_GPU: model.size_bytes * min(facts.layers_offloaded / facts.layers_total, 1.0)}
    named = any(buffer.device for buffer in weights)
    no_gpu = host.has_no_gpu and not facts.devices and about(facts.front_end).source != "url" and bool(facts.backends)
    return {} if named or no_gpu or 0 in (facts.layers_offloaded, facts.gpu_layers) else None


def _weights_read(held: dict[str, float], facts: Facts, model: Model, per_token: float) -> dict[str, float]:
    """Bytes that one token reads from each device."""
    on_gpus = sum(held.values())
    experts = model.expert_bytes or 0
    active = min((model.n_expert_used or 1) / (model.n_expert or 1), 1.0)
    dense = max(per_token - experts * active, 0.0)
    all_layers = bool(facts.layers_total) and facts.layers_offloaded == facts.layers_total
    if experts and (facts.n_cpu_moe or facts.override_tensor or all_layers):
        # Experts are what gets left on the CPU, and only a few of them are read.
        from_gpus = min(on_gpus, dense) + max(on_gpus - dense, 0.0) * active
    else:
        from_gpus = per_token * on_gpus / (dense + experts)
    # Sizes in a log are rounded, and a sliver left on the CPU would be charged at the CPU's speed.
    from_gpus = per_token if from_gpus > 0.995 * per_token else from_gpus
    read = {device: from_gpus * size / on_gpus for device, size in held.items() if size}
    return {**read, _CPU: per_token - from_gpus}


def _cache_shares(facts: Facts, weights: dict[str, float]) -> dict[str, float]:
    if facts.kv_offload is False:
        return {_CPU: 1.0}
    held: dict[str, float] = defaultdict(float)
    for buffer in facts.buffers:
        if buffer.kind == "kv" and buffer.device and buffer.mib:
            held[_CPU if buffer.on_cpu else buffer.device.split("_")[0]] += buffer.mib
    sizes = held or weights
    return {device: size / sum(sizes.values()) for device, size in sizes.items()}


def _cache_bytes(facts: Facts, model: Model, depth: int) -> float:
    """Not every layer of a sliding-window model has the window; taking it so keeps the estimate an upper bound."""
    bits = sum(_CACHE_BITS.get((kind or "").lower(), 16) for kind in (facts.cache_type_k, facts.cache_type_v)) / 2
    return (model.kv_bytes_per_token or 0) * min(depth, model.sliding_window or depth) * bits / 16


def _bandwidth_gbs(device: str, summary: RunSummary, host: Host) -> float | None:
    if device == _CPU:
        return host.bandwidth_gbs
    named = device_named(device, summary.facts)
    cards = candidates(Case(summary, host=host), named) if named else range(len(host.gpus)) if device == _GPU else []
    gpus = [] if named and is_software(named) else [host.gpus[index] for index in cards]
    speeds = [gpu.bandwidth_gbs or (host.bandwidth_gbs if gpu.integrated else None) for gpu in gpus]
    return max(speed or 0.0 for speed in speeds) if speeds and all(speeds) else None


def _basis(gpu: bool, cpu: bool, beaten: bool, facts: Facts) -> str:
    basis = " and ".join(["the GPU's memory bandwidth"] * gpu + ["measured RAM bandwidth"] * cpu)
    if not beaten:
        return basis
    reason = "a draft model yields several tokens a pass" if facts.draft_model else "caches hold part of the model"
    return f"{basis}; the run is faster, probably because {reason}"
