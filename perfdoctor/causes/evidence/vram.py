"""What fits in the GPUs' memory. Sizes are estimates, so each answer leaves a margin."""

from perfdoctor.causes.cause import Case
from perfdoctor.causes.evidence.cards import own_cards
from perfdoctor.causes.evidence.devices import devices_in_use, is_integrated
from perfdoctor.causes.evidence.offload import cpu_mib, gpu_buffers, gpu_mib, has_override
from perfdoctor.causes.evidence.weights import MIB, cpu_share, cpu_weights_mib
from perfdoctor.record.change import Change
from perfdoctor.record.facts import Device
from perfdoctor.settings.hardware import card_named

# To leave free on each card: the 1024 that llama.cpp's own fitting leaves, and more for pools that grow.
MARGIN_MIB = 1280.0
_DRIVER_MIB = 400.0  # of a card that is otherwise empty


def size(mib: float) -> str:
    return f"{mib / 1024:.1f} GiB" if mib >= 1024 else f"{mib:.0f} MiB" if mib >= 10 else f"{mib:.1f} MiB"


def card_mib(device: Device) -> float | None:
    known = card_named(device.name)
    return device.total_mib or (known.mib if known else None)


def free_by_card(case: Case) -> list[float]:
    listed = case.facts.devices
    devices = devices_in_use(case) or [device for device in listed if not is_integrated(case, device)] or listed
    if devices and all(device.free_mib for device in devices):
        return [device.free_mib or 0 for device in devices]
    if not case.host and devices and all(device.free_mib or card_mib(device) for device in devices):
        return [device.free_mib or (card_mib(device) or 0) - _DRIVER_MIB for device in devices]
    gpus = [gpu for _, gpu in own_cards(case)] or (case.host.gpus if case.host else [])
    gpus = [gpu for gpu in gpus if not gpu.integrated] or gpus
    if devices and len(devices) < len(gpus):
        # It is not known which of the cards they are, so assume the smallest.
        gpus = sorted(gpus, key=lambda gpu: gpu.free_mib or 0)[: len(devices)]
    return [gpu.free_mib for gpu in gpus if gpu.free_mib]


def free_mib(case: Case, margin: float = 0) -> float | None:
    """What the GPUs had free before the load, less `margin` on each."""
    cards = free_by_card(case)
    return sum(max(0, free - margin) for free in cards) if cards else None


def used_mib(case: Case) -> float:
    return sum(buffer.mib for buffer in gpu_buffers(case))


def spare_mib(case: Case, margin: float = MARGIN_MIB) -> float | None:
    """What more the GPUs could take. Negative when they are fuller than is safe."""
    room = free_mib(case, margin)
    return None if room is None else room - used_mib(case)


def weights_mib(case: Case) -> float | None:
    if case.model and case.model.size_bytes:
        return case.model.size_bytes / MIB
    if case.facts.model_mib:
        return case.facts.model_mib
    on_gpu, share = gpu_mib(case), cpu_share(case)
    if on_gpu and cpu_weights_mib(case) is None and share is not None and share < 1:
        return on_gpu / (1 - share)
    return on_gpu + cpu_mib(case) or None


def experts_mib(case: Case) -> float:
    """Of a mixture."""
    return case.model.expert_bytes / MIB if case.model and case.model.expert_bytes else 0.9 * (weights_mib(case) or 0)


def kv_mib(case: Case) -> float | None:
    facts, model = case.facts, case.model
    estimate = model.kv_bytes_per_token * facts.n_ctx / MIB if model and model.kv_bytes_per_token and facts.n_ctx else 0
    return facts.kv_mib or gpu_mib(case, "kv") + cpu_mib(case, "kv") or estimate or None


def layer_count(case: Case) -> int | None:
    """The repeating layers and the output layer."""
    repeating = case.facts.n_layer or (case.model.n_layer if case.model else None)
    return case.facts.layers_total or (repeating + 1 if repeating else None)


def layers_that_fit(case: Case, margin: float = MARGIN_MIB) -> int | None:
    free, weights, total = free_mib(case, margin), weights_mib(case), layer_count(case)
    if free is None or not (weights and total):
        return None
    room = free - gpu_mib(case, "compute")
    if has_override(case) and case.facts.layers_offloaded and gpu_mib(case):
        # What an override keeps in RAM stays there, however many layers are offloaded.
        weights = gpu_mib(case) * total / case.facts.layers_offloaded
    return max(0, min(total, int(room / ((weights + (kv_mib(case) or 0)) / total))))


def context_that_fits(case: Case) -> int | None:
    """The longest at which every layer fits, in all slots together. None if unknown, or if the weights alone do not."""
    free, weights, cache, context = free_mib(case, MARGIN_MIB), weights_mib(case), kv_mib(case), case.facts.n_ctx
    if not (free and weights and cache and context) or free <= weights:
        return None
    # Without flash attention the compute buffer grows with the context too.
    return int(context * (free - weights) / (cache + gpu_mib(case, "compute")))


def even_split(case: Case) -> dict[str, str]:
    """A tensor split in proportion to the cards' free memory, where the one that was given fills some first."""
    free = [max(0.0, each - MARGIN_MIB) for each in free_by_card(case)]
    try:
        given = [float(share) for share in (case.facts.tensor_split or "").replace("/", ",").split(",")]
    except ValueError:
        return {}
    if len(given) != len(free) or not sum(given) > 0 < sum(free):
        return {}
    uneven = any(abs(share / sum(given) - room / sum(free)) > 0.08 for share, room in zip(given, free, strict=True))
    return {"tensor_split": ",".join(f"{100 * room / sum(free):.0f}" for room in free)} if uneven else {}


def more_layers(case: Case) -> list[Change]:
    """Layer counts worth a try. Empty when the memory is known to take no more."""
    fit, total, now = layers_that_fit(case), layer_count(case), case.facts.layers_offloaded or 0
    split = even_split(case)
    if fit is None or total is None or fit >= total:
        return [Change({"gpu_layers": -1, **split})]
    # The estimate can be a layer or two out, either way.
    counts = (fit, fit + 1, fit - 2) if fit > now else ()
    return [Change({"gpu_layers": count, **split}) for count in counts if now < count <= total]


def fewer_layers(case: Case, excess_mib: float) -> list[Change]:
    """Layer counts that free this much."""
    now, held = case.facts.layers_offloaded, gpu_mib(case) + gpu_mib(case, "kv")
    if not now or not held:
        return []
    drop = int((excess_mib + MARGIN_MIB) / (held / now)) + 1
    return [Change({"gpu_layers": count}) for count in (now - drop, now - 2 * drop) if count > 0]


def expert_layers_for_cpu(case: Case, margin: float = MARGIN_MIB) -> int | None:
    """With every layer offloaded, how many layers' experts have to stay behind."""
    free, weights, total = free_mib(case, margin), weights_mib(case), layer_count(case)
    if free is None or not (weights and total and total > 1):
        return None
    excess = weights + (kv_mib(case) or 0) + gpu_mib(case, "compute") - free
    return 0 if excess <= 0 else min(total - 1, int(excess / (experts_mib(case) / (total - 1))) + 1)
