import re
from math import inf

from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.peers import faster_placements, layers_asked
from perfdoctor.causes.evidence.vram import expert_layers_for_cpu, spare_mib
from perfdoctor.causes.placement.op_unsupported_on_gpu import weights_refused
from perfdoctor.record.change import Change
from perfdoctor.record.units import size
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cost_of_weights_in_ram
from perfdoctor.state.lines import layer_lines, weight_lines
from perfdoctor.state.offload import all_layers_offloaded, cpu_mib, gpu_mib, has_gpu, has_override
from perfdoctor.state.shape import is_mixture, layer_count
from perfdoctor.state.weights import cpu_weights_mib

_ONLY_TABLES = re.compile(r"([\w\\.]*token_embd[\w\\.*]*=\w+,?)+")
_LARGEST_CARD_MIB = 96 * 1024
_NO_OVERRIDE = {"override_tensor": None, "n_cpu_moe": None}


def detect(case: Case) -> Suspicion | Lacks | None:
    facts = case.facts
    if has_gpu(case) is False or facts.layers_offloaded == 0 or facts.gpu_layers == 0 or weights_refused(case):
        return None
    asked = has_override(case) and bool(facts.n_cpu_moe or not _ONLY_TABLES.fullmatch(facts.override_tensor or ""))
    request = case.show("override_tensor", "n_cpu_moe")[:1] or case.log.overridden[:1]
    if asked and (behind := _behind_a_better_placement(case)):
        return behind
    pinned = cpu_weights_mib(case)
    if asked and pinned is None:
        summary = "An override keeps weights on the CPU; the log does not show how many"
        settle = "the buffer sizes"
        changes = _changes(case, None)
        advice = None if changes else _advice(case, None)
        if not changes and is_mixture(case):
            summary = "Experts are kept on the CPU by request, the usual way to run a model that does not fit"
            return Suspicion("harmless", summary, request, settle=settle)
        return Suspicion("possible", summary, request, 0.2, changes, advice, settle=settle)
    if not asked and not all_layers_offloaded(case):
        return None
    # A named override is believed at any size; without one, leave room for the error in the table's size.
    if not pinned or (not asked and pinned < 0.05 * gpu_mib(case)) or not gpu_mib(case):
        return _embedding_table(case)
    changes = _changes(case, pinned) if asked else []
    what = "experts" if is_mixture(case) else "weights"
    why = " by request" if asked else ""
    of_all = pinned / (pinned + gpu_mib(case))
    cost = cost_of_weights_in_ram(case)
    summary = f"{size(pinned)} of {what} ({of_all:.0%} of the model) stay on the CPU{why}{_room(case, pinned)}"
    evidence = request + layer_lines(case) + weight_lines(case) + case.quote("graph_splits")[:1]
    if (
        (asked or case.log.experts_fitted or is_mixture(case))
        and _unavoidable(case, pinned)
        and not (case.measured and changes)
    ):
        summary += ". That is the price of a model that does not fit"
        summary += f": about {cost.share:.0%} of the speed" if cost else ""
        return Suspicion("harmless", summary, evidence, changes=changes)
    return Suspicion(
        "likely" if asked or facts.graph_splits else "possible",
        summary,
        evidence,
        # Where nothing more fits, no fix can win the whole of it back.
        (cost if changes else cost.share / 2) if cost else of_all,
        changes,
        None if changes else _advice(case, pinned),
        "n_cpu_moe" if facts.n_cpu_moe else "override_tensor",
        settle="the command line, for -ot or --n-cpu-moe",
    )


def _behind_a_better_placement(case: Case) -> Suspicion | None:
    facts = case.facts
    for lead in faster_placements(case):
        theirs, other = lead.peer.facts, Case(lead.peer)
        counts = [inf if count == -1 else count for count in (theirs.n_cpu_moe, facts.n_cpu_moe) if count is not None]
        more = gpu_mib(other) > 1.25 * gpu_mib(case) > 0 or (len(counts) == 2 and counts[0] < counts[1])
        settings = {
            name: getattr(theirs, name) for name in _NO_OVERRIDE if getattr(theirs, name) != getattr(facts, name)
        }
        if more and settings and layers_asked(facts) == layers_asked(theirs):
            summary = "More weights stay on the CPU than the GPU's memory demands"
            evidence = [*case.show(*settings)[:1], lead.line("more of them on the GPU")]
            return Suspicion("likely", summary, evidence, lead.cost, [Change(settings)])
    return None


def _unavoidable(case: Case, pinned: float) -> bool:
    """Whether the GPUs could take no more than a small part of what is in RAM."""
    spare = spare_mib(case)
    if spare is None:
        return pinned > _LARGEST_CARD_MIB or (is_mixture(case) and has_override(case))
    return spare < pinned / 4


def _changes(case: Case, pinned: float | None) -> list[Change]:
    facts, spare = case.facts, spare_mib(case)
    drop = {name: value for name, value in _NO_OVERRIDE.items() if getattr(facts, name)}
    if not drop:
        return []
    if pinned is None or spare is None:
        # Experts are kept in RAM because they do not fit, so only a trial may suggest otherwise.
        experts = facts.n_expert or facts.n_cpu_moe or "exps" in (facts.override_tensor or "")
        return [Change(drop)] if case.measured or not experts else []
    if spare >= pinned:
        return [Change(drop)]
    needed, total = expert_layers_for_cpu(case), layer_count(case)
    if not (facts.n_expert and needed and total and spare > pinned / total):
        return []
    now = facts.n_cpu_moe if facts.n_cpu_moe and facts.n_cpu_moe > 0 else total - 1
    return [Change({**drop, "n_cpu_moe": count}) for count in (needed, needed + 2) if count < now]


def _room(case: Case, pinned: float) -> str:
    spare = spare_mib(case)
    if spare is None:
        return ""
    return "; the GPU is full" if spare <= 0 else f"; the GPU has room for {'them' if spare >= pinned else size(spare)}"


def _advice(case: Case, pinned: float | None) -> str:
    if pinned and (spare_mib(case) or 0) >= pinned:
        return "Drop the override (-ot, --cpu-moe or --n-cpu-moe)"
    return "A fair trade for a model that does not fit; where GPU memory is free, keep fewer layers' tensors on the CPU"


def _embedding_table(case: Case) -> Suspicion | None:
    line = case.log.table_on_cpu[:1]
    if not line and not (cpu_mib(case) and gpu_mib(case)):
        return None
    summary = "token_embd.weight on the CPU is normal: a token reads one row of it"
    return Suspicion("harmless", summary, line or weight_lines(case, but="gpu")[:1])


CAUSE = Cause(
    id="cpu-pinned-tensors",
    title="Weights stay on the CPU under a full offload",
    explanation="`offloaded 62/62` counts layers, not bytes. An override can keep most of each layer in RAM, and every "
    "token then goes back and forth between the CPU and the GPU.",
    signs="CPU buffers far larger than the embedding table beside a full count; `-ot ...=CPU`, `--cpu-moe` or "
    "`--n-cpu-moe`; many graph splits.",
    look_alikes="The embedding table always stays on the CPU, at no cost. A mapped buffer can show the size of the "
    "whole file. Experts kept in RAM because they do not fit are a trade, and are shown as harmless, with their price.",
    remedy="Narrow or drop the override, as far as the GPU's memory allows.",
    detect=detect,
    follows_from=("fit-surprise", "partial-offload"),
    is_predicted=True,
)
