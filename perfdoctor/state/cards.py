"""Which of the machine's cards a run uses. An engine's numbering need not be the driver's."""

import re

from perfdoctor.record.facts import Device, Facts
from perfdoctor.record.host import Gpu
from perfdoctor.record.samples import GpuSample, Sample
from perfdoctor.settings.descriptions import about
from perfdoctor.state.case import Case
from perfdoctor.state.devices import devices_in_use, is_software, label
from perfdoctor.state.offload import gpus_in_use, has_gpu

_VENDORS = {"CUDA": "nvidia", "ROCm": "amd", "SYCL": "intel"}
# Each filters what the one before it left. Of several names for one step, the first that is set counts.
_FILTERS: dict[str, list[tuple[str, ...]]] = {
    "nvidia": [("CUDA_VISIBLE_DEVICES",)],
    "amd": [("ROCR_VISIBLE_DEVICES",), ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")],
}
_LABEL = re.compile(r"(CUDA|ROCm|HIP|SYCL|Vulkan|Metal|MTL|OpenCL)(\d{0,2})")


def on_cpu_alone(case: Case) -> bool:
    """Whether the CPU generates alone. With no layers on it, a GPU may still be lent for long prompts."""
    facts = case.facts
    no_layers = facts.layers_offloaded == 0 or (facts.layers_offloaded is None and facts.gpu_layers == 0)
    return no_layers or facts.device == "none" or has_gpu(case) is False


def cards_of(case: Case) -> list[int] | None:
    """Indexes into Host.gpus of the cards that the run works with, or None if its facts do not tell."""
    if not case.host or not case.host.gpus:
        return None
    if has_gpu(case) is False or case.facts.device == "none":
        return []
    if devices := working_devices(case):
        found = [candidates(case, device) for device in devices if device.backend != "RPC" and not is_software(device)]
        pool = sorted({index for cards in found for index in cards})
        return pool if len(pool) == len(found) and all(found) else None
    if about(case.run.engine).source == "url" and not has_gpu(case):
        return None
    gpus = case.host.gpus
    vendors = {gpu.vendor for gpu in gpus if not gpu.integrated} or {gpu.vendor for gpu in gpus}
    pools = [_visible(case, vendor) for vendor in vendors]
    # Unless told otherwise, llama.cpp spreads a model over every card that it can see.
    if len(pools) > 1 or pools[0] is None:
        return None
    main = case.facts.main_gpu or 0
    return sorted(pools[0][main : main + 1] if case.facts.split_mode == "none" else pools[0])


def own_cards(case: Case) -> list[tuple[int, Gpu]]:
    """The cards that may be blamed for this run's speed, each with its index. None may while they are unknown."""
    gpus = case.host.gpus if case.host else []
    return [(index, gpus[index]) for index in case.run.gpus_used or cards_of(case) or [] if index < len(gpus)]


def own_readings(case: Case, sample: Sample) -> list[tuple[int, Gpu, GpuSample]]:
    return [(index, gpu, sample.gpus[index]) for index, gpu in own_cards(case) if index < len(sample.gpus)]


def working_devices(case: Case) -> list[Device]:
    """The devices that the log shows at work, or else those that the flags choose."""
    facts = case.facts
    if devices := devices_in_use(case):
        return devices
    names = gpus_in_use(case) or (facts.device or "").split(",")
    devices = [device for name in names if (device := device_named(name, facts))]
    main = facts.main_gpu or 0
    one = facts.split_mode == "none" and not gpus_in_use(case)
    return (devices or facts.devices)[main : main + 1] if one else devices or facts.devices


def device_named(name: str, facts: Facts) -> Device | None:
    """The local device behind a buffer's name, or an entry of --device."""
    if not (found := _LABEL.fullmatch(name.strip())):
        return None
    bare = Device({"MTL": "Metal", "HIP": "ROCm"}.get(found[1], found[1]), int(found[2] or 0))
    return next((known for known in facts.devices if label(known) == label(bare)), bare)


def candidates(case: Case, device: Device) -> list[int]:
    """The cards that one of the engine's devices could be."""
    gpus = case.host.gpus if case.host else []
    if same_slot := [index for index, gpu in enumerate(gpus) if gpu.pci_id and gpu.pci_id == device.pci_id]:
        return same_slot
    vendor = _VENDORS.get(device.backend)
    pool = [index for index, gpu in enumerate(gpus) if vendor in (None, gpu.vendor)]
    name = device.name.lower()
    exact = [index for index in pool if gpus[index].name.lower() == name]
    pool = exact or [index for index in pool if gpus[index].name and gpus[index].name.lower() in name] or pool
    order = _visible(case, vendor) if vendor else _vulkan_order(case, device)
    listed = sum(each.backend == device.backend for each in case.facts.devices)
    # A container may be given some of the cards without a variable that says which.
    if order and listed in (0, len(order)) and set(order[device.index : device.index + 1]) & set(pool):
        return [order[device.index]]
    return pool


def _visible(case: Case, vendor: str) -> list[int] | None:
    """One maker's cards in the order in which its backend numbers them. None where that order is unknown."""
    gpus, env = case.host.gpus if case.host else [], case.facts.env
    cards = [index for index, gpu in enumerate(gpus) if gpu.vendor == vendor]
    # CUDA puts the fastest card first, and NVML goes by the bus. They agree on cards that are alike.
    alike = len({gpus[index].name for index in cards}) == 1
    by_bus = alike or vendor != "nvidia" or env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if (given := env.get("NVIDIA_VISIBLE_DEVICES", "all")) != "all" and vendor == "nvidia":
        # Inside the container that it made, the driver already shows only these.
        cards = cards if len(given.split(",")) == len(cards) else _chosen(given, cards, gpus) or cards
    for names in _FILTERS.get(vendor, []):
        if (value := next((env[name] for name in names if name in env), None)) is not None:
            if not by_bus and "GPU-" not in value:
                return None
            cards, by_bus = _chosen(value, cards, gpus), True
    return cards if by_bus else None


def _vulkan_order(case: Case, device: Device) -> list[int] | None:
    """The loader's order is known only among cards that are alike."""
    gpus = case.host.gpus if case.host else []
    if device.backend != "Vulkan" or len({gpu.name for gpu in gpus}) > 1:
        return None
    cards, value = list(range(len(gpus))), case.facts.env.get("GGML_VK_VISIBLE_DEVICES")
    return cards if value is None else _chosen(value, cards, gpus)


def _chosen(value: str, cards: list[int], gpus: list[Gpu]) -> list[int]:
    """Entries are places in `cards`, or the starts of UUIDs. The list ends at the first that names no card."""
    chosen = []
    for entry in (part.strip() for part in value.split(",")):
        named = [index for index in cards if entry.startswith("GPU-") and (gpus[index].uuid or "").startswith(entry)]
        found = cards[int(entry) : int(entry) + 1] if re.fullmatch(r"[0-9]{1,4}", entry) else named
        if len(found) != 1:
            break
        chosen += found
    return chosen
