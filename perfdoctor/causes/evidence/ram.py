"""Whether the model fits in RAM, and whether it is being read from disk while it generates."""

from perfdoctor.causes.cause import Case
from perfdoctor.causes.evidence.offload import cpu_mib, gpu_mib
from perfdoctor.causes.evidence.weights import MIB, cpu_share, cpu_weights_mib

_FAULT_MS = 0.2  # one read with its read-ahead, on an SSD


def needed_mib(case: Case) -> float | None:
    """RAM that the weights and the KV cache take."""
    facts = case.facts
    whole = case.model.size_bytes / MIB if case.model and case.model.size_bytes else facts.model_mib
    if gpu_mib(case):
        weights = cpu_weights_mib(case)
    elif required := case.log.required_mib:
        weights = required[0][0]
    elif cpu_mib(case):
        # Repacked weights are listed beside the mapped file that they replace.
        weights = min(cpu_mib(case), whole or cpu_mib(case))
    else:
        share = cpu_share(case)
        weights = whole * share if whole and share is not None else None
    return None if weights is None else weights + cpu_mib(case, "kv")


def ram_mib(case: Case) -> float | None:
    host = case.host
    return min(filter(None, (host.ram_mib, host.memory_limit_mib)), default=None) if host else case.facts.ram_mib


def paging_share(case: Case) -> float | None:
    """An estimate of the share of each token that waits for the disk, if it is enough to matter."""
    sample = case.generating
    if not sample or not sample.seconds or (sample.major_faults or 0) < max(200, 2 * case.run.tokens_generated):
        return None
    share = (sample.major_faults or 0) * _FAULT_MS / 1000 / sample.seconds
    return min(0.9, share) if share >= 0.05 else None


def fault_lines(case: Case) -> list[str]:
    sample = case.generating
    if not sample or not paging_share(case):
        return []
    return [f"{sample.major_faults} major page faults during {sample.seconds:.1f} s of generation"]


def gib(mib: float) -> str:
    return f"{mib / 1024:.1f} GiB"
