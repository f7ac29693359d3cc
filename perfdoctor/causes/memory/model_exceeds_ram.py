from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.ram import fault_lines, needed_mib, ram_mib
from perfdoctor.record.units import size
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cpu_time_share

_SLOWEST_RAM_MIB_PER_MS = 2.0  # a phone reads its memory faster than this


def detect(case: Case) -> Suspicion | Lacks | None:
    if refused := case.log.too_little_ram:
        return Suspicion("likely", "the model needs more RAM than is free", refused[:1], 0.9)
    needed, ram = needed_mib(case), ram_mib(case)
    size_lines = [line for _, line in case.log.required_mib[:1]] + case.log.cpu_weights[:2] or case.quote("model_mib")
    if not ram:
        return _from_speed(case, needed, size_lines)
    if not needed or needed < 0.9 * ram:
        return None
    # A mixture reads few of its experts for a token, and the busy ones stay cached.
    experts = case.facts.n_expert or (case.model and case.model.n_expert)
    faults = fault_lines(case)
    over = needed > ram
    return Suspicion(
        "likely" if over or faults else "possible",
        f"{size(needed)} of weights and cache {'exceed' if over else 'nearly fill'} {size(ram)} of RAM",
        [*size_lines, *case.quote("ram_mib")[:1], *faults] or [f"the CPU's part of the model is {size(needed)}"],
        stake=0.6 if experts else 0.95,
        settle=None if over or faults else "steady disk reads during generation would show it",
    )


def _from_speed(case: Case, needed: float | None, size_lines: list[str]) -> Suspicion | Lacks | None:
    token_ms = case.token_ms or 0
    if token_ms < 2000 or not cpu_time_share(case):
        return None
    settle = "the log does not say how much RAM the machine has: run `perfdoctor check MODEL` there"
    if not needed or needed / token_ms >= _SLOWEST_RAM_MIB_PER_MS:
        return Lacks(settle)
    summary = f"{token_ms / 1000:.0f} s a token for {size(needed)} is the pace of a disk, not of RAM"
    return Suspicion("possible", summary, [*size_lines, *case.show("gen_tps")[:1]], 0.9, settle=settle)


CAUSE = Cause(
    id="model-exceeds-ram",
    title="The model does not fit in RAM",
    explanation="Each token reads all the weights of a dense model. If they do not fit, the system drops the pages "
    "that are needed next, and every token is read from disk while the CPU waits.",
    signs="CPU buffers and KV cache that add up to more than the RAM or the container's limit; seconds a token; major "
    "page faults.",
    look_alikes="A mapped model counts as cache, so used memory looks low. `CPU_Mapped` does not mean swapping.",
    remedy="Use a smaller quantisation or context, or put more layers on a GPU. If it only just fits, `--mlock` keeps "
    "it resident.",
    detect=detect,
    follows_from=("context-too-large",),
)
