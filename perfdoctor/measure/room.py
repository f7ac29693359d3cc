"""Whether another engine, or a changed one, fits in memory."""

import re
from collections.abc import Sequence

import psutil

from perfdoctor.causes.cause import Case
from perfdoctor.causes.evidence.cards import cards_of, on_cpu_alone, working_devices
from perfdoctor.causes.evidence.vram import MARGIN_MIB
from perfdoctor.probes.gpu.gpus import free_memory_mib
from perfdoctor.record.change import Change
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Recording, Run
from perfdoctor.record.result import RunSummary

_MIB = 2**20
_OUT_OF_MEMORY = re.compile(r"memory|alloc|\bOOM\b|killed", re.IGNORECASE)


def room_for_another(recording: Recording, loaded: list[Run], run: Run, between_loads: Sequence[Run] = ()) -> bool:
    """Judged by the largest engine loaded so far, since all of them hold the same model."""
    peak = max(each.peak_mib for each in loaded)
    host = recording.host
    available = psutil.virtual_memory().available / _MIB - sum(each.peak_mib for each in between_loads)
    if host and host.memory_limit_mib:
        available = min(available, host.memory_limit_mib - len(loaded) * peak)
    on_gpu = max(_gpu_mib(each.facts) for each in loaded)
    # The page cache counts as available, but a mapped model that is pushed out of it is read from disk again.
    if available < 1.1 * peak + (0.0 if on_gpu else _model_mib(recording)):
        return False
    if not (rivals := _on_the_same_cards(recording, run, loaded)):
        return True
    spare = _spare_mib(recording, _cards(recording, run) or _cards(recording, rivals[0]), rivals, between_loads)
    return spare is not None and spare >= max(on_gpu, _gpu_mib(run.facts), _model_mib(recording))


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
    case = Case(RunSummary(run.name, run.engine, facts=run.facts), host=recording.host)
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
        reserved = sum(_gpu_mib(run.facts) or _model_mib(recording) for run in between_loads if run in holders)
        return (min(known) if cards is None else sum(known)) - reserved
    # The driver does not say, so go by what the engines saw before they loaded.
    seen = [working_devices(Case(RunSummary(run.name, run.engine, facts=run.facts))) for run in holders]
    before = [
        sum((device.free_mib or 0.0) - MARGIN_MIB for device in devices)
        for devices in seen
        if devices and all(device.free_mib for device in devices)
    ]
    return max(before) - sum(_gpu_mib(run.facts) or _model_mib(recording) for run in holders) if before else None


def may_be_crowding(error: EngineError, beside: list[Run]) -> bool:
    """GPU drivers have many ways to say that a card is full."""
    return any(_gpu_mib(run.facts) for run in beside) or any(
        _OUT_OF_MEMORY.search(text) for text in (str(error), *error.last_lines[-3:])
    )


def why_too_large(recording: Recording, facts: Facts, change: Change) -> str | None:
    """Why the changed run plainly cannot fit, even alone on the machine."""
    host, model_mib = recording.host, _model_mib(recording)
    if not host or not model_mib:
        return None
    settings = change.settings
    ram = min(filter(None, (host.ram_mib, host.memory_limit_mib)), default=None)
    in_ram = model_mib - _gpu_mib(facts, "model")
    if ram and in_ram > ram and (settings.get("mmap") is False or settings.get("mlock")):
        return f"it would hold {in_ram:,.0f} MiB in {ram:,.0f} MiB of RAM"
    moves = change.env or settings.keys() & {"device", "split_mode", "tensor_split"}
    cards = None if moves else _cards(recording, Run("", facts.front_end or "log", facts=facts))
    gpus = [gpu for index, gpu in enumerate(host.gpus) if not cards or index in cards]
    vram = sum(gpu.memory_mib or 0.0 for gpu in gpus if not gpu.integrated)
    experts_stay = settings.get("n_cpu_moe", facts.n_cpu_moe) or settings.get("override_tensor", facts.override_tensor)
    if vram and not experts_stay and settings.keys() & {"gpu_layers", "override_tensor", "n_cpu_moe"}:
        layers, total = settings.get("gpu_layers", facts.layers_offloaded), facts.layers_total
        share = 1.0 if layers == -1 else min(1.0, layers / total) if layers and total else 0.0
        if share * model_mib > 1.1 * vram:
            return f"it would put {share * model_mib:,.0f} MiB in {vram:,.0f} MiB of GPU memory"
    return None


def _model_mib(recording: Recording) -> float:
    return recording.model.size_bytes / _MIB if recording.model else 0.0


def _gpu_mib(facts: Facts, kind: str | None = None) -> float:
    return sum(buffer.mib for buffer in facts.buffers if not buffer.on_cpu and kind in (None, buffer.kind))
