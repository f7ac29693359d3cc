"""Whether a line serves all that the user's line serves, judged by what the two showed when they were loaded."""

from collections.abc import Collection

from perfdoctor.causes.evidence.batches import cost_of_micro_batch, micro_batch
from perfdoctor.causes.evidence.ram import spare_ram_mib
from perfdoctor.causes.evidence.slots import capacity_of
from perfdoctor.record.change import Change
from perfdoctor.record.recording import Recording
from perfdoctor.state.case import Case
from perfdoctor.state.offload import cpu_mib, gpu_buffers
from perfdoctor.tune.knobs import TUNED
from perfdoctor.tune.line import TAKE_NO_MEMORY


def what_is_lost(start: Case, trial: Case, allow: Collection[str]) -> str | None:
    """Return what the trial gives up without the user's leave, or None if nothing.

    No move asks for such a loss, but an engine that fits itself to the memory makes choices of its own.
    """
    losses = {"context": _less_context(start, trial), "cache-type": _other_cache_type(start, trial)}
    return next((loss for setting, loss in losses.items() if loss and setting not in allow), None)


def cuts_the_workload(recording: Recording, start: str, trial: str) -> bool:
    """Return whether the trial refused or shortened requests of a workload that the user's line served whole."""

    def has_cut(run: str) -> bool:
        return any(answer.cut for piece in recording.slices_of(run) for answer in piece.answers)

    return has_cut(trial) and not has_cut(start)


def is_safe_unfilled(line: Case, change: Change) -> bool:
    """Return whether a line that has loaded cannot fail on a full context where the user's line would not.

    On a CPU, llama.cpp reserves at the load all that the longest prompt needs, and logs it. A GPU's driver takes more
    as prompts grow, and drafting has limits of its own, so for those only a full context can tell.
    """
    if change.touched <= TAKE_NO_MEMORY:
        return True
    if change.touched & set(TUNED["speculation"]) or gpu_buffers(line) or line.facts.on_gpu:
        return False
    spare = spare_ram_mib(line)
    return bool(cpu_mib(line, "compute")) and spare is not None and spare >= 0


def _less_context(start: Case, trial: Case) -> str | None:
    had, has = capacity_of(start), capacity_of(trial)
    if had and has and has.alone < had.alone:
        return f"it shortens the context from {had.alone:,} to {has.alone:,} tokens"
    if had and has and has.together < had.together:
        return f"with every slot busy, each holds {has.together:,} tokens, and no longer {had.together:,}"
    size = micro_batch(trial)
    return cost_of_micro_batch(start, size) if size else None


def _other_cache_type(start: Case, trial: Case) -> str | None:
    """Ollama, for one, heeds its cache type only once flash attention is on."""
    for name in ("cache_type_k", "cache_type_v"):
        had, has = getattr(start.facts, name), getattr(trial.facts, name)
        if had and has and had != has:
            return f"it changes the cache from {had} to {has}, and with that the answers"
    return None
