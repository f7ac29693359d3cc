from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.placement import fa_kv_quant_cpu
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.lines import layer_lines, weight_lines
from perfdoctor.state.offload import (
    all_layers_offloaded,
    cpu_mib,
    gpu_mib,
    gpus_in_use,
    has_gpu,
    has_override,
    partly_offloaded,
)
from perfdoctor.state.traffic import activity_of
from perfdoctor.state.weights import cpu_weights_mib

_UPDATE = "Update llama.cpp, or try another backend"


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    if has_gpu(case) is False or facts.layers_offloaded == 0:
        return None
    if weights_refused(case):
        summary = (
            f"The GPU has no kernels for {facts.quantisation or 'this type of'} weights, so they stayed on the CPU"
        )
        advice = "Use an F16 or quantised file of this model, or a newer build"
        return Suspicion("likely", summary, layer_lines(case) + weight_lines(case), 0.9, advice=advice)
    # The same lines and splits come from work that was put on the CPU on purpose.
    placed = partly_offloaded(case) or facts.kv_offload is False or cpu_mib(case, "kv")
    if not placed and not fa_kv_quant_cpu.detect(case):
        if unfused := case.log.unfused[:2]:
            summary = "The GPU backend lacks a fused operation of this model, and a slower form is used"
            sure, fused = not any(attention for attention, _ in unfused), [line for _, line in unfused]
            return Suspicion("likely" if sure else "possible", summary, fused, 0.3 if sure else 0.1, advice=_UPDATE)
        splits = facts.graph_splits or 0
        if splits > 2 * len(gpus_in_use(case)) + 16 and cpu_weights_mib(case) == 0 and not has_override(case):
            summary = f"Every weight is on the GPU, yet a token takes {splits} graph splits: some operation is not"
            settle = "a run with GGML_SCHED_DEBUG=2 and -v, which names the operations on the CPU"
            return Suspicion("possible", summary, case.quote("graph_splits")[:1], 0.4, advice=_UPDATE, settle=settle)
    if refused := case.log.rows_refused[:1]:
        return _without_row_lists(case, refused)
    if routine := case.log.routine_refusal[:1]:
        return Suspicion("harmless", "A routine note on buffer types or unused kernels, which moves no work", routine)
    return None


def _without_row_lists(case: Case, evidence: list[str]) -> Suspicion:
    """Ordinary flash attention stays on. It only cannot pick one client's rows out of a cache that they share."""
    activity = activity_of(case)
    if not activity or activity.most_at_once < 2:
        return Suspicion("harmless", "The backend lacks a form of attention that only several clients need", evidence)
    summary = "On this backend each client's attention spans the whole cache that the slots share"
    behaviour = "Each slot gets its own part of the context"
    return Suspicion("possible", summary, evidence, 0.1, [Change({"--no-kv-unified": True})], behaviour=behaviour)


def weights_refused(case: Case) -> bool:
    """Under a full offload the GPU holds only the norms. Even with every expert in RAM it would hold attention."""
    on_gpu = gpu_mib(case)
    return all_layers_offloaded(case) and not has_override(case) and 0 < on_gpu < 0.004 * cpu_mib(case)


CAUSE = Cause(
    id="op-unsupported-on-gpu",
    title="The GPU backend lacks a kernel",
    explanation="A weight type or an operation that the backend does not implement runs on the CPU, without an error. "
    "New architectures and new types reach the backends at different times.",
    signs="A full count of layers with almost nothing in the GPU's model buffer; a fused operation `not supported, set "
    "to disabled`; many graph splits that no setting explains.",
    look_alikes="`cannot be used with preferred buffer type` and Metal's `skipping kernel` are routine. An override "
    "leaves weights on the CPU on purpose.",
    remedy="Use an F16 or commonly quantised file, a newer build, or another backend.",
    detect=detect,
)
