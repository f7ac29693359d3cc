"""Whether the model fits in RAM, and whether it is being read from disk while it generates."""

from collections.abc import Mapping
from typing import Any

from perfdoctor.causes.evidence.vram import kv_mib, more_gpu_mib, spare_mib
from perfdoctor.predict import fit
from perfdoctor.predict.memory import memory_of
from perfdoctor.state.case import Case
from perfdoctor.state.offload import cpu_mib
from perfdoctor.state.scenario import placement_is_known, scenario_of
from perfdoctor.state.shape import weights_mib

_FAULT_MS = 0.2  # one read with its read-ahead, on an SSD
_MOST_READ_WHOLE = 0.85  # of the RAM


def needed_mib(case: Case) -> float | None:
    """Return the RAM that the weights and the KV cache take."""
    if not case.facts.on_gpu and (required := case.log.required_mib):
        return required[0][0] + cpu_mib(case, "kv")
    if not weights_mib(case) or not (placement_is_known(case) or cpu_mib(case)):
        return None
    scenario = scenario_of(case)
    in_ram = memory_of(
        scenario if placement_is_known(case) or case.facts.on_gpu else scenario.with_setup(gpu_layers=0)
    ).ram
    return in_ram.weights + (in_ram.cache + in_ram.state if kv_mib(case) else 0.0)


def ram_mib(case: Case) -> float | None:
    return case.host.usable_ram_mib if case.host else case.facts.ram_mib


def has_to_be_mapped(case: Case, mib: float | None) -> bool:
    """Return whether so much is known to be more than can be read whole into the RAM."""
    ram = ram_mib(case)
    return bool(mib and ram and mib > _MOST_READ_WHOLE * ram)


def more_ram_mib(case: Case, settings: Mapping[str, Any]) -> float:
    """Return how much more RAM the run takes after a change of settings."""
    now = scenario_of(case)
    return fit.ram_needed_mib(now.changed(settings)) - fit.ram_needed_mib(now)


def spare_ram_mib(case: Case) -> float | None:
    """Return how much of the RAM that was free before the load is left once the run's context is full."""
    return None if needed_mib(case) is None else fit.ram_spare_mib(scenario_of(case), free_now=True)


def fits_in_ram(case: Case, settings: Mapping[str, Any]) -> bool:
    """Return whether the free RAM holds the run after a change of settings. Unknown memory is no obstacle."""
    more, spare = more_ram_mib(case, settings), spare_ram_mib(case)
    return more <= 0 or spare is None or more <= spare


def has_room_for(case: Case, settings: Mapping[str, Any]) -> bool:
    """Return whether the GPUs and the RAM hold the run after a change of settings. Unknown memory is no obstacle."""
    if not kv_mib(case):
        return True
    more, spare = more_gpu_mib(case, settings), spare_mib(case)
    if more > 0 and spare is not None and more > spare:
        return False
    # Of all the RAM, since what is free may have been read while this server held its share.
    grows_in_ram = needed_mib(case) is not None and more_ram_mib(case, settings) > 0
    return not grows_in_ram or fit.fits_in_ram(scenario_of(case).changed(settings))


def paging_share(case: Case) -> float | None:
    """An estimate of the share of each token that waits for the disk, if it is enough to matter."""
    sample = case.generating
    if not sample or not sample.seconds or (sample.major_faults or 0) < max(200, 2 * case.run.tokens_generated):
        return None
    share = (sample.major_faults or 0) * _FAULT_MS / 1000 / sample.seconds
    return min(0.9, share) if share >= 0.05 else None


def fault_lines(case: Case) -> list[str]:
    sample = case.generating
    if not sample or not paging_share(case):
        return []
    return [f"{sample.major_faults} major page faults during {sample.seconds:.1f} s of generation"]
