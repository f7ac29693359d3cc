from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.peers import faster_twins
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.devices import devices_in_use, gpu_backends, only_software
from perfdoctor.state.weights import cpu_share

_WORTH_A_HINT = 0.25  # llama-bench is often run both ways, and off is a little slower on most cards


def detect(case: Case) -> Suspicion | Lacks | None:
    facts, backends = case.facts, gpu_backends(case) - {"RPC"}
    if not backends or cpu_share(case) == 1 or only_software(case) or facts.flash_attn is None:
        return None
    on, named = facts.flash_attn, " and ".join(sorted(backends))
    # A quantised V cache cannot do without it.
    if on and (facts.cache_type_v or "f16") not in ("f16", "bf16", "f32"):
        return None
    evidence, changes = case.show("flash_attn")[:1], [Change({"flash_attn": not on})]
    behaviour = "Long contexts need a larger compute buffer" if on else None
    ahead = faster_twins(case, "flash_attn") or faster_twins(case, "flash_attn", rate="prompt_tps")
    if on and ahead:
        summary = f"Flash attention is slower than plain attention on {named} here"
        evidence.append(ahead[0].line("it off"))
        return Suspicion("likely", summary, evidence, ahead[0].cost, changes, None, "flash_attn", behaviour)
    if ahead and ahead[0].cost.share >= _WORTH_A_HINT:
        summary = f"Flash attention is off, and is faster on {named} here"
        return Suspicion("possible", summary, [*evidence, ahead[0].line("it on")], ahead[0].cost, changes)
    if on and not _often_slower(case, backends):
        return None
    if case.measured:
        summary = f"Flash attention is {'on' if on else 'off'}, and on {named} the other way may be faster"
        return Suspicion("possible", summary, evidence, 0.08, changes, None, "flash_attn", behaviour)
    if on and "ROCm" in backends:
        return Lacks("flash attention is slower on some AMD cards; give a run with it off as well")
    return None


def _often_slower(case: Case, backends: set[str]) -> bool:
    before_volta = any((d.compute_capability or "").startswith(("3.", "5.", "6.")) for d in devices_in_use(case))
    return before_volta or not backends <= {"CUDA", "Metal"}


CAUSE = Cause(
    id="fa-slower-on-backend",
    title="Flash attention is set the slower way for this GPU",
    explanation="Flash attention usually helps, but its kernels are tuned card by card, and on some AMD, Intel and "
    "older NVIDIA cards plain attention is faster. The binding leaves it off, even where it would help.",
    signs="Only a comparison with it on and off, which `compare` makes on a GPU.",
    look_alikes="Flash attention on an AMD card is no fault in itself. A slow quantised cache is fa-kv-quant-cpu.",
    remedy="Measure with `-fa on` and `-fa off`, at the context depth that you use.",
    detect=detect,
)
