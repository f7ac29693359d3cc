"""How the engine goes about its work: batches, attention, loading, slots and drafts."""

from collections.abc import Iterator
from typing import Any

from perfdoctor.causes.evidence import vram
from perfdoctor.causes.evidence.cores import cpu_time_share
from perfdoctor.causes.evidence.offload import gpu_mib
from perfdoctor.causes.evidence.slots import context_a_client
from perfdoctor.record.change import Change
from perfdoctor.tune.moves.move import Move, Standing, fits_itself
from perfdoctor.tune.moves.placement import refitted, wants_memory

_USUAL_BATCH, _LARGE_BATCH, _LARGEST_BATCH = 512, 2048, 4096
_PLAIN_CACHES = (None, "f16", "bf16", "f32")


def moves(standing: Standing) -> Iterator[Move]:
    for propose in (_batches, _flash_attention, _load_mode, _slots, _speculation):
        yield from filter(None, propose(standing))


def power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def _batches(standing: Standing) -> Iterator[Move | None]:
    """A micro-batch longer than the prompt changes nothing but the memory that it takes."""
    case, facts = standing.case, standing.case.facts
    now = min(facts.n_ubatch or _USUAL_BATCH, facts.n_batch or _LARGEST_BATCH)
    whole = min(max(power_of_two(standing.prompt_tokens), _USUAL_BATCH), _LARGEST_BATCH)
    worths: dict[int, float] = {}
    if now < standing.prompt_tokens:
        # Weights in RAM cross to the GPU once for each micro-batch.
        worth = 0.6 if wants_memory(case) or now < _USUAL_BATCH // 4 else 0.15 if facts.on_gpu else 0.08
        worths = {min(2 * now, whole): worth / 3}
        worths[min(whole, _LARGE_BATCH if facts.on_gpu else _USUAL_BATCH)] = worth
    if wants_memory(case) and now > whole:
        worths[whole] = 0.3
    elif not facts.on_gpu and (smaller := min(now, power_of_two(standing.prompt_tokens)) // 2) >= 64:
        worths[smaller] = 0.06
    for size in standing.untried("batch", now, worths):
        sizes = {"n_ubatch": size} | ({"n_batch": size} if size > (facts.n_batch or 0) else {})
        move = Move("batch", size, now, Change(sizes), worths[size], "prompt")
        yield refitted(standing, move, gpu_mib(case, "compute") * (size / now - 1))


def _flash_attention(standing: Standing) -> Iterator[Move]:
    facts = standing.case.facts
    if not facts.flash_attn:
        yield Move("flash-attn", True, facts.flash_attn, Change({"flash_attn": True}), 0.15 if facts.on_gpu else 0.06)
    # Without it a quantised cache does not load, and a full card has no room for the larger buffer.
    if facts.flash_attn is not False and facts.cache_type_v in _PLAIN_CACHES and not wants_memory(standing.case):
        yield Move("flash-attn", False, facts.flash_attn, Change({"flash_attn": False}), 0.05)


def _load_mode(standing: Standing) -> Iterator[Move]:
    case, mapped = standing.case, standing.case.facts.mmap is not False
    behaviour = "the weights are read into RAM at each start" if mapped else None
    change = Change({"mmap": not mapped})
    if wants_memory(case) and mapped:
        # The GPU copies faster from pinned memory than from a mapped file.
        yield Move("load-mode", False, True, change, 0.2, "prompt", behaviour=behaviour)
    elif not case.facts.on_gpu:
        yield Move("load-mode", not mapped, mapped, change, 0.02 * cpu_time_share(case), behaviour=behaviour)


def _slots(standing: Standing) -> Iterator[Move | None]:
    """Each request keeps the context that it had."""
    case, now, context = standing.case, standing.case.facts.n_parallel or 1, context_a_client(standing.case)
    profile = case.profile
    clients = max(profile.clients, len({call.client for call in profile.calls})) if profile else 1
    if clients <= now or not context:
        return
    for count in standing.untried("slots", now, [count for count in (clients, clients // 2) if count > now]):
        settings: dict[str, Any] = {"n_parallel": count}
        more_mib, behaviour = gpu_mib(case, "kv") * (count / now - 1), f"each of {count} slots has a cache of its own"
        if case.about.is_binary and fits_itself(case):
            settings["--kv-unified"], more_mib, behaviour = True, 0.0, f"{count} requests at once share the context"
        yield refitted(
            standing, Move("slots", count, now, Change(settings), count / clients, behaviour=behaviour), more_mib
        )


def _speculation(standing: Standing) -> Iterator[Move | None]:
    case, facts = standing.case, standing.case.facts
    if facts.draft_model or facts.other.get("--spec-type") not in (None, "none"):
        return
    if any(layers for layers, _ in case.log.draft_head):
        move = Move("speculation", "head", None, Change({"--spec-type": "draft-mtp"}), 0.3)
        yield refitted(
            standing, move, (vram.kv_mib(case) or 0.0) / (vram.layer_count(case) or 1) + gpu_mib(case, "compute")
        )
    # What a lookup finds in filler says nothing of the user's text. This one searches only the request's own tokens,
    # so a repeated request cannot flatter it.
    if case.profile and case.profile.prompt is not None:
        lookup = {"--spec-type": "ngram-simple"} if case.about.is_binary else {"draft_model": "prompt-lookup-decoding"}
        behaviour = "it pays only where answers repeat their prompt as yours do"
        yield Move("speculation", "lookup", None, Change(lookup), 0.15, behaviour=behaviour)
