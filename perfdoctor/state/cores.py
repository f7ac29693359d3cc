"""The cores that a run may use, and the threads that suit them."""

import re
from contextlib import suppress

from perfdoctor.predict.hardware import fast_cores
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case

_CPU_LIST = r"(\d[\d,: -]*)"


def wrapper_of(case: Case) -> str:
    wrapper = case.facts.other.get("wrapper") or ""
    return re.sub("['\"]", "", wrapper if isinstance(wrapper, str) else " ".join(wrapper))


def bound_nodes(case: Case) -> set[int]:
    """The NUMA nodes whose CPUs numactl confines the run to."""
    bound = re.search(rf"numactl.*\s(?:--cpunodebind|--cpubind|-N)[= ]*{_CPU_LIST}", wrapper_of(case))
    return _numbers(bound[1]) if bound else set()


def pinned_cpus(case: Case) -> int | None:
    """How many CPUs the run's taskset or numactl leaves it."""
    wrapper = wrapper_of(case)
    option = r"(?:taskset\s+(?:-a?c|--cpu-list)|numactl.*\s(?:--physcpubind|-C))"
    if listed := re.search(rf"{option}[= ]*\+?{_CPU_LIST}", wrapper):
        return len(_numbers(listed[1])) or None
    if mask := re.search(r"taskset\s+(?:0x)?([0-9a-fA-F]+)\b", wrapper):
        return int(mask[1], 16).bit_count() or None
    bound = bound_nodes(case)
    return sum(len(node.cpus) for node in (case.host.numa_nodes if case.host else []) if node.index in bound) or None


def visible_cpus(case: Case) -> int | None:
    """Logical CPUs that the run's threads can be on."""
    host = case.host
    machine = (host.allowed_cpus or host.logical_cpus) if host else None
    cpuset = re.search(r"--cpuset-cpus[= ]['\"]?([\d,-]+)", f"{case.facts.command} {case.run.command}")
    limits = (machine or case.facts.cpus_total, pinned_cpus(case), len(_numbers(cpuset[1])) if cpuset else None)
    return min(filter(None, limits), default=None)


def usable_cores(case: Case) -> int | None:
    """The most threads that can each have a fast core to themselves. It takes a host to know."""
    return min(filter(None, (fast_cores(case.host), visible_cpus(case))), default=None) if case.host else None


def thread_changes(case: Case, counts: list[int], *, prompts_too: bool = False) -> list[Change]:
    """One change for each count. The binaries' prompt threads follow -t unless they were set themselves."""
    facts = case.facts
    follows = (
        not case.about.is_binding
        and facts.n_threads_batch == facts.n_threads
        and facts.origin.get("n_threads_batch") != "flag"
    )
    names = ("n_threads", "n_threads_batch") if prompts_too and not follows else ("n_threads",)
    wanted = [count for count in dict.fromkeys(counts) if count >= 1 and count != facts.n_threads]
    return [Change(dict.fromkeys(names, count)) for count in wanted]


def plural(count: float, noun: str) -> str:
    return f"{count:g} {noun}{'' if count == 1 else 's'}"


def _numbers(listed: str) -> set[int]:
    """0-7,16-23 and taskset's 0-14:2."""
    numbers: set[int] = set()
    for first, last, step in re.findall(r"(\d{1,4})(?:-(\d{1,4}))?(?::(\d{1,4}))?", listed):
        with suppress(ValueError):  # a stride of zero
            numbers.update(range(int(first), int(last or first) + 1, int(step or 1)))
    return numbers
