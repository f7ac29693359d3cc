"""How the engine goes about its work: batches, attention and loading."""

from collections.abc import Iterator

from perfdoctor.causes.evidence.batches import cost_of_micro_batch
from perfdoctor.causes.evidence.vram import more_gpu_mib
from perfdoctor.record.change import Change
from perfdoctor.state.cost import cpu_time_share
from perfdoctor.tune.moves.move import Move, Standing
from perfdoctor.tune.moves.placement import refitted, wants_memory

_USUAL_BATCH, _LARGE_BATCH, _LARGEST_BATCH = 512, 2048, 4096
_PLAIN_CACHES = (None, "f16", "bf16", "f32")


def moves(standing: Standing) -> Iterator[Move]:
    for propose in (_batches, _flash_attention, _load_mode):
        yield from filter(None, propose(standing))


def power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def _batches(standing: Standing) -> Iterator[Move | None]:
    """A micro-batch longer than the prompt takes more memory, and is no faster."""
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
        if cost := cost_of_micro_batch(case, size):
            move.behaviour, move.gives_up = cost, "context"
        yield refitted(standing, move, more_gpu_mib(case, sizes))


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
