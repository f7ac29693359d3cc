from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.peers import faster_twins, leads, same_model
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.devices import on_discrete_card
from perfdoctor.state.lines import weight_lines
from perfdoctor.state.offload import cpu_mib, has_gpu, has_override, repacks
from perfdoctor.state.weights import cpu_share

_LONG_PROMPT = 256
_LARGE_BATCH = 2048


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    if facts.op_offload is False or repacks(case):
        return None
    if found := _behind_repacked(case):
        return found
    if not on_discrete_card(case):
        return None
    changes = [Change({"op_offload": False})]
    if ahead := faster_twins(case, "op_offload", rate="prompt_tps"):
        summary = "Copying weights to the GPU for each batch is slower than computing on the CPU"
        evidence = [ahead[0].line("--no-op-offload")]
        return Suspicion("likely", summary, evidence, ahead[0].cost, changes, setting="op_offload")
    if case.log.pinning_failed and has_override(case) and facts.prompt_tps:
        summary = "Memory could not be pinned, so weights in RAM take a slow way to the GPU for each batch"
        evidence = case.log.pinning_failed[:1] + case.quote("prompt_tps")[:1]
        advice = "Raise the limit on pinned memory, and check that the PCIe link has its full width"
        return Suspicion("likely", summary, evidence, 0.4, changes, advice)
    if (cpu_share(case) or 0) < 0.25 or not cpu_mib(case):
        return None
    if (facts.n_ubatch or 512) < _LARGE_BATCH:
        changes.append(Change({"n_ubatch": _LARGE_BATCH, "n_batch": max(_LARGE_BATCH, facts.n_batch or 0)}))
    long_prompt = any((timing.prompt_tokens or 0) >= _LONG_PROMPT for timing in facts.timings)
    # Even the CPU alone takes a long prompt at several times its rate of generation.
    crawling = long_prompt and facts.prompt_tps and facts.gen_tps and facts.prompt_tps < 3 * facts.gen_tps
    if not crawling and not case.measured:
        return None
    return Suspicion(
        "possible",
        "Weights in RAM cross the PCIe link for each prompt batch, which may cost more than it gains",
        weight_lines(case)[:2] + (case.quote("prompt_tps", "gen_tps")[:2] if crawling else []),
        0.2 if crawling else 0.08,
        changes,
        setting="op_offload",
        settle="the prompt rate with --no-op-offload, and with -ub 2048",
    )


def _behind_repacked(case: Case) -> Suspicion | None:
    """Repacked weights are never copied, so a faster run that has them shows what the copy costs."""
    facts = case.facts
    peers = [peer for peer in case.peers if same_model(facts, peer.facts) and repacks(Case(peer))]
    ahead = leads(case, peers, "prompt_tps", 1.5) if has_override(case) and not case.measured else []
    if not ahead or has_gpu(case) is False or (facts.n_ubatch or 512) >= 2 * _LARGE_BATCH:
        return None
    return Suspicion(
        "likely",
        f"Weights in RAM are copied to the GPU for each batch of {facts.n_ubatch or 512}, which is slower than the CPU",
        [ahead[0].line("repacked weights")],
        ahead[0].cost,
        [Change({"n_ubatch": 2 * _LARGE_BATCH, "n_batch": max(2 * _LARGE_BATCH, facts.n_batch or 0)})],
        "Or repack them, as the faster run does (-rtr)",
        behaviour="The compute buffers grow with the batch",
    )


CAUSE = Cause(
    id="op-offload-pcie",
    title="Weights are copied to the GPU for each batch",
    explanation="For batches of 32 tokens or more, llama.cpp sends weights that live in RAM to the GPU. With a large "
    "model, a slow link or a small batch, the copy takes longer than the CPU's own work would.",
    signs="Large CPU buffers beside a discrete card, and long prompts that go little faster than generation.",
    look_alikes="With large batches and a full-width link the copy pays. An idle card slows its link to save power.",
    remedy="Measure `--no-op-offload` against a larger `-ub`.",
    detect=detect,
    follows_from=("narrow-pcie-link",),
    slows="prompt",
)
