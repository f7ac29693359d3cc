"""The run as a prediction takes it: its model, its hardware, and its settings as the load showed them."""

from dataclasses import replace

from perfdoctor.predict.hardware import Accelerator, Hardware, card_of, cards_of_host, cpu_of
from perfdoctor.predict.memory import corrected, memory_of
from perfdoctor.predict.overrides import rules_in
from perfdoctor.predict.scenario import Scenario
from perfdoctor.predict.setup import ALL, FLASH_BY_DEFAULT, Setup, setup_of
from perfdoctor.record.facts import Device
from perfdoctor.record.units import MIB
from perfdoctor.settings.table import LOAD_MODE
from perfdoctor.state.cards import candidates, device_named, own_cards, working_devices
from perfdoctor.state.case import Case, once_a_case
from perfdoctor.state.cores import usable_cores
from perfdoctor.state.devices import devices_in_use, gpu_backends, is_integrated, is_software
from perfdoctor.state.offload import gpu_buffers, gpu_mib, gpus_in_use, has_gpu, has_override
from perfdoctor.state.shape import gpu_share_of_layers, layer_count, model_shape
from perfdoctor.state.weights import cpu_share, cpu_weights_mib

_FIRST_LEAN_BUILD = 9500  # June 2026. A build without a number shows its age by --load-mode, which came later.
_OVERFULL = 1.05  # weights of more than this times the cards' memory cannot all lie there
_UNEVEN_LAYERS = 0.03  # the share of the weights by which an estimated shape may misplace them


@once_a_case
def scenario_of(case: Case) -> Scenario:
    """Return the run's scenario. Where its facts are silent it is an ordinary one, so ask what is known first."""
    scenario = offloading_scenario(case)
    if has_gpu(case) is False or case.facts.device == "none" or is_benchmark_of_the_cpu(case):
        on_cpu = replace(scenario, hardware=replace(scenario.hardware, cards=()))
        return corrected(on_cpu, case.facts.buffers, case.facts.kv_mib)
    return scenario


@once_a_case
def offloading_scenario(case: Case) -> Scenario:
    """Return the scenario with the cards that are in the run's reach, even if it failed to use them."""
    facts, host = case.facts, case.host
    hardware = Hardware(
        cpu_of(host, facts, usable_cores(case)),
        _cards(case),
        None if facts.build_doubtful else facts.build,
        tuple(host.earlier_rates) if host else (),
    )
    scenario = Scenario(model_shape(case), hardware, _setup(case, hardware))
    scenario = _with_logged_window(case, _with_logged_weights(case, scenario))
    return corrected(scenario, facts.buffers, facts.kv_mib)


def placement_is_known(case: Case) -> bool:
    """Return whether the facts show where the weights lie."""
    facts = case.facts
    if is_benchmark_of_the_cpu(case) or case.log.listed_on_cpu:
        return True
    if gpu_share_of_layers(case) is not None or facts.buffers:
        return cpu_share(case) is not None or _settings_place_it(case)
    # Nothing shows the load, so the settings must be taken at their word.
    if facts.fit_target or (cpu_share(case) is None and not _settings_place_it(case)):
        return False
    scenario = scenario_of(case)
    sizes = [share.card.most_mib for share in scenario.shares if share.card and not share.card.shares_ram]
    return not (sizes and all(sizes)) or memory_of(scenario).on_cards("weights") <= _OVERFULL * sum(filter(None, sizes))


def is_benchmark_of_the_cpu(case: Case) -> bool:
    """Return whether llama-bench has named its backends, and none is a GPU's."""
    backends = set(case.facts.backends)
    return case.app.is_benchmark and bool(backends) and backends <= {"CPU", "BLAS"}


def _settings_place_it(case: Case) -> bool:
    """Return whether the layers are given by hand, and every override is one that can be followed."""
    facts = case.facts
    is_by_hand = facts.gpu_layers is not None and (facts.gpu_layers != ALL or case.app.is_benchmark)
    is_readable = rules_in(facts.override_tensor or "") is not None and "--n-cpu-ffn" not in facts.other
    has_rule = facts.n_cpu_moe or facts.override_tensor or not has_override(case)
    return bool(is_by_hand and has_gpu(case) and _layer_count_is_known(case) and is_readable and has_rule)


def _layer_count_is_known(case: Case) -> bool:
    return bool(layer_count(case)) or model_shape(case).basis in ("header", "metadata")


def _cards(case: Case) -> tuple[Accelerator, ...]:
    gpus = case.host.gpus if case.host else []
    devices = _devices(case)
    if not devices:
        own = [gpu for _, gpu in own_cards(case)] or gpus
        backend = min(gpu_backends(case), default=None)
        cards = cards_of_host(replace(case.host, gpus=own), backend) if case.host else ()
        return cards or (card_of(Device(backend or "CUDA")),)
    found = []
    for device in devices:
        # Where it is not known which of the machine's cards a device is, take the fullest.
        could_be = [] if is_software(device) or device.backend == "RPC" else candidates(case, device)
        gpu = min((gpus[index] for index in could_be), key=lambda each: each.free_mib or 0, default=None)
        is_certain = len({gpus[index].name for index in could_be}) == 1
        gpu = gpu if not gpu or is_certain else replace(gpu, name="", architecture=None, bandwidth_gbs=None)
        found.append(card_of(device, gpu, is_integrated(case, device)))
    return tuple(found)


def _devices(case: Case) -> list[Device]:
    """Return the devices that hold weights, or else those that llama.cpp would choose."""
    remote = (Device("RPC", at) if name.startswith("RPC") else None for at, name in enumerate(gpus_in_use(case)))
    local = (device_named(name, case.facts) for name in gpus_in_use(case))
    named = [device for pair in zip(local, remote, strict=True) for device in pair if device]
    if len(in_use := devices_in_use(case)) >= max(len(named), 1):
        return in_use
    chosen = named or working_devices(case)
    discrete = [device for device in chosen if not is_integrated(case, device) and not is_software(device)]
    return chosen if named else discrete or chosen


def _setup(case: Case, hardware: Hardware) -> Setup:
    facts = case.facts
    setup = setup_of(facts)
    is_of_one_slot = facts.n_ctx and "n_ctx" not in facts.origin and not facts.host_app  # as /props gives it
    had_no_flash = facts.flash_attn is None and (hardware.build or FLASH_BY_DEFAULT) < FLASH_BY_DEFAULT
    return replace(
        setup,
        context=setup.context * (setup.slots if is_of_one_slot else 1),
        is_unified=setup.is_unified or bool(case.log.unified_cache),
        flash_attention=setup.flash_attention and not had_no_flash,
        full_window=setup.full_window or bool(case.log.full_window),
        gpu_layers=_gpu_layers(case, setup),
        split=setup.split or _logged_split(case, hardware.cards),
        split_mode="layer" if setup.split_mode == "none" and len(hardware.cards) == 1 else setup.split_mode,
        speculates=setup.speculates
        or any(timing.drafted for timing in facts.timings)
        or bool(case.run.draft_acceptance),
        is_lean=case.about.is_binary and ((hardware.build or 0) >= _FIRST_LEAN_BUILD or LOAD_MODE[0] in facts.flags),
        is_serving=not case.app.is_benchmark,
    )


def _gpu_layers(case: Case, setup: Setup) -> int:
    share = gpu_share_of_layers(case)
    if share is None and (on_cpu := 1.0 if case.log.listed_on_cpu else cpu_share(case)) is not None:
        share = None if has_override(case) or gpu_mib(case) else 1 - on_cpu
    if share is None:
        return setup.gpu_layers
    return ALL if share >= 1 else round(share * model_shape(case).offloadable_layers)


def _logged_split(case: Case, cards: tuple[Accelerator, ...]) -> tuple[float, ...]:
    """Return each card's share of the layers, by their caches if those are logged, and else by their weights."""
    for kind in ("kv", "model"):
        buffers = [buffer for buffer in gpu_buffers(case) if buffer.kind == kind]
        sizes = tuple(sum(each.mib for each in buffers if each.device.split("_")[0] == card.label) for card in cards)
        if len(cards) > 1 and all(sizes):
            return sizes
    return ()


def _with_logged_weights(case: Case, scenario: Scenario) -> Scenario:
    """Return the scenario with the weights that the buffers show in RAM, beyond those that its settings put there."""
    logged = cpu_weights_mib(case)
    if not logged or not gpu_mib(case):
        return scenario
    cpu = scenario.shares[-1]
    more = logged * MIB - cpu.weights.size - cpu.output.size
    return scenario.with_setup(left_in_ram=more) if more > _UNEVEN_LAYERS * scenario.shape.weights.size else scenario


def _with_logged_window(case: Case, scenario: Scenario) -> Scenario:
    """Return the scenario with the whole context in windowed layers, if the logged cache is that large.

    The binding does this by default, as did every build before May 2025.
    """
    logged = case.facts.kv_mib
    if (
        not logged
        or not case.facts.n_ctx
        or not any(each.attention and each.attention.window for each in scenario.shape.layers)
    ):
        return scenario
    choices = (scenario, scenario.with_setup(full_window=not scenario.setup.full_window))
    return min(choices, key=lambda each: abs(memory_of(each).everywhere("cache") - logged))
