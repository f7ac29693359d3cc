"""A model on this machine before any load, as `check` and `plan` both take it."""

from dataclasses import replace

from perfdoctor.predict.scenario import Scenario
from perfdoctor.predict.setup import setup_of
from perfdoctor.record.facts import Facts
from perfdoctor.record.host import Host
from perfdoctor.record.model import Model
from perfdoctor.record.result import RunSummary
from perfdoctor.settings.dialects.ollama_options import read_options
from perfdoctor.settings.hosts import OLLAMA
from perfdoctor.state.case import Case
from perfdoctor.state.devices import is_software
from perfdoctor.state.scenario import offloading_scenario

USUAL_CONTEXT = 4096
# Ollama's default context, by the GiB of GPU memory from which it holds.
_OLLAMA_CONTEXTS = ((47, 262144), (23, 32768), (0, USUAL_CONTEXT))
# Ollama gives these one slot, whatever it is told.


def scenario_on(host: Host, model: Model, facts: Facts) -> Scenario:
    """Return the model with these settings, on the cards that the engine lists, or else on those of the host."""
    devices = [device for device in facts.devices if not is_software(device) and device.backend != "GPU"]
    run = RunSummary("", facts.front_end or "log", facts=replace(facts, devices=devices))
    scenario = offloading_scenario(Case(run, host=host, model=model))
    cards = () if facts.device == "none" else tuple(card for card in scenario.hardware.cards if card.free_mib)
    setup = replace(setup_of(facts), split_mode=scenario.setup.split_mode, is_lean=scenario.setup.is_lean)
    return Scenario(scenario.shape, replace(scenario.hardware, cards=cards), setup)


def in_ollama(scenario: Scenario, model: Model, facts: Facts, gpu_mib: float) -> Scenario:
    """Return the scenario as Ollama's settings have it, on cards with so much memory. Each slot has its own cache."""
    given = read_options({"num_ctx": facts.host_settings.get("OLLAMA_CONTEXT_LENGTH"), **facts.host_settings})
    usual = next(tokens for least, tokens in _OLLAMA_CONTEXTS if gpu_mib / 1024 >= least)
    context = given.get("n_ctx") or usual
    slots = OLLAMA.slots_for(model.architecture, given.get("n_parallel", 1))
    settings = given | {"n_parallel": slots, "n_ctx": slots * min(context, model.n_ctx_train or context)}
    return scenario.changed(settings).with_setup(projector_bytes=scenario.shape.encoder_bytes)


def ollama_gpu_mib(host: Host, facts: Facts) -> float:
    """Return the GPU memory by which Ollama chooses its default context."""
    listed = sum(device.total_mib or 0.0 for device in facts.devices)
    return listed or sum(gpu.memory_mib or 0.0 for gpu in host.gpus if not gpu.integrated)


def without_the_model(host: Host, held_mib: float) -> Host:
    """Return the host as it would be if Ollama gave back the memory that the model has now."""
    if not host.gpus:
        return replace(host, available_mib=host.available_mib and host.available_mib + held_mib)
    share = held_mib / len(host.gpus)
    return replace(host, gpus=[replace(gpu, free_mib=gpu.free_mib and gpu.free_mib + share) for gpu in host.gpus])
