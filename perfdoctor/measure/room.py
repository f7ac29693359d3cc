"""Whether another engine, or a changed one, fits in memory."""

import re
from collections.abc import Sequence

import psutil

from perfdoctor.predict.fit import MARGIN_MIB, ram_needed_mib
from perfdoctor.predict.memory import memory_of
from perfdoctor.predict.overrides import rules_in
from perfdoctor.predict.setup import ALL
from perfdoctor.probes.gpu.gpus import free_memory_mib
from perfdoctor.record.change import Change
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import EngineKind, Facts
from perfdoctor.record.recording import Recording, Run
from perfdoctor.record.result import RunSummary
from perfdoctor.record.units import MIB
from perfdoctor.state.cards import cards_of, on_cpu_alone, working_devices
from perfdoctor.state.case import Case
from perfdoctor.state.scenario import offloading_scenario, scenario_of

_OUT_OF_MEMORY = re.compile(r"memory|alloc|\bOOM\b|killed", re.IGNORECASE)


def room_for_another(recording: Recording, loaded: list[Run], run: Run, between_loads: Sequence[Run] = ()) -> bool:
    """Return whether `run` fits beside the loaded ones: by its prediction, and by what the largest of them took."""
    peak = max(each.peak_mib for each in loaded)
    host = recording.host
    available = psutil.virtual_memory().available / MIB - sum(each.peak_mib for each in between_loads)
    if host and host.memory_limit_mib:
        available = min(available, host.memory_limit_mib - len(loaded) * peak)
    on_gpu = max(_gpu_mib(each.facts) for each in loaded)
    # The page cache counts as available, but a mapped model that is pushed out of it is read from disk again.
    as_the_others = 1.1 * peak + (0.0 if on_gpu else _model_mib(recording))
    predicted = ram_needed_mib(scenario_of(_case(recording, run.facts, run.engine))) if recording.model else 0.0
    if available < max(as_the_others, predicted):
        return False
    if not (rivals := _on_the_same_cards(recording, run, loaded)):
        return True
    spare = _spare_mib(recording, _cards(recording, run) or _cards(recording, rivals[0]), rivals, between_loads)
    return spare is not None and spare >= max(on_gpu, _wanted_gpu_mib(recording, run))


def was_squeezed(recording: Recording, run: Run, beside: list[Run], between_loads: Sequence[Run] = ()) -> bool:
    """Whether an engine that was loaded beside others may have given way to them, which it does silently."""
    rivals = _on_the_same_cards(recording, run, beside)
    # Fitting may leave it no layer at all, and then nothing shows which cards it wanted.
    apart = not rivals and bool(_cards(recording, run))
    return not apart and is_short_of_memory(recording, run, rivals, between_loads)


def is_short_of_memory(
    recording: Recording, run: Run, rivals: Sequence[Run] = (), between_loads: Sequence[Run] = ()
) -> bool:
    spare = _spare_mib(recording, _cards(recording, run), [run, *rivals], between_loads)
    return _was_fitted(run.facts) or (bool(_gpu_mib(run.facts)) and spare is not None and spare < 0)


def _was_fitted(facts: Facts) -> bool:
    partial = facts.layers_offloaded is not None and facts.layers_offloaded < (facts.layers_total or 0)
    return facts.gpu_layers is None and partial and bool(facts.devices)


def _cards(recording: Recording, run: Run) -> list[int] | None:
    case = _case(recording, run.facts, run.engine)
    # With no layers on it, a card still holds a compute buffer, but none that could keep a model out.
    if on_cpu_alone(case) and (run.loads or run.facts.gpu_layers == 0 or run.facts.device == "none"):
        return []
    return cards_of(case) or run.gpus_opened or None


def _on_the_same_cards(recording: Recording, run: Run, others: list[Run]) -> list[Run]:
    """Where the cards are unknown, a run that holds GPU memory is taken to be in the way."""
    if (mine := _cards(recording, run)) == []:
        return []
    placed = [(other, _cards(recording, other)) for other in others]
    holding = [(other, cards) for other, cards in placed if cards or (cards is None and _gpu_mib(other.facts))]
    return [other for other, cards in holding if not mine or not cards or set(mine) & set(cards)]


def _spare_mib(
    recording: Recording, cards: list[int] | None, holders: list[Run], between_loads: Sequence[Run]
) -> float | None:
    """What these cards can still take. Where it is not known which cards they are, the fullest one counts."""
    by_card = free_memory_mib()
    free = by_card if cards is None else [mib for index, mib in enumerate(by_card) if index in cards]
    if free and None not in free:
        known = [mib - MARGIN_MIB for mib in free if mib is not None]
        reserved = sum(
            _gpu_mib(run.facts) or _wanted_gpu_mib(recording, run) for run in between_loads if run in holders
        )
        return (min(known) if cards is None else sum(known)) - reserved
    # The driver does not say, so go by what the engines saw before they loaded.
    seen = [working_devices(Case(RunSummary(run.name, run.engine, facts=run.facts))) for run in holders]
    before = [
        sum((device.free_mib or 0.0) - MARGIN_MIB for device in devices)
        for devices in seen
        if devices and all(device.free_mib for device in devices)
    ]
    return (
        max(before) - sum(_gpu_mib(run.facts) or _wanted_gpu_mib(recording, run) for run in holders) if before else None
    )


def may_be_crowding(error: EngineError, beside: list[Run]) -> bool:
    """GPU drivers have many ways to say that a card is full."""
    return any(_gpu_mib(run.facts) for run in beside) or any(
        _OUT_OF_MEMORY.search(text) for text in (str(error), *error.last_lines[-3:])
    )


def why_too_large(recording: Recording, facts: Facts, change: Change) -> str | None:
    """Why the changed run plainly cannot fit, even alone on the machine."""
    host, settings = recording.host, change.settings
    if not host or not _model_mib(recording):
        return None
    case = _case(recording, facts, facts.front_end or "log")
    after = scenario_of(case).changed(settings)
    ram, in_ram = host.usable_ram_mib, memory_of(after).ram.weights
    if ram and in_ram > ram and (settings.get("mmap") is False or settings.get("mlock")):
        return f"it would hold {in_ram:,.0f} MiB in {ram:,.0f} MiB of RAM"
    moves = change.env or settings.keys() & {"device", "split_mode", "tensor_split"}
    cards = None if moves else _cards(recording, Run("", case.engine, facts=facts))
    gpus = [gpu for index, gpu in enumerate(host.gpus) if not cards or index in cards]
    vram = sum(gpu.memory_mib or 0.0 for gpu in gpus if not gpu.integrated)
    placed = offloading_scenario(case).changed(settings)
    # Without a count, the engine fits the layers itself.
    is_by_hand = (
        settings.keys() & {"gpu_layers", "override_tensor", "n_cpu_moe"} and settings.get("gpu_layers", 0) is not None
    )
    on_cards = memory_of(placed).on_cards("weights")
    if vram and is_by_hand and rules_in(placed.setup.overrides) is not None and on_cards > 1.1 * vram:
        return f"it would put {on_cards:,.0f} MiB in {vram:,.0f} MiB of GPU memory"
    return None


def _case(recording: Recording, facts: Facts, engine: EngineKind) -> Case:
    return Case(RunSummary("", engine, facts=facts), host=recording.host, model=recording.model)


def _wanted_gpu_mib(recording: Recording, run: Run) -> float:
    """Return what the run takes of the cards if they have room. An engine that fits itself may have taken less."""
    if not _model_mib(recording):
        return _gpu_mib(run.facts)
    scenario = offloading_scenario(_case(recording, run.facts, run.engine))
    if run.facts.gpu_layers is None:
        scenario = scenario.with_setup(gpu_layers=ALL, left_in_ram=0.0)
    return max(memory_of(scenario).on_cards(), _gpu_mib(run.facts))


def _model_mib(recording: Recording) -> float:
    return recording.model.size_bytes / MIB if recording.model else 0.0


def _gpu_mib(facts: Facts) -> float:
    return sum(buffer.mib for buffer in facts.buffers if not buffer.on_cpu)
