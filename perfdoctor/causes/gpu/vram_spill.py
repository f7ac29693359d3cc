from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.peers import faster_placements, layers_asked
from perfdoctor.causes.evidence.vram import even_split, fewer_layers, free_mib, spare_mib, used_mib
from perfdoctor.record.change import Change
from perfdoctor.record.units import size
from perfdoctor.state.cards import own_readings
from perfdoctor.state.case import Case
from perfdoctor.state.devices import devices_in_use, gpu_backends, is_integrated, label, on_discrete_card
from perfdoctor.state.offload import gpu_buffers, has_override

_TOO_CLOSE_MIB = 200
_SETTLE = "shared GPU memory in Task Manager, while it generates"


def detect(case: Case) -> Suspicion | Lacks | None:
    if gpu_backends(case) and not on_discrete_card(case):
        return None
    system = case.host.system if case.host else case.facts.platform
    # On Linux a CUDA or ROCm allocation that does not fit fails, unless unified memory is on.
    strict = system == "linux" and "Vulkan" not in gpu_backends(case)
    if strict and "GGML_CUDA_ENABLE_UNIFIED_MEMORY" not in case.facts.env:
        return None
    if case.log.allocation_failed:
        return None
    if found := _sampled(case) or _overdrawn(case):
        excess, evidence = found
        summary = f"About {size(excess)} of the GPU's buffers do not fit its memory, and are read over PCIe"
        split = even_split(case) if (spare_mib(case) or 0) > 0 else {}
        changes = [Change(dict(split))] if split else fewer_layers(case, excess)
        return Suspicion("likely", summary, evidence, 0.8, changes, _advice(system), "gpu_layers")
    if behind := _behind_fewer_layers(case, system):
        return behind
    # A card's nominal size says nothing of what the desktop takes of it.
    free = free_mib(case) if case.host or any(device.free_mib for device in case.facts.devices) else None
    used = used_mib(case)
    # Pools grow while it runs, and the desktop takes its share.
    if system in ("windows", "wsl") and free and used > 2048 and 0 <= free - used < _TOO_CLOSE_MIB:
        evidence = [*case.log.free_memory[:1], f"the GPU's buffers add up to {used:.0f} MiB"]
        summary = f"The buffers leave only {size(free - used)} of the GPU's memory, so it may spill under load"
        return Suspicion("possible", summary, evidence, 0.4, fewer_layers(case, 0), _advice(system), settle=_SETTLE)
    for (needed, room), line in case.log.needed_and_free[:1]:
        if needed > room and case.log.fit_failed and not used:
            summary = f"The load needs {size(needed - room)} more GPU memory than is free, and may spill into RAM"
            return Suspicion("possible", summary, [line], 0.25, advice=_advice(system), settle=_SETTLE)
    if system in ("windows", "wsl") and used > 3072 and free is None:
        return Lacks("the log does not give the GPU's free memory; look at shared GPU memory in Task Manager")
    return None


def _behind_fewer_layers(case: Case, system: str | None) -> Suspicion | None:
    for lead in faster_placements(case):
        fewer = layers_asked(lead.peer.facts) or 0
        if 0 < fewer < (layers_asked(case.facts) or 0) and not has_override(case):
            summary = "It is slower with more layers on the GPU, as when they no longer fit its memory"
            evidence, change = [lead.line(f"{fewer} layers")], Change({"gpu_layers": fewer})
            return Suspicion("likely", summary, evidence, lead.cost, [change], _advice(system), "gpu_layers")
    return None


def _overdrawn(case: Case) -> tuple[float, list[str]] | None:
    for device in devices_in_use(case):
        held = sum(buffer.mib for buffer in gpu_buffers(case) if buffer.device == label(device))
        room = device.free_mib or device.total_mib
        if room and held > room and not is_integrated(case, device):
            shown = case.log.free_memory_of(label(device)) or case.log.listing_of(device)
            return held - room, [
                *shown,
                f"{label(device)}'s buffers add up to {held:.0f} MiB, with {room:.0f} MiB free",
            ]
    return None


def _sampled(case: Case) -> tuple[float, list[str]] | None:
    if not case.generating or not case.host:
        return None
    # Pinned host buffers count as shared memory too.
    pinned = sum(buffer.mib for buffer in case.facts.buffers if buffer.device.endswith("_Host"))
    for _, gpu, load in own_readings(case, case.generating):
        if gpu.integrated or not gpu.memory_mib or (load.memory_mib or 0) < 0.95 * gpu.memory_mib:
            continue
        full = f"{gpu.name}: {load.memory_mib:.0f} of {gpu.memory_mib:.0f} MiB in use"
        shared = (load.shared_mib or 0) - pinned
        if shared >= 512:
            return shared, [full, f"{load.shared_mib:.0f} MiB of shared memory while generating"]
        if (load.busy or 0) >= 90 and load.memory_busy is not None and load.memory_busy <= 10:
            excess = max(256.0, used_mib(case) - (free_mib(case) or gpu.memory_mib))
            return excess, [full, f"{load.busy:.0f}% busy, with its memory {load.memory_busy:.0f}% busy"]
    return None


def _advice(system: str | None) -> str:
    policy = "" if system == "linux" else '; in the NVIDIA Control Panel, choose "Prefer No Sysmem Fallback"'
    return f"Use fewer layers or a smaller context{policy}"


CAUSE = Cause(
    id="vram-spill",
    title="GPU memory spills into RAM",
    explanation="On Windows, and with Vulkan or unified memory, an allocation that does not fit is served from RAM "
    "without an error. The GPU then reads it over PCIe for every token, which is slower than leaving it to the CPU.",
    signs="GPU buffers that add up to more than was free; a full card with shared memory in use, or one that is fully "
    "busy while its own memory is idle.",
    look_alikes="A full count of layers and 100% load both look healthy. Pinned host buffers also count as shared "
    "memory, and an integrated GPU has no other kind.",
    remedy="Use fewer layers or a smaller context, and turn the driver's fallback to system memory off.",
    detect=detect,
    follows_from=("context-too-large", "fit-surprise", "unified-memory-env"),
)
