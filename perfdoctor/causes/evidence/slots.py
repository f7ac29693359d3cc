"""A change of slots, and what it does to each client's context."""

from perfdoctor.causes.cause import Case
from perfdoctor.causes.evidence.vram import kv_mib, spare_mib
from perfdoctor.record.change import Change


def shares_of_context(case: Case) -> int:
    """llama-server divides its context among the slots, unless their cache is unified and the build has --fit."""
    flags = case.facts.flags
    return 1 if case.log.unified_cache and (not flags or "--fit" in flags) else case.facts.n_parallel or 1


def context_a_client(case: Case) -> int | None:
    """The longest prompt and answer of one request. A context without an origin is from /props, and is one slot's."""
    facts = case.facts
    from_props = "n_ctx" not in facts.origin and not facts.host_app
    return facts.n_ctx and facts.n_ctx // (1 if from_props else shares_of_context(case))


def with_slots(case: Case, slots: int, wanted: int) -> tuple[Change, str]:
    """The context grows with the slots where there is room for it. The sentence says which it is."""
    facts, each = case.facts, context_a_client(case)
    if facts.host_app:
        return Change({"n_parallel": wanted}), "Each slot keeps its context, in a KV cache of its own"
    if not each or not facts.n_ctx:
        shrinks = f"Each client's context shrinks unless -c grows {wanted / slots:g} times too"
        return Change({"n_parallel": wanted}), shrinks if wanted > slots else "No client's context shrinks"
    cache, spare = kv_mib(case), spare_mib(case)
    if cache and spare is not None and wanted > slots and cache * (each * wanted / facts.n_ctx - 1) > spare:
        shrinks = f"Each client's context shrinks from {each} to {facts.n_ctx // wanted} tokens, as no more fits"
        return Change({"n_parallel": wanted}), shrinks
    return Change({"n_parallel": wanted, "n_ctx": each * wanted}), f"Each client keeps its context of {each} tokens"
