from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.smi import held_by_others, used_and_total
from perfdoctor.causes.evidence.vram import card_mib
from perfdoctor.predict.memory import memory_of
from perfdoctor.predict.setup import ALL
from perfdoctor.record.units import size
from perfdoctor.state.cards import own_cards
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cost_of_weights_in_ram
from perfdoctor.state.devices import devices_in_use, is_integrated
from perfdoctor.state.offload import partly_offloaded
from perfdoctor.state.scenario import offloading_scenario
from perfdoctor.state.shape import weights_mib

_DESKTOP_MIB = 2048.0  # what a desktop and the driver take of any card
_LEAST_SHARE = 0.25
_CLOSE = "Close the program that nvidia-smi (or amd-smi process) lists on the card"


def detect(case: Case) -> Suspicion | None:
    facts, log = case.facts, case.log
    none_wanted = facts.gpu_layers == 0 and facts.origin.get("gpu_layers") != "log"
    none_placed = bool(log.ollama_no_room) or (facts.layers_offloaded == 0 and not none_wanted)
    short = none_placed or partly_offloaded(case) or log.fit_moved or log.listed_on_cpu
    # A count given by hand would leave the same layers behind on an empty card.
    by_hand = facts.origin.get("gpu_layers") in (("request",) if case.app.schedules else ("flag", "request"))
    if not (short or facts.buffers or facts.layers_offloaded is not None or facts.gen_tps or case.host):
        return _before_any_load(case)
    if not short or (by_hand and 0 <= (facts.gpu_layers or 0) < (facts.layers_total or 0)):
        return None
    taken, total, evidence = _taken(case)
    ours = ("engine",) if facts.host_app or case.about.is_binary else ("engine", "python")
    others = [
        (each.name, each.mib, line)
        for each, line in sorted(log.gpu_processes, key=lambda pair: -pair[0].mib)
        if each.kind not in ours and each.mib >= _DESKTOP_MIB / 2
    ]
    taken = max(taken, sum(mib for _, mib, _ in others))
    if taken < max(_DESKTOP_MIB, _LEAST_SHARE * total):
        return None
    needed = memory_of(offloading_scenario(case).with_setup(gpu_layers=ALL)).on_cards() if weights_mib(case) else 0
    decides = not (needed and total) or needed <= total or taken >= total / 2
    holder, advice = "another process", _CLOSE
    if others:
        holder, advice = others[0][0], f"Stop {others[0][0]}"
    elif log.other_models:
        holder, advice = "another model of Ollama's", "Unload it with ollama stop, or set OLLAMA_MAX_LOADED_MODELS=1"
    return Suspicion(
        "likely" if decides else "possible",
        f"{size(taken)} of the GPU's memory are held by {holder}, so weights are left on the CPU",
        evidence + [line for _, _, line in others[:2]],
        cost_of_weights_in_ram(case) or 0.5,
        advice=f"{advice}; then load the model again",
        settle=None if others else "nvidia-smi's list of processes, before the load",
    )


def _before_any_load(case: Case) -> Suspicion | None:
    taken, total, evidence = _taken(case)
    if not case.app.schedules or not case.log.ollama_found_gpu or taken < max(_DESKTOP_MIB, 0.75 * total):
        return None
    summary = f"{size(taken)} of the GPU's memory are held by another process, which leaves a model little room"
    settle = 'the "offloaded" line of a load'
    return Suspicion("possible", summary, case.log.ollama_found_gpu[:1] + evidence, 0.5, advice=_CLOSE, settle=settle)


def _taken(case: Case) -> tuple[float, float, list[str]]:
    """Memory in use before the load, all there is, and the lines that say so."""
    devices = devices_in_use(case) or case.facts.devices
    cards = [(card_mib(each), each.free_mib) for each in devices if not is_integrated(case, each)]
    evidence = case.log.memory_at_load[-1:]
    if case.host:
        # The engine's own figure would count the other runs of a measurement.
        cards, evidence = [(gpu.memory_mib, gpu.free_mib) for _, gpu in own_cards(case) if not gpu.integrated], []
    elif len(sizes := [total for (_, total), _ in case.log.smi_memory]) == len(cards):
        cards = [(total or listed, free) for (total, free), listed in zip(cards, sizes, strict=True)]
    known = [(total, free) for total, free in cards if total and free is not None]
    if not known and (memory := used_and_total(case)) and (others := held_by_others(case)):
        return others, memory[1], [case.log.smi_memory[-1][1], case.log.listed_gpu_mib[-1][1]]
    total, free = sum(total for total, _ in known), sum(free for _, free in known)
    return total - free, total, evidence + [f"{size(free)} of {size(total)} were free before the load"] * bool(known)


CAUSE = Cause(
    id="vram-taken",
    title="Another process holds the GPU's memory",
    explanation="Layers are placed by the memory that is free at the load. An image generator, a game or another "
    "model can leave room for few or none, and the model stays that way after the memory is freed.",
    signs="Weights on the CPU, and a card with a quarter or more of its memory in use before the load; another "
    "program in `nvidia-smi`'s list of processes.",
    look_alikes="A desktop takes a gigabyte or two. Memory in use costs nothing while the whole model fits beside it, "
    "and `nvidia-smi` after the load also counts the model itself.",
    remedy="Stop the other program, and load the model again.",
    detect=detect,
)
