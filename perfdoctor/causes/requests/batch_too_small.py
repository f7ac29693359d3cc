from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.peers import faster_twins
from perfdoctor.record.change import Change
from perfdoctor.record.facts import Facts
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cpu_time_share
from perfdoctor.state.offload import has_gpu, has_override

_USUAL = 512
_TINY = 32


def detect(case: Case) -> Suspicion | Lacks | None:
    facts = case.facts
    raised = case.log.batch_raised[:1]
    size = _piece(facts) or (_TINY if raised else None)
    if not size:
        return _by_first_batch(case)
    setting = "n_ubatch" if facts.n_ubatch == size and facts.n_batch != size else "n_batch"
    evidence = [*raised, *case.show(setting)]
    summary = f"prompts are read in batches of {size}"
    # A larger batch needs room, which is often made by keeping more experts in RAM.
    room = ("n_cpu_moe", "override_tensor") if has_override(case) else ()
    for lead in faster_twins(case, "n_batch", "n_ubatch", *room, rate="prompt_tps", margin=1.25):
        if (larger := _piece(lead.peer.facts) or 0) > size:
            evidence.append(lead.line(f"{larger} at a time"))
            return Suspicion("likely", summary, evidence, lead.cost, [_raised_to(case, larger)], setting=setting)
    # The engine cuts the batch down to the context.
    if facts.n_ctx and 0 < facts.n_ctx <= size and not raised:
        return None
    gpu = has_gpu(case)
    # Experts in RAM are copied to the GPU once for each batch, whatever its size.
    copied = bool(gpu and (facts.n_expert or facts.n_cpu_moe) and cpu_time_share(case))
    clear = bool(raised) or size <= _TINY or (copied and size < _USUAL) or (bool(gpu) and size <= 2 * _TINY)
    prompt = case.run.prompt_tokens or 0
    if case.measured and prompt <= size:
        if size < _USUAL and (clear or size < _USUAL // 2):
            return Lacks(f"the prompt fits in one batch of {size}: measure with --profile long-prompt")
        return None
    if not clear and not (case.measured and size < (2048 if copied else _USUAL)):
        return None
    targets = [target for target in ((2048, 1024, _USUAL) if copied else (_USUAL,)) if target > size]
    return Suspicion(
        "likely" if clear else "possible",
        summary,
        evidence,
        stake=(0.4 if gpu or size <= 8 else 0.15) * (1 - size / targets[0]),
        changes=[_raised_to(case, target) for target in targets],
        setting=setting,
        behaviour="the compute buffers grow with the batch",
    )


def _by_first_batch(case: Case) -> Suspicion | None:
    """The binding's load time ends with its first batch, so against the whole prompt's it gives the batch's size."""
    facts = case.facts
    first_request_shown = facts.timings and case.times(case.log.prefix_hit) < facts.requests
    if not case.about.is_binding or case.host or not (facts.load_ms and first_request_shown):
        return None
    tokens, ms = facts.timings[0].prompt_tokens or 0, facts.timings[0].prompt_ms
    if not ms or tokens < 8 * _TINY or facts.load_ms * tokens / ms > _TINY / 2:
        return None
    return Suspicion(
        "possible",
        f"the first batch took as long as {facts.load_ms * tokens / ms:.0f} of the prompt's {tokens} tokens",
        case.quote("load_ms", "prompt_tps"),
        stake=0.3,
        changes=[Change({"n_batch": _USUAL})],
        setting="n_batch",
        settle="the call's n_batch; LangChain's default is 8",
    )


def _piece(facts: Facts) -> int | None:
    return min((size for size in (facts.n_batch, facts.n_ubatch) if size and size > 0), default=None)


def _raised_to(case: Case, size: int) -> Change:
    facts = case.facts
    batch = facts.n_batch or (2048 if facts.n_ubatch else 0)
    # A log shows the micro-batch already cut down to the batch, so only a flag says that it was set too.
    follows = (facts.n_ubatch or batch) >= batch and facts.origin.get("n_ubatch") != "flag"
    micro_batch = _USUAL if follows else facts.n_ubatch or _USUAL
    return Change({name: size for name, now in (("n_batch", batch), ("n_ubatch", micro_batch)) if now < size})


CAUSE = Cause(
    id="batch-too-small",
    title="The prompt batch is small",
    explanation="A prompt is fast because each weight is read once for many tokens. With a batch of 8, as some "
    "wrappers set, it is little faster than generation. Experts kept in RAM are copied to the GPU for every batch, "
    "so those runs gain up to 2048 and beyond.",
    signs="`n_batch` or `n_ubatch` far below 512; the engine raising the batch to its minimum; a llama-bench row that "
    "is faster with a larger one; in the binding, a `load time` worth only a few of the prompt's tokens.",
    look_alikes="The binding's 512 against the binaries' 2048 is no difference: both compute 512 at a time. A prompt "
    "rate over a few tokens means nothing.",
    remedy="Set the batch and the micro-batch to 512 or more.",
    detect=detect,
    slows="prompt",
)
