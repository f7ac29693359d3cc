from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.vram import fewer_layers, used_mib
from perfdoctor.record.units import size
from perfdoctor.state.case import Case
from perfdoctor.state.devices import gpu_backends
from perfdoctor.state.offload import all_layers_offloaded


def detect(case: Case) -> Suspicion | None:
    warning = case.log.over_working_set[:1]
    excess, shown = _excess(case)
    if not warning and not excess:
        return None
    return Suspicion(
        "likely",
        f"Metal holds {size(excess) + ' ' if excess else ''}more than macOS lets it keep resident",
        list(dict.fromkeys(warning + shown)),
        0.7,
        fewer_layers(case, excess),
        "Use a smaller model or context, or raise the limit with sudo sysctl iogpu.wired_limit_mb=N",
        "gpu_layers",
    )


def _excess(case: Case) -> tuple[float, list[str]]:
    for (held, limit), line in case.log.metal_held_and_limit:
        if held > limit:
            return held - limit, [line]
    for limit, line in case.log.working_set[:1]:
        # Under a partial offload, the mapped buffer overstates what Metal holds.
        if "Metal" in gpu_backends(case) and all_layers_offloaded(case) and used_mib(case) > limit:
            return used_mib(case) - limit, [line, f"Metal's buffers add up to {used_mib(case):.0f} MiB"]
    return 0.0, []


CAUSE = Cause(
    id="metal-working-set",
    title="The model exceeds Metal's working set",
    explanation="macOS lets the GPU keep about two thirds to three quarters of the RAM resident. Past that, buffers "
    "are paged in and out for each token, or the run fails.",
    signs="The warning that the allocated size is greater than the recommended working set, or buffers above that "
    "limit.",
    look_alikes="`recommendedMaxWorkingSetSize` is always printed: it is the limit, not a warning.",
    remedy="Use fewer layers, a smaller model or a smaller context.",
    detect=detect,
    follows_from=("context-too-large",),
)
