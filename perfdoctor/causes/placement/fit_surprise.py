from math import inf

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.vram import free_mib, spare_mib, used_mib
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cost_of_weights_in_ram
from perfdoctor.state.offload import all_layers_offloaded, has_gpu, partly_offloaded
from perfdoctor.state.shape import is_mixture, weights_mib
from perfdoctor.state.weights import cpu_share

_SMALL_MARGIN_MIB = 256


def detect(case: Case) -> Suspicion | None:
    if has_gpu(case) is False:
        return None
    log = case.log
    short, shrunk, moved = log.fit_short[:1], [line for _, line in log.context_cut[:1]], log.fit_moved[:1]
    for by_layers, line in log.fit_gave_up:
        # Fitting also gives up over its margin alone, and then the load goes ahead as the user placed it.
        if _fits_as_placed(case):
            return Suspicion("harmless", "The model fits as it was placed by hand, without fitting's margin", [line])
        return Suspicion(
            "likely",
            "The model does not fit the GPU's free memory, and a setting made by hand stopped the fitting",
            [*short, *shrunk, line],
            0.3,
            [Change({"gpu_layers": None})] if by_layers else [],
            "Or lower the context" if by_layers else "Lower the context, or leave the placement to --fit",
        )
    cut = next((f"cut the context from {asked} to {left}" for (asked, left), _ in log.context_cut), "")
    if moved or (short and partly_offloaded(case)):
        share = cpu_share(case)
        too_large = (weights_mib(case) or 0) > (free_mib(case) or inf)
        if too_large and not is_mixture(case) and case.facts.layers_total and not case.measured:
            return Suspicion("harmless", "Fitting left out only what the GPU has no room for", short + moved)
        if too_large and is_mixture(case) and not partly_offloaded(case):
            summary = "The model cannot fit the GPU, and fitting kept experts in RAM, which is the best placement"
            return Suspicion("harmless", summary, short + moved)
        tighter = (case.facts.fit_target or 1024) > _SMALL_MARGIN_MIB
        return Suspicion(
            "likely",
            f"Automatic fitting {cut + ' and ' if cut else ''}left weights on the CPU",
            short + shrunk + moved,
            (cost_of_weights_in_ram(case) if share else None) or 0.5,
            [Change({"fit_target": _SMALL_MARGIN_MIB})] if tighter else [],
            "A smaller context or quantisation makes more room",
            "fit_target",
            "Less GPU memory is left for other programs",
        )
    if cut:
        advice = "Set the context by hand if you need more; a lower margin (-fitt) makes room"
        if all_layers_offloaded(case) or case.facts.gen_tps:
            summary = f"Automatic fitting {cut}, and moved no layer off the GPU"
            return Suspicion("harmless", summary, short + shrunk, seconds=0.0)
        settle = "the rest of the load's log, which shows whether layers were moved too"
        return Suspicion("possible", f"Automatic fitting {cut}", short + shrunk, 0.1, advice=advice, settle=settle)
    if short and not all_layers_offloaded(case):
        summary = "The model misses the free-memory target, so fitting has to shrink or move something"
        advice = "Lower the margin (-fitt) or the context"
        return Suspicion("possible", summary, short, 0.3, advice=advice, settle="the rest of the load's log")
    return None


def _fits_as_placed(case: Case) -> bool:
    if case.log.allocation_failed:
        return False
    if (spare := spare_mib(case, margin=0)) is not None and used_mib(case):
        return spare >= 0
    return any(needed <= free for (needed, free), _ in case.log.needed_and_free)


CAUSE = Cause(
    id="fit-surprise",
    title="Automatic fitting changed the run",
    explanation="Since December 2025 the binaries fit the model to the free GPU memory, less a margin: first by "
    "cutting the context, then by moving weights to the CPU. The same command can so run differently from one day to "
    "the next.",
    signs="`cannot meet free memory target`, `context size reduced`, or `failed to fit params` when a layer count was "
    "given by hand.",
    look_alikes="`fitting params to device memory` and `projected to use` are always printed. A huge `unaccounted` "
    "figure is an underflow. A shorter context with every layer on the GPU costs no speed.",
    remedy="Lower the margin with `-fitt`, lower the context, or place the layers by hand.",
    detect=detect,
    follows_from=(
        "vram-taken",
        "context-too-large",
    ),
)
