"""Speed that is paid for in answers or capacity. Standing.may refuses each unless the user has allowed it."""

from collections.abc import Iterator
from dataclasses import replace

from perfdoctor.causes.evidence.slots import capacity_of
from perfdoctor.causes.evidence.vram import more_gpu_mib
from perfdoctor.predict.memory import memory_of
from perfdoctor.predict.shapes.sources import shape_of
from perfdoctor.record.change import Change
from perfdoctor.state.scenario import scenario_of
from perfdoctor.tune.moves.move import Move, Standing
from perfdoctor.tune.moves.placement import refitted, wants_memory
from perfdoctor.tune.moves.work import power_of_two

_LEAST_CONTEXT = 4096
_DEEP = 1024


def moves(standing: Standing) -> Iterator[Move]:
    for propose in (_cache_type, _context, _quantisation):
        yield from filter(None, propose(standing))


def _cache_type(standing: Standing) -> Iterator[Move | None]:
    case, facts, depth = standing.case, standing.case.facts, standing.profile.depth
    if {facts.cache_type_k, facts.cache_type_v} <= {None, "f16"}:
        settings = {"cache_type_k": "q8_0", "cache_type_v": "q8_0"} | ({} if facts.flash_attn else {"flash_attn": True})
        worth, behaviour = 0.15 if wants_memory(case) or depth >= _DEEP else 0.03, "the cache holds 8 bits a value"
        move = Move("cache-type", "q8_0", "f16", Change(settings), worth, behaviour=behaviour)
        yield refitted(standing, move, more_gpu_mib(case, settings))
    else:
        move = Move(
            "cache-type", "f16", facts.cache_type_k, Change({"cache_type_k": "f16", "cache_type_v": "f16"}), 0.1
        )
        yield refitted(standing, move, more_gpu_mib(case, move.change.settings))


def _context(standing: Standing) -> Iterator[Move | None]:
    """A shorter context is faster only by the room that it makes for weights."""
    case, capacity = standing.case, capacity_of(standing.case)
    if not capacity or not wants_memory(case):
        return
    # A shared cache must hold the requests of all the clients at once.
    sharers = min(standing.clients, capacity.slots) if capacity.is_shared else 1
    now, wanted = capacity.alone, max(_LEAST_CONTEXT, power_of_two(2 * sharers * standing.longest_request))
    if wanted < now:
        change = Change({"n_ctx": wanted // capacity.slots if capacity.is_shared else wanted})
        behaviour = f"a request holds {wanted:,} tokens, and no longer {now:,}"
        move = Move("context", wanted, now, change, 0.3, behaviour=behaviour)
        in_all_slots = wanted if capacity.is_shared else wanted * capacity.slots
        yield refitted(standing, move, more_gpu_mib(case, {"n_ctx": in_all_slots}))


def _quantisation(standing: Standing) -> Iterator[Move | None]:
    case, model = standing.case, standing.case.model
    for other in standing.other_models:
        if model and other.path != model.path:
            change = Change({"-m" if case.about.is_binary else case.about.model_key: other.path})
            worth, behaviour = max(0.03, 1 - other.size_bytes / model.size_bytes), f"the model is {other.quantisation}"
            move = Move("quantisation", other.path, model.path, change, worth, behaviour=behaviour)
            now = scenario_of(case)
            after = replace(now, shape=shape_of(other, case.facts))
            yield refitted(standing, move, memory_of(after).on_cards() - memory_of(now).on_cards())
