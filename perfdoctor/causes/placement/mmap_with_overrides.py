from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.peers import faster_twins
from perfdoctor.causes.evidence.ram import has_to_be_mapped
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.devices import gpu_backends, on_discrete_card
from perfdoctor.state.offload import has_gpu, has_override
from perfdoctor.state.weights import cpu_weights_mib

_BEHAVIOUR = "The weights are read into RAM at each start, and must fit there"


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    if facts.mmap is False or has_gpu(case) is False or (gpu_backends(case) and not on_discrete_card(case)):
        return None
    in_ram = cpu_weights_mib(case)
    if has_to_be_mapped(case, in_ram):
        return None
    changes = [Change({"mmap": False})]
    ahead = faster_twins(case, "mmap", rate="prompt_tps") if on_discrete_card(case) else []
    warning = case.log.mapped_overrides[:1]
    mapped = case.log.mapped_weights[:1] if has_override(case) and (in_ram or 0) >= 1024 else []
    if ahead:
        summary = "Prompts are slower with the model mapped than without"
        evidence = [*warning, ahead[0].line("mapping off")]
        return Suspicion("likely", summary, evidence, ahead[0].cost, changes, None, "mmap", _BEHAVIOUR)
    if not warning and not mapped:
        return None
    return Suspicion(
        "likely" if warning else "possible",
        "Weights kept on the CPU are mapped from the file, which slows their copy to the GPU for prompts",
        warning or case.show("override_tensor", "n_cpu_moe")[:1] + mapped,
        0.2 if warning else 0.12,
        changes,
        None,
        "mmap",
        _BEHAVIOUR,
        "the prompt rate with mapping off",
    )


CAUSE = Cause(
    id="mmap-with-overrides",
    title="Overridden weights are memory-mapped",
    explanation="For a prompt, weights in RAM are copied to the GPU batch by batch. Loaded weights sit in pinned "
    "memory, which the card reads directly; mapped ones take a slower path.",
    signs="The loader's warning about overrides with mmap, or an override with large `CPU_Mapped` buffers.",
    look_alikes="Weights that do not fit in RAM have to be mapped. A GPU that shares the CPU's memory copies nothing.",
    remedy="`--no-mmap`, or `--load-mode none` in the newest builds.",
    detect=detect,
    slows="prompt",
)
