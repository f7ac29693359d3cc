"""The usual rate of generation for a run, from the bytes that a token reads and the speed of the memory they lie in."""

from perfdoctor.causes.cause import Case
from perfdoctor.causes.evidence.cards import device_named, on_cpu_alone, own_cards
from perfdoctor.causes.evidence.devices import devices_in_use, gpu_backends
from perfdoctor.causes.evidence.offload import gpu_mib, gpus_in_use
from perfdoctor.causes.evidence.vram import kv_mib, layer_count, weights_mib
from perfdoctor.causes.evidence.weights import MIB, active_experts, cpu_share, is_mixture
from perfdoctor.record.wait import Speed
from perfdoctor.settings.hardware import card_named

# Shares of a memory's nominal bandwidth that engines reach, and what a layer costs apart from its reads.
_LEAST, _LEAST_ELSEWHERE, _MOST = 0.4, 0.28, 0.95
_LAYER_S, _MIXTURE_LAYER_S = 0.0002, 0.0005
_DESKTOP_GBS, _SERVER_GBS = (25.0, 100.0), (60.0, 500.0)
_MOST_DESKTOP_CPUS = 32
_FEWEST_TOKENS = 16


def usual_speed(case: Case) -> Speed:
    facts, share = case.facts, cpu_share(case)
    alone = on_cpu_alone(case) or bool(case.log.listed_on_cpu)
    share, read = 1.0 if alone else share, _bytes_a_token(case)
    if share is None or read is None:
        lacking = "where the weights lie" if share is None else "how much of the model a token reads"
        return Speed("unknown", f"the log does not show {lacking}", cpu_only=alone)
    card = _card_gbs(case) if share < 1 else None
    if share < 1 and card is None:
        return Speed("unknown", "the memory bandwidth of its GPU is not known")
    ram = _ram_gbs(case)
    slowest, fastest = (
        read * (share / ram[end] + ((1 - share) / card[end] if card else 0)) / 1e9 / reached
        for end, reached in enumerate((_LEAST if gpu_backends(case) <= {"CUDA", "Metal"} else _LEAST_ELSEWHERE, _MOST))
    )
    slowest += (layer_count(case) or 40) * (_MIXTURE_LAYER_S if is_mixture(case) else _LAYER_S)
    slowest *= 1 + 2 * _cache_bytes(case) / read
    if facts.split_mode in ("row", "tensor"):
        fastest /= max(1, len(gpus_in_use(case)))
    memories = [f"the GPU's {_range(card)}"] if card else []
    memories += [f"RAM at {'' if case.host and case.host.bandwidth_gbs else 'an assumed '}{_range(ram)}"] * (
        share > 0.01
    )
    basis = f"{read / 1e9:.3g} GB a token from {' and '.join(memories)}"
    speed = Speed("unknown", basis, round(1 / slowest, 2), round(1 / fastest, 2), alone)
    if rate := _rate(case):
        speed.verdict = "slow" if rate < 1 / slowest else "fast" if rate > 1 / fastest else "normal"
    return speed


def _rate(case: Case) -> float | None:
    activity = case.facts.activity
    if case.run.gen_tps or not activity or not activity.generations.count:
        return case.run.gen_tps or case.facts.gen_tps
    if activity.together.count:
        return activity.alone.tokens / activity.alone.seconds if activity.alone.seconds else None
    return case.facts.gen_tps if activity.generations.tokens >= _FEWEST_TOKENS else None


def _bytes_a_token(case: Case) -> float | None:
    if case.model and case.model.bytes_per_token:
        return case.model.bytes_per_token
    facts, weights = case.facts, weights_mib(case)
    if not weights or not is_mixture(case):
        # Without the header or a name, a mixture cannot be told from a dense model.
        told = facts.n_expert is not None or facts.architecture or facts.model_name
        return weights * MIB if weights and told else None
    return weights * MIB * (0.06 + 0.94 * active_experts(case)) if facts.n_expert else None


def _cache_bytes(case: Case) -> float:
    facts = case.facts
    logged = facts.other.get("n_depth")
    depth = logged if isinstance(logged, int) else facts.activity.longest_prompt if facts.activity else 0
    return (kv_mib(case) or 0) * MIB * min(1.0, depth / facts.n_ctx) if facts.n_ctx else 0.0


def _card_gbs(case: Case) -> tuple[float, float] | None:
    if measured := [gpu.bandwidth_gbs for _, gpu in own_cards(case) if gpu.bandwidth_gbs]:
        return min(measured), max(measured)
    named = (device_named(name, case.facts) for name in gpus_in_use(case))
    devices = devices_in_use(case) or [device for device in named if device] or case.facts.devices
    cards = [card_named(device.name) for device in devices]
    speeds = [card.gbs for card in cards if card]
    return (min(speeds), max(speeds)) if speeds and all(cards) and (gpu_mib(case) or len(cards) == 1) else None


def _ram_gbs(case: Case) -> tuple[float, float]:
    if case.host and case.host.bandwidth_gbs:
        return case.host.bandwidth_gbs, case.host.bandwidth_gbs / _MOST
    cpus = case.facts.cpus_total or 2 * (case.facts.n_threads or 0)
    return _SERVER_GBS if cpus > _MOST_DESKTOP_CPUS else _DESKTOP_GBS


def _range(gbs: tuple[float, float]) -> str:
    return f"{gbs[0]:.0f} GB/s" if gbs[1] < 1.1 * gbs[0] else f"{gbs[0]:.0f} to {gbs[1]:.0f} GB/s"
