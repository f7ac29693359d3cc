"""Whether the model fits in RAM, and whether it is being read from disk while it generates."""

from perfdoctor.causes.cause import Case
from perfdoctor.causes.evidence.offload import cpu_mib, gpu_mib
from perfdoctor.causes.evidence.weights import MIB, cpu_share, cpu_weights_mib

_FAULT_MS = 0.2  # one read with its read-ahead, on an SSD
_MARGIN_MIB = 512.0  # for the program itself, and for what no buffer shows
_BYTES_A_LOGIT = 4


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


def all_logits_mib(case: Case) -> float | None:
    """Return the RAM that `logits_all` takes in the binding: a row for each token of the context and of a batch."""
    facts = case.facts
    vocabulary = facts.n_vocab or (case.model.n_vocab if case.model else None)
    if not vocabulary or not facts.n_ctx:
        return None
    return (facts.n_ctx + (facts.n_batch or 0)) * vocabulary * _BYTES_A_LOGIT / MIB


def spare_ram_mib(case: Case) -> float | None:
    """Return how much of the RAM that was free before the load is left once the run's context is full."""
    host, needed = case.host, needed_mib(case)
    free = min(filter(None, (host.available_mib, host.memory_limit_mib)), default=None) if host else None
    if free is None or needed is None:
        return None
    logits = all_logits_mib(case) if case.facts.logits_all else None
    return free - needed - cpu_mib(case, "compute") - cpu_mib(case, "output") - (logits or 0.0) - _MARGIN_MIB


def fits_in_ram(case: Case, more_mib: float) -> bool:
    """Return whether the run can take this much more RAM. Memory that is unknown is no obstacle."""
    spare = spare_ram_mib(case)
    return more_mib <= 0 or spare is None or more_mib <= spare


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
