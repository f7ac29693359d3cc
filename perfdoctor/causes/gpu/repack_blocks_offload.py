from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.peers import leads, same_model
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.offload import has_gpu, has_override, is_on, repacks

_LARGE_BATCH = 2048


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    if not repacks(case) or not has_override(case) or has_gpu(case) is False or facts.op_offload is False:
        return None
    evidence = case.log.repacked[:1] or ["-rtr"]
    peers = [peer for peer in case.peers if same_model(facts, peer.facts) and not repacks(Case(peer))]
    ahead = [] if case.measured else leads(case, peers, "prompt_tps", 1.25)
    # Where another repacked run beats them all, repacking is not what holds this one back.
    repacked = [peer for peer in case.peers if same_model(facts, peer.facts) and repacks(Case(peer))]
    if ahead and any(lead.theirs > ahead[0].theirs for lead in leads(case, repacked, "prompt_tps", 1.25)):
        return None
    batch = (ahead[0].peer.facts.n_ubatch if ahead else facts.n_ubatch) or 512
    if not ahead and (batch < _LARGE_BATCH or peers):
        return None
    forked = is_on(case, "rtr") or case.log.fork
    larger = {"n_ubatch": batch, "n_batch": max(batch, facts.n_batch or 0)} if batch > (facts.n_ubatch or 512) else {}
    return Suspicion(
        "likely" if ahead else "possible",
        "Repacked experts cannot be sent to the GPU, so large batches of the prompt stay on the CPU",
        evidence + ([ahead[0].line("no repacking")] if ahead else case.show("n_ubatch")[:1]),
        ahead[0].cost if ahead else 0.3,
        [Change({**({"-rtr": None} if forked else {"--no-repack": True}), **larger})],
        behaviour="Generation and short prompts can be a little slower",
        settle=None if ahead else "the prompt rate without repacking, at the same -ub",
    )


CAUSE = Cause(
    id="repack-blocks-offload",
    title="Repacked weights keep prompts off the GPU",
    explanation="Repacking rearranges weights in RAM for the CPU's kernels, in a form that the GPU cannot read. With "
    "a large batch it is faster to copy experts to the GPU, and repacked ones never are.",
    signs="`-rtr`, `Repacked N tensors` or a `CPU_REPACK` buffer with experts in RAM, and a micro-batch of 2048 or "
    "more, or a faster run without it.",
    look_alikes="With batches of 512, or on the CPU alone, repacking is the faster way.",
    remedy="Drop `-rtr` (in llama.cpp, add `--no-repack`), and keep `-ub` at 2048 or more.",
    detect=detect,
    slows="prompt",
)
