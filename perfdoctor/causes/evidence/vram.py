"""What the run holds in the GPUs' memory, and what else would fit there."""

from collections.abc import Mapping
from typing import Any

from perfdoctor.predict import fit
from perfdoctor.predict.devices import devices_named
from perfdoctor.predict.fit import MARGIN_MIB
from perfdoctor.predict.memory import memory_of
from perfdoctor.predict.setup import ALL, split_of
from perfdoctor.record.change import Change
from perfdoctor.record.facts import Device
from perfdoctor.state.case import Case
from perfdoctor.state.offload import cpu_mib, gpu_buffers, gpu_mib
from perfdoctor.state.scenario import offloading_scenario, scenario_of
from perfdoctor.state.shape import layer_count, model_shape, weights_mib


def card_mib(device: Device) -> float | None:
    """Return the device's memory, as it is logged or as every card of its name has it."""
    sizes = {variant.memory_gib for variant in devices_named(device.name)}
    return device.total_mib or (1024 * (sizes.pop() or 0) if len(sizes) == 1 else None) or None


def free_by_card(case: Case) -> list[float]:
    """Return what each of the run's cards had free before the load, or nothing unless that is known of all."""
    free = [card.free_mib or 0.0 for card in offloading_scenario(case).hardware.cards]
    return free if all(free) else []


def free_mib(case: Case, margin: float = 0) -> float | None:
    """Return what the GPUs had free before the load, less `margin` on each."""
    return fit.gpu_room_mib(offloading_scenario(case), margin)


def used_mib(case: Case) -> float:
    return sum(buffer.mib for buffer in gpu_buffers(case))


def spare_mib(case: Case, margin: float = MARGIN_MIB) -> float | None:
    """Return what more the GPUs could take beside the logged buffers. It is negative if they are too full."""
    room = free_mib(case, margin)
    return None if room is None else room - used_mib(case)


def more_gpu_mib(case: Case, settings: Mapping[str, Any]) -> float:
    """Return how much more GPU memory the run takes after a change of settings. It is negative if it takes less."""
    now = scenario_of(case)
    return memory_of(now.changed(settings)).on_cards() - memory_of(now).on_cards()


def kv_mib(case: Case) -> float | None:
    """Return the size of the KV cache: as it is logged, or else as the model's header and the context give it."""
    logged = case.facts.kv_mib or gpu_mib(case, "kv") + cpu_mib(case, "kv")
    if logged or not (case.facts.n_ctx and model_shape(case).cache_is_known):
        return logged or None
    return memory_of(scenario_of(case)).everywhere("cache") or None


def layers_that_fit(case: Case, margin: float = MARGIN_MIB) -> int | None:
    """Return the largest -ngl that fits. What an override keeps in RAM stays there."""
    if not _sizes_are_known(case) or not (total := layer_count(case)):
        return None
    scenario = offloading_scenario(case)
    count = fit.most_gpu_layers(scenario, margin)
    return total if count >= scenario.shape.offloadable_layers else min(count, total - 1)


def context_that_fits(case: Case) -> int | None:
    """Return the longest at which every layer fits, in all slots together. None if unknown, or if none does."""
    if not _sizes_are_known(case) or not kv_mib(case) or not case.facts.n_ctx:
        return None
    scenario = offloading_scenario(case).with_setup(gpu_layers=ALL)
    return fit.largest_context(scenario) * scenario.setup.streams or None


def expert_layers_for_cpu(case: Case, margin: float = MARGIN_MIB) -> int | None:
    """Return how many layers' experts have to stay in RAM for every layer to be offloaded."""
    if not _sizes_are_known(case) or (total := layer_count(case) or 0) < 2:
        return None
    count = fit.fewest_cpu_expert_layers(offloading_scenario(case).with_setup(overrides=""), margin)
    return total - 1 if count is None else count


def even_split(case: Case) -> dict[str, str]:
    """Return a tensor split in proportion to the cards' free memory, if the one that was given fills some first."""
    free = [max(0.0, each - MARGIN_MIB) for each in free_by_card(case)]
    given = split_of(case.facts.tensor_split)
    if len(given) != len(free) or not sum(free):
        return {}
    uneven = any(abs(share / sum(given) - room / sum(free)) > 0.08 for share, room in zip(given, free, strict=True))
    return {"tensor_split": ",".join(f"{100 * room / sum(free):.0f}" for room in free)} if uneven else {}


def more_layers(case: Case) -> list[Change]:
    """Return layer counts worth a try. There are none if the memory is known to take no more."""
    most, total, now = layers_that_fit(case), layer_count(case), case.facts.layers_offloaded or 0
    split = even_split(case)
    if most is None or total is None or most >= total:
        return [Change({"gpu_layers": -1, **split})]
    # The estimate can be a layer or two out, either way.
    counts = (most, most + 1, most - 2) if most > now else ()
    return [Change({"gpu_layers": count, **split}) for count in counts if now < count <= total]


def fewer_layers(case: Case, excess_mib: float) -> list[Change]:
    """Return layer counts that free this much and the margin, and twice that."""
    now = case.facts.layers_offloaded
    if not now or not gpu_mib(case):
        return []
    count = fit.most_layers_within(scenario_of(case), more_mib=-(excess_mib + MARGIN_MIB))
    drop = max(min(now, model_shape(case).offloadable_layers) - count, 1)
    return [Change({"gpu_layers": count}) for count in (now - drop, now - 2 * drop) if count > 0]


def _sizes_are_known(case: Case) -> bool:
    return free_mib(case) is not None and bool(weights_mib(case))
