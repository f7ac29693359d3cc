"""What a pasted `nvidia-smi` and `ollama ps` tell together."""

from perfdoctor.state.case import Case


def used_and_total(case: Case) -> tuple[float, float] | None:
    """Over the cards of the last table, in MiB."""
    rows = [sizes for sizes, _ in case.log.smi_memory[-max(1, len(case.log.smi_cards)) :]]
    return (sum(used for used, _ in rows), sum(total for _, total in rows)) if rows else None


def listed_on_gpu_mib(case: Case) -> float | None:
    """What Ollama says that its models hold of the GPUs."""
    by_model = {name: mib for (name, mib), _ in case.log.listed_gpu_mib}
    return sum(by_model.values()) if by_model else None


def held_by_others(case: Case) -> float | None:
    memory, ours = used_and_total(case), listed_on_gpu_mib(case)
    return None if memory is None or ours is None else max(0.0, memory[0] - ours)
