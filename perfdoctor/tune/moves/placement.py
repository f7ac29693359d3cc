"""How much of the model goes on the GPU: estimated at first, then corrected by what each load took."""

import math
import re
from bisect import bisect_left
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from perfdoctor.causes.evidence import vram
from perfdoctor.predict.fit import balanced, fits_on_cards, split_by_room
from perfdoctor.predict.memory import memory_of
from perfdoctor.predict.setup import split_text
from perfdoctor.record.change import Change
from perfdoctor.record.units import MIB
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cpu_time_share
from perfdoctor.state.devices import devices_in_use, is_integrated, is_software
from perfdoctor.state.offload import all_layers_offloaded, has_gpu, has_override
from perfdoctor.state.scenario import offloading_scenario, scenario_of
from perfdoctor.state.shape import is_mixture, layer_count, weights_mib
from perfdoctor.tune.moves.move import Fit, Move, Standing, fits_itself

# To leave on each card. It is less than an estimate alone would need, since a long prompt then tests the line.
LEAST_FREE_MIB = 400.0
_FIRST_RETREAT_MIB = 400.0
_ROUNDING_MIB = 1.0
_EXPERTS_ON_CPU = re.compile(r"[^,=]*exps[^,=]*=CPU(,[^,=]*exps[^,=]*=CPU)*")


def moves(standing: Standing) -> Iterator[Move]:
    case, facts = standing.case, standing.case.facts
    if not has_gpu(case):
        return
    by_hand = {name: None for name in ("gpu_layers", "n_cpu_moe", "tensor_split") if getattr(facts, name) is not None}
    by_hand |= _without_pattern(case) | ({"--fit": None} if "--fit" in facts.other else {})
    if by_hand and fits_itself(case) and not _is_whole(case) and "placement" not in standing.seen:
        yield Move("placement", "fit", None, Change(by_hand), 0.9 * cpu_time_share(case))
    if facts.on_gpu and any(is_software(each) or is_integrated(case, each) for each in devices_in_use(case)):
        yield Move("placement", "cpu", None, Change({"gpu_layers": 0}), 0.05)
    if split := vram.even_split(case) if not has_override(case) else {}:
        yield Move("split", "even", None, Change(dict(split)), 0.05)
    if not (fit := _best_fit(standing, 0.0, None)):
        return
    now, change = _now(case, fit), _as_change(case, fit)
    if now is None:
        yield Move("placement", fit, None, change, 0.5 * cpu_time_share(case), fit=fit)
    elif fit.count > now:
        worth = cpu_time_share(case) * (fit.count - now) / (_most(case, fit) - now)
        yield Move("placement", fit, replace(fit, count=now), change, worth, expected=True, fit=fit)
    elif fit.count < now and (vram.spare_mib(case, 0.0) or 0.0) < 0:
        # The driver has let it spill into RAM.
        yield Move("placement", fit, replace(fit, count=now), change, 0.5, fit=fit)


def refitted(standing: Standing, move: Move, more_mib: float) -> Move | None:
    """The move with as much on the GPU as then fits. None if it cannot fit. `more_mib` is negative if it frees some."""
    case = standing.case
    if not case.facts.on_gpu or (spare := vram.spare_mib(case, LEAST_FREE_MIB)) is None:
        return move
    by_itself = fits_itself(case) and case.facts.gpu_layers is None and not case.facts.n_cpu_moe
    fit = _best_fit(standing, more_mib, (move.knob, move.value))
    now = _now(case, fit) if fit else None
    if not fit or now is None:
        return replace(move, part="both") if by_itself else move if more_mib <= max(spare, 0.0) else None
    # Left to itself, the engine would give up more than it must.
    if (fit.count == now and (_is_whole(case) or not by_itself)) or (more_mib <= 0 and fit.count < now):
        return replace(move, fit=replace(fit, count=now))
    return replace(move, change=move.change.then(_as_change(case, fit)), part="both", fit=fit)


def wants_memory(case: Case) -> bool:
    return case.facts.on_gpu and not _is_whole(case)


def _is_whole(case: Case) -> bool:
    return all_layers_offloaded(case) and not has_override(case)


def _best_fit(standing: Standing, more_mib: float, beside: Hashable) -> Fit | None:
    case = standing.case
    if not (fit := _kind(standing, beside)):
        return None
    most, now, each = _most(case, fit), _now(case, fit), _each_mib(case, fit)
    spare = vram.spare_mib(case, LEAST_FREE_MIB)
    if spare is None:
        count = most
    else:
        # Once a load has failed, what the best line leaves free is known to be needed.
        usable = min(spare, 0.0) if beside and standing.too_much and now is not None else spare
        count = _most_within(case, fit, usable - more_mib)
    failed = [other.count for other in standing.too_much if replace(other, count=0) == fit]
    count = min(count, most)
    if failed and count >= min(failed):
        count = min(failed) - math.ceil(_FIRST_RETREAT_MIB * 2 ** (len(failed) - 1) / each)
        count = max(count, (now + min(failed)) // 2 if now is not None and not beside else 0)
    return replace(fit, count=count) if count >= 0 and count not in failed else None


def _most_within(case: Case, fit: Fit, more_mib: float) -> int:
    """Return the largest count that takes at most so much more GPU memory than the line's buffers do, or -1."""
    scenario = offloading_scenario(case)
    held = vram.used_mib(case)
    now = _now(case, fit) or 0

    def is_too_many(count: int) -> bool:
        placed = scenario.changed(_placing(case, replace(fit, count=count)))
        # Whole layers cannot fill several cards to the last MiB.
        if (
            len(placed.hardware.cards) > 1
            and count > now
            and not fits_on_cards(balanced(placed, LEAST_FREE_MIB), LEAST_FREE_MIB)
        ):
            return True
        return memory_of(placed).on_cards() - held > more_mib + _ROUNDING_MIB

    return bisect_left(range(_most(case, fit) + 1), True, key=is_too_many) - 1


def _kind(standing: Standing, beside: Hashable) -> Fit | None:
    """A mixture keeps every layer on the GPU and gives up experts, unless the layers alone are too much."""
    case = standing.case
    if (layer_count(case) or 0) < 2 or not weights_mib(case):
        return None
    experts, layers = Fit("experts", 0, beside), Fit("layers", 0, beside)
    movable = not case.facts.override_tensor or _without_pattern(case)
    may_fit = is_mixture(case) and movable and Fit("experts", 0) not in standing.too_much
    if may_fit and standing.may(_as_change(case, experts)):
        return experts
    return layers if standing.may(Change({"gpu_layers": 1})) else None


def _most(case: Case, fit: Fit) -> int:
    return (layer_count(case) or 0) - (fit.of == "experts")


def _now(case: Case, fit: Fit) -> int | None:
    """None where the line is placed in another way."""
    facts = case.facts
    if fit.of == "layers":
        return min(facts.layers_offloaded or 0, _most(case, fit))
    if not all_layers_offloaded(case):
        return None
    if facts.override_tensor or (has_override(case) and not facts.n_cpu_moe):
        # Placed by a pattern or by the engine's fitting, so only its buffers tell.
        in_ram = scenario_of(case).shares[-1].weights.expert_bytes / MIB
        return max(0, _most(case, fit) - max(round(in_ram / _each_mib(case, fit)), 1))
    return 0 if facts.n_cpu_moe == -1 else max(0, _most(case, fit) - (facts.n_cpu_moe or 0))


def _each_mib(case: Case, fit: Fit) -> float:
    """Return the GPU memory that one more of the count takes, on average."""
    scenario = offloading_scenario(case)
    none, most = (scenario.changed(_placing(case, replace(fit, count=count))) for count in (0, _most(case, fit)))
    weights = memory_of(most).on_cards("weights") - memory_of(none).on_cards("weights")
    cache = memory_of(most).on_cards("cache") - memory_of(none).on_cards("cache")
    return max((weights + cache) / _most(case, fit), _ROUNDING_MIB)


def _as_change(case: Case, fit: Fit) -> Change:
    settings = _placing(case, fit)
    if fit.of == "layers":
        return Change(settings)
    if all_layers_offloaded(case) and case.facts.gpu_layers:
        del settings["gpu_layers"]
    return Change(settings | _split(case, fit))


def _placing(case: Case, fit: Fit) -> dict[str, Any]:
    if fit.of == "layers":
        return {"gpu_layers": -1 if fit.count >= _most(case, fit) else fit.count}
    return {"gpu_layers": -1, "n_cpu_moe": _most(case, fit) - fit.count, **_without_pattern(case)}


def _without_pattern(case: Case) -> dict[str, Any]:
    """A pattern that sends experts to the CPU is the same setting as --n-cpu-moe. Any other stays."""
    return {"override_tensor": None} if _EXPERTS_ON_CPU.fullmatch(case.facts.override_tensor or "") else {}


def _split(case: Case, fit: Fit) -> dict[str, str]:
    """llama.cpp deals out layers by count, and the experts that stay are in the last ones: one card would get all."""
    if case.facts.split_mode not in (None, "layer") or fit.count in (0, _most(case, fit)):
        return {}
    split = split_by_room(offloading_scenario(case).changed(_placing(case, fit)), LEAST_FREE_MIB)
    return {"tensor_split": split_text(split)} if split else {}
