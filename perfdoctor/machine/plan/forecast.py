"""From what was found out to the plan."""

from dataclasses import replace

from perfdoctor.machine.plan.choices import EARLY_DEPTH, Outlook, context_of, outlook_of, settled, with_context
from perfdoctor.machine.plan.lines import line_for
from perfdoctor.machine.plan.options import options_for
from perfdoctor.machine.plan.subject import Question, Subject
from perfdoctor.machine.scenarios import USUAL_CONTEXT
from perfdoctor.predict.fit import fits_in_ram, fits_on_cards
from perfdoctor.predict.layout import layers_on_gpu
from perfdoctor.predict.memory import Footprint, memory_of, total_range
from perfdoctor.predict.scenario import Scenario
from perfdoctor.predict.speed.basis import basis_of
from perfdoctor.predict.speed.times import token_seconds
from perfdoctor.record.forecast import DeviceMemory, Download, Forecast, MemoryUse
from perfdoctor.record.units import MIB
from perfdoctor.record.wait import Speed
from perfdoctor.reports.forecast import verdict_of
from perfdoctor.settings.hosts import host_of


def scenario_asked(subject: Subject, question: Question) -> Scenario:
    """Return the subject's scenario with the context and the clients that were asked about, and placed."""
    scenario = subject.scenario
    tokens = context_of(scenario)
    if question.context is not None:
        tokens = question.context or scenario.shape.trained_context or USUAL_CONTEXT
    if question.clients:
        slots = host_of(subject.facts).slots_for(subject.model.architecture, question.clients)
        keeps_pool = bool(subject.facts.other.get("--kv-unified"))
        scenario = scenario.with_setup(slots=slots, is_unified=keeps_pool)
        tokens *= slots if keeps_pool and question.context is not None else 1
    has_context = subject.has_context or question.context is not None
    is_changed = question.context is not None or question.clients
    return settled(
        replace(subject, has_context=has_context), with_context(scenario, tokens) if is_changed else scenario
    )


def outlook_asked(subject: Subject, question: Question) -> Outlook:
    may_move = subject.engine_places or not subject.is_given
    return outlook_of(scenario_asked(subject, question), may_move)


def forecast_of(subject: Subject, question: Question, downloads: list[Download]) -> Forecast:
    outlook = outlook_asked(subject, question)
    scenario = outlook.scenario
    *gpus, cpu = scenario.shares
    full = token_seconds(scenario, context_of(scenario)).rate().expected if outlook.generation else None
    forecast = Forecast(
        subject.name,
        subject.model,
        outlook.where,
        gpus=[share.card.name or share.label for share in gpus if share.card],
        context=context_of(scenario),
        clients=1 if scenario.setup.is_unified and not question.clients else scenario.setup.slots,
        largest_context=outlook.largest_context,
        memory=_memory(subject, scenario),
        speed=_speed(outlook),
        full_context_expected=full and round(full, 2),
        command=line_for(subject, scenario),
        gpu_layers=layers_on_gpu(scenario.shape, scenario.setup) if gpus else 0,
        layers=scenario.shape.offloadable_layers,
        cpu_expert_layers=round(cpu.routed_layers) if outlook.where == "experts-on-cpu" else 0,
        has_own_gpu_memory=any(share.card and not share.card.shares_ram for share in gpus),
        is_placed_by_hand=subject.is_given and not subject.engine_places,
        options=options_for(subject, outlook, other_files=len(downloads) < 2),
        quantisations=downloads,
        notes=[*subject.notes, *_notes(subject, question, outlook)],
    )
    forecast.verdict = verdict_of(forecast)
    return forecast


def download_of(name: str, subject: Subject, outlook: Outlook) -> Download:
    speed = _speed(outlook)
    size = round(subject.model.size_bytes / MIB, 1)
    return Download(name, size, outlook.where, speed.expected, speed.prompt_expected, outlook.largest_context)


def _memory(subject: Subject, scenario: Scenario) -> MemoryUse:
    memory, total = memory_of(scenario), total_range(scenario)
    cards = [share.card for share in scenario.shares if share.card]
    devices = [_on_device(held, card.name, card.free_mib) for card, held in zip(cards, memory.cards, strict=True)]
    devices.append(_on_device(memory.ram, "RAM", scenario.hardware.cpu.ram_mib))
    return MemoryUse(
        model_mib=round(sum(each.model_mib for each in devices), 1),
        context_mib=round(sum(each.context_mib for each in devices), 1),
        compute_mib=round(sum(each.compute_mib for each in devices), 1),
        total_mib=round(total.expected, 1),
        low_mib=round(total.low, 1),
        high_mib=round(total.high, 1),
        source="llama-fit-params" if subject.is_confirmed else "header",
        cache_is_guess=not scenario.shape.cache_is_known and not subject.is_confirmed,
        devices=devices,
    )


def _on_device(held: Footprint, name: str, available_mib: float | None) -> DeviceMemory:
    return DeviceMemory(
        held.device,
        name,
        model_mib=round(held.weights + held.companions, 1),
        context_mib=round(held.cache + held.state + held.logits, 1),
        compute_mib=round(held.compute, 1),
        total_mib=round(held.total, 1),
        available_mib=available_mib and round(available_mib, 1),
    )


def _speed(outlook: Outlook) -> Speed:
    if not outlook.generation and not outlook.prompt:
        return Speed("unknown", "it does not fit" if outlook.where == "nowhere" else "its GPU is not known")
    speed = Speed("unknown", basis_of(outlook.scenario, EARLY_DEPTH), cpu_only=outlook.where == "ram")
    if outlook.generation:
        speed.low, speed.expected, speed.high = outlook.generation.rounded()
    if outlook.prompt:
        speed.prompt_low, speed.prompt_expected, speed.prompt_high = outlook.prompt.rounded()
    return speed


def _notes(subject: Subject, question: Question, outlook: Outlook) -> list[str]:
    scenario, notes = outlook.scenario, []
    trained = scenario.shape.trained_context
    if not scenario.shape.cache_is_known and not subject.is_confirmed:
        notes.append(
            f"The architecture {subject.model.architecture or '(unnamed)'} is not known, so its cache is a guess."
        )
    if trained and context_of(scenario) > trained:
        notes.append(f"The model was trained for a context of only {trained:,} tokens.")
    if (question.clients or 1) > scenario.setup.slots:
        notes.append("Ollama gives this architecture one slot, so clients take turns.")
    if question.gpus and outlook.where in ("experts-on-cpu", "gpu-and-ram", "ram"):
        notes.append("The part in RAM is reckoned with this machine's CPU and its speed of memory.")
    if outlook.where != "nowhere" and not fits_on_cards(scenario):
        notes.append("It leaves the GPU less than 1.25 GiB, so a long prompt may run out of memory.")
    if outlook.where != "nowhere" and not fits_in_ram(scenario, free_now=True):
        notes.append("Other programs must free RAM first.")
    return notes
