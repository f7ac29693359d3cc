"""Which GPUs a run uses, and of what kind they are."""

import re

from perfdoctor.logs.rules import Signs
from perfdoctor.record.facts import Device
from perfdoctor.state.case import Case
from perfdoctor.state.offload import GPU_BACKENDS, gpu_buffers, gpus_in_use, has_gpu

_SOFTWARE = re.compile(r"llvmpipe|lavapipe|SwiftShader|Microsoft Basic Render", re.I)
_WEAK = re.compile(r"Mali|Adreno|PowerVR|V3D|VideoCore|U?HD Graphics|RAPHAEL")


def label(device: Device) -> str:
    """The name that buffers and --device use."""
    return f"{device.backend}{device.index}"


def devices_in_use(case: Case) -> list[Device]:
    """The listed devices that hold weights; without buffer lines, those that the loader took."""
    listed = case.facts.devices
    names = gpus_in_use(case) or [name for name, _ in case.log.devices_taken]
    # In 2024 Vulkan named each buffer after its card.
    owners = [owner for owner, _ in case.log.buffer_owners]
    named = [d for d in listed if d.name and any(owner.endswith(d.name.rsplit(" (", 1)[0]) for owner in owners)]
    used = [d for d in listed if label(d) in names or d in named]
    return used or (listed if len(listed) == 1 else [])


def gpu_backends(case: Case) -> set[str]:
    """The backends that do the GPU's work; empty when that is unknown, or none does."""
    if has_gpu(case) is False:
        return set()
    known = (*GPU_BACKENDS, "RPC")
    held = {buffer.device.replace("MTL", "Metal") for buffer in gpu_buffers(case)}
    return (
        {name for name in known if any(device.startswith(name) for device in held)}
        or {device.backend for device in case.facts.devices}
        or {name for name in case.facts.backends if name in GPU_BACKENDS}
    )


def is_software(device: Device) -> bool:
    return bool(_SOFTWARE.search(device.name))


def is_weak(name: str) -> bool:
    """Of an integrated GPU: whether it is of a kind that often loses to the CPU beside it."""
    return bool(_WEAK.search(name))


def is_integrated(case: Case, device: Device) -> bool:
    if device.integrated is not None:
        return device.integrated
    return device.backend == "Metal" or bool(Signs(device.name, *case.log.listing_of(device)).integrated_gpu)


def only_software(case: Case) -> bool:
    """Whether all that stands in for a GPU is a renderer on the CPU."""
    devices = devices_in_use(case) or case.facts.devices
    return bool(devices) and all(map(is_software, devices))


def on_discrete_card(case: Case) -> bool:
    """Whether work crosses a PCIe link to a card with memory of its own."""
    backends = gpu_backends(case) - {"Metal", "RPC"}
    devices = devices_in_use(case)
    shares_memory = bool(devices) and all(is_integrated(case, device) for device in devices)
    return bool(backends) and not shares_memory and not only_software(case)
