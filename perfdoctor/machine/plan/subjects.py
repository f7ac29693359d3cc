"""Puts a model, its engine's settings and the hardware that was asked about together."""

import re
from dataclasses import replace

from perfdoctor.machine.plan.subject import Candidate, Question, Source, Subject
from perfdoctor.machine.scenarios import in_ollama, ollama_gpu_mib, scenario_on, without_the_model
from perfdoctor.predict.hardware import Accelerator, Hardware, Processor, Vectors, card_from_table, vectors_of_cpu
from perfdoctor.predict.overrides import rules_in
from perfdoctor.predict.scenario import Scenario
from perfdoctor.predict.setup import CACHE_BITS, FLASH_BY_DEFAULT
from perfdoctor.predict.shapes.sources import shape_of
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import Facts
from perfdoctor.record.host import Gpu, Host
from perfdoctor.record.result import RunSummary
from perfdoctor.settings.command import Container
from perfdoctor.settings.dialects.ollama import runs_llama_server
from perfdoctor.settings.dialects.values import number
from perfdoctor.settings.parsing.container import option_values
from perfdoctor.state.cards import cards_of
from perfdoctor.state.case import Case
from perfdoctor.state.offload import GPU_BACKENDS

_AUTOMATIC_SLOTS = 4
_USUAL_FIT_TARGET = 1024  # MiB
_GPU_OPTIONS = ("--gpus", "--device", "--runtime", "--privileged")
_MEMORY_LIMIT = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)([bkmgt]?)i?b?", re.IGNORECASE)
_WORTH_A_BUILD: tuple[Vectors | None, ...] = ("none", "avx", "neon")


def subject_of(source: Source, candidate: Candidate, host: Host, question: Question) -> Subject:
    facts, model = source.facts, candidate.model
    _check_settings(facts)
    if not any(group.layers for group in model.tensors) or model.architecture == "clip":
        raise UserError(
            f"{candidate.name} holds no language model. If it is a projector, give it with --mmproj in a --run."
        )
    host = without_the_model(host, source.held_mib) if source.held_mib else host
    # What Ollama's devices had free at some earlier load says less than their driver does now.
    devices = [replace(device, free_mib=None) if facts.host_app and host.gpus else device for device in facts.devices]
    scenario = scenario_on(host, model, replace(facts, devices=devices))
    subject = Subject(candidate.name, model, candidate.command, facts, scenario, source.is_given, notes=[*source.notes])
    scenario = replace(scenario, hardware=_hardware(subject, host, question))
    if facts.host_app:
        asked_mib = sum(1024 * (variants[0].memory_gib or 0) for variants in question.gpus)
        scenario = in_ollama(scenario, model, facts, asked_mib or ollama_gpu_mib(host, facts))
        subject.engine_places = "num_gpu" not in facts.host_settings
        subject.moves_experts = runs_llama_server(facts)
    elif candidate.command.about.is_binding:
        subject.moves_experts = False
        scenario = scenario.with_setup(full_window=facts.swa_full is not False)
        if facts.n_ctx is None:
            scenario = scenario.with_setup(context=model.n_ctx_train or scenario.setup.context)
    else:
        scenario = _with_the_binarys_defaults(subject, scenario)
    if source.projector:
        scenario = scenario.with_setup(projector_bytes=source.projector.size_bytes)
    subject.scenario = replace(scenario, draft=shape_of(source.draft) if source.draft else None)
    return subject


def _check_settings(facts: Facts) -> None:
    if rules_in(facts.override_tensor or "") is None:
        raise UserError("The line's -ot cannot be read. Write it as PATTERN=BUFFER, without repeated groups.")
    if facts.flash_attn is False and CACHE_BITS.get((facts.cache_type_v or "").lower(), 16) < 16:
        raise UserError("llama.cpp refuses a quantised cache of values without flash attention. Turn that on.")
    for kind in filter(None, (facts.cache_type_k, facts.cache_type_v)):
        if kind.lower() not in CACHE_BITS:
            raise UserError(f"{kind[:40]!r} is no type of cache. Use one of: {', '.join(CACHE_BITS)}.")


def _hardware(subject: Subject, host: Host, question: Question) -> Hardware:
    """Return the hardware that was asked about, and note in the subject what the engine's build leaves unused."""
    hardware, facts = subject.scenario.hardware, subject.facts
    native = vectors_of_cpu(host)
    cpu = replace(hardware.cpu, vectors=hardware.cpu.vectors or native)
    if container := subject.command.container:
        cpu = _within_container(cpu, container)
    if container and not option_values(container, *_GPU_OPTIONS) and (hardware.cards or question.gpus):
        subject.notes.append("The container is given no GPU: that takes --gpus or --device, and an image for it.")
        return Hardware(cpu)
    if question.gpus:
        # Another card comes with another build.
        return Hardware(replace(cpu, vectors=native, has_blas=False), _cards_asked(subject, host, question))
    if hardware.cards and not facts.devices and _cards_let_in(facts, host) == []:
        return Hardware(cpu)
    if cpu.vectors in _WORTH_A_BUILD and native and native != cpu.vectors:
        subject.better_vectors = native
    is_for_the_cpu = facts.backends and not facts.devices and not set(facts.backends) & set(GPU_BACKENDS)
    if is_for_the_cpu and hardware.cards:
        subject.unused_cards = hardware.cards
        subject.notes.append(f"This {subject.command.about.title} cannot use the GPU.")
        return replace(hardware, cpu=cpu, cards=())
    if host.gpus and not hardware.cards and facts.device != "none":
        subject.notes.append(f"The memory of {host.gpus[0].name} cannot be read. Name the card with --gpu.")
    return replace(hardware, cpu=cpu)


def _cards_asked(subject: Subject, host: Host, question: Question) -> tuple[Accelerator, ...]:
    """Return those of the cards that were asked about which the line lets the engine use."""
    vendors = {variants[0].vendor for variants in question.gpus}
    backend = "Vulkan" if len(vendors) > 1 else ""
    ram_mib = host.usable_ram_mib
    cards = [card_from_table(variants, at, ram_mib, backend) for at, variants in enumerate(question.gpus)]
    if backend:
        subject.notes.append("Cards of different makers are reckoned with a build for Vulkan.")
    if any(card.shares_ram for card in cards) and not question.ram_mib:
        subject.notes.append("That GPU shares the RAM, which is taken to be as large as here. Give --ram for more.")
    # Alike names make the engine's order of the cards that of the question.
    gpus = [Gpu(variants[0].vendor, at, "asked") for at, variants in enumerate(question.gpus)]
    let_in = _cards_let_in(subject.facts, replace(host, gpus=gpus))
    return tuple(card for at, card in enumerate(cards) if let_in is None or at in let_in)


def _cards_let_in(facts: Facts, host: Host) -> list[int] | None:
    """Return the host's cards that the line's flags and variables leave, or None if that cannot be told."""
    line = Facts(env=facts.env, device=facts.device, split_mode=facts.split_mode, main_gpu=facts.main_gpu)
    return cards_of(Case(RunSummary("", facts.front_end or "log", facts=line), host=host))


def _within_container(cpu: Processor, container: Container) -> Processor:
    """Return the CPU with the container's limits on memory and on cores."""
    for text in option_values(container, "--memory", "-m")[-1:]:
        if limit := _MEMORY_LIMIT.fullmatch(text):
            mib = float(limit[1]) * 1024.0 ** ("bkmgt".index(limit[2].lower() or "b") - 2)
            cpu = replace(cpu, ram_mib=min(cpu.ram_mib or mib, mib), free_mib=min(cpu.free_mib or mib, mib))
    cpus = next((number(text) for text in reversed(option_values(container, "--cpus"))), None)
    if not cpus:
        return cpu
    allowed = max(int(cpus), 1)
    return replace(cpu, cores=min(cpu.cores or allowed, allowed))


def _with_the_binarys_defaults(subject: Subject, scenario: Scenario) -> Scenario:
    facts = subject.facts
    if not subject.is_given:
        subject.has_context = False
        return scenario.with_setup(slots=1, is_unified=False)
    has_fit = "--fit" in facts.flags or not facts.flags
    is_placed = facts.gpu_layers is not None or facts.n_cpu_moe or facts.override_tensor or facts.tensor_split
    subject.engine_places = has_fit and not is_placed and facts.other.get("--fit") != "off"
    if subject.engine_places and facts.fit_target and scenario.hardware.cards:
        more = facts.fit_target - _USUAL_FIT_TARGET
        cards = tuple(replace(card, free_mib=max((card.free_mib or 0) - more, 1)) for card in scenario.hardware.cards)
        scenario = replace(scenario, hardware=replace(scenario.hardware, cards=cards))
        subject.notes.append("A card's free memory is shown as it is after the line's --fit-target.")
    is_old = bool(facts.flags) and (scenario.hardware.build or FLASH_BY_DEFAULT) < FLASH_BY_DEFAULT
    if is_old:
        scenario = scenario.with_setup(flash_attention=bool(facts.flash_attn), gpu_layers=facts.gpu_layers or 0)
    if has_fit and facts.n_parallel is None and subject.command.about.is_server:
        scenario = scenario.with_setup(slots=_AUTOMATIC_SLOTS, is_unified=True)
    asks_for_all = facts.n_ctx is None and (facts.origin.get("n_ctx") == "flag" or facts.other.get("--fit") == "off")
    if asks_for_all:
        return scenario.with_setup(context=subject.model.n_ctx_train or scenario.setup.context)
    subject.has_context = facts.n_ctx is not None or not has_fit
    return scenario
