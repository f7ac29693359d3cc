"""What a server's slots can hold, and how to add slots without holding less."""

from dataclasses import dataclass
from typing import Any

from perfdoctor.causes.evidence.ram import has_room_for
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case

UNIFIED = "--kv-unified"


@dataclass(frozen=True)
class Capacity:
    """The longest prompt and answer of one request, in tokens."""

    slots: int
    alone: int  # while the other slots are idle
    together: int  # while every slot holds as much

    @property
    def is_shared(self) -> bool:
        """Whether requests that each fit can outgrow the cache together, which fails them all."""
        return self.together < self.alone


def shares_of_context(case: Case) -> int:
    """llama-server divides its context among the slots, unless their cache is unified and the build has --fit."""
    flags = case.facts.flags
    return 1 if case.log.unified_cache and (not flags or "--fit" in flags) else case.facts.n_parallel or 1


def capacity_of(case: Case) -> Capacity | None:
    """Return None if the context is unknown. A context without an origin is from /props, and is one slot's."""
    facts = case.facts
    slots = facts.n_parallel or 1
    if not facts.n_ctx:
        return None
    if "n_ctx" not in facts.origin and not facts.host_app:
        return Capacity(slots, facts.n_ctx, facts.n_ctx)
    caps = [tokens for tokens, _ in case.log.slot_capped]
    alone = min([facts.n_ctx // shares_of_context(case), *caps])
    return Capacity(slots, alone, min(alone, facts.n_ctx // slots))


def context_a_client(case: Case) -> int | None:
    """Return the longest prompt and answer of one request."""
    capacity = capacity_of(case)
    return capacity.alone if capacity else None


def settings_for_slots(capacity: Capacity, slots: int) -> dict[str, Any]:
    """Return llama-server's settings for this many slots, at which each holds what one holds now."""
    settings: dict[str, Any] = {"n_parallel": slots, "n_ctx": max(capacity.alone, capacity.together * slots)}
    if capacity.is_shared:
        # The server shares its cache by default only as long as it chooses the number of slots itself.
        settings[UNIFIED] = True
    return settings


def with_slots(case: Case, slots: int, wanted: int) -> tuple[Change, str]:
    """Return a change to `wanted` slots, and a sentence on what it does to each client's context.

    The context grows with the slots where there is room for it.
    """
    facts, capacity = case.facts, capacity_of(case)
    only_slots = Change({"n_parallel": wanted})
    if facts.host_app:
        return only_slots, "Each slot keeps its context, in a KV cache of its own"
    if not capacity or not facts.n_ctx:
        shrinks = f"Each client's context shrinks unless -c grows {wanted / slots:g} times too"
        return only_slots, shrinks if wanted > slots else "No client's context shrinks"
    settings = settings_for_slots(capacity, wanted)
    if wanted > slots and not has_room_for(case, settings):
        shorter = facts.n_ctx // wanted
        return only_slots, f"Each client's context shrinks from {capacity.alone} to {shorter} tokens, as no more fits"
    if capacity.is_shared:
        return Change(settings), f"The shared context grows with the slots, to {settings['n_ctx']} tokens"
    return Change(settings), f"Each client keeps its context of {capacity.alone} tokens"
