from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.state.case import Case
from perfdoctor.state.cores import thread_changes
from perfdoctor.state.cost import cpu_time_share

_MOST_INTEL_PERFORMANCE_CORES = 8
_PHONE_PERFORMANCE_CORES = 4  # of eight or nine, on most


def detect(case: Case) -> Suspicion | None:
    threads, weight = case.facts.n_threads, cpu_time_share(case)
    if not threads or weight < 0.15:
        return None
    fast, source = _performance_cores(case)
    if not fast:
        return None
    if threads <= fast:
        return _moved_to_slow_cores(case, weight)
    # With SMT, up to two threads a performance core may never touch a slow one.
    is_phone = bool(case.log.android) and threads == case.facts.cpus_total
    certain = is_phone or (case.host is not None and (case.host.system == "macos" or threads > 2 * fast))
    return Suspicion(
        "likely" if certain else "possible",
        f"{threads} threads, and only {fast} performance cores",
        [*case.show("n_threads"), source],
        stake=(0.6 if is_phone else 0.2) * weight,
        changes=thread_changes(case, [fast]),
        setting="n_threads",
        settle=None if certain else f"run again with {fast} threads",
    )


def _performance_cores(case: Case) -> tuple[int | None, str]:
    if case.host:
        return case.host.performance_cores, f"{case.host.cpu_name or 'The CPU'} has two kinds of core"
    for (cores, slow), line in case.log.cores_and_slow_cores:
        return max(0, cores - slow), line
    if case.log.android and (case.facts.cpus_total or 0) >= 2 * _PHONE_PERFORMANCE_CORES:
        return _PHONE_PERFORMANCE_CORES, case.log.android[0]
    named = case.log.hybrid_intel
    return (_MOST_INTEL_PERFORMANCE_CORES, named[0]) if named else (None, "")


def _moved_to_slow_cores(case: Case, weight: float) -> Suspicion | None:
    loads = case.generating.cpu_per_core if case.generating else None
    if not case.host or not loads or sum(loads) < 100:
        return None
    share = sum(load for cpu, load in enumerate(loads) if cpu in case.host.efficiency_cpus) / sum(loads)
    if share < 0.7:
        return None
    return Suspicion(
        "likely",
        "the system runs the engine on the efficiency cores",
        [f"{share:.0%} of the load during generation was on efficiency cores"],
        stake=0.4 * weight,
        advice="keep the engine in the foreground, raise its priority, or pin it to the performance cores",
    )


CAUSE = Cause(
    id="efficiency-cores",
    title="Threads run on efficiency cores",
    explanation="Each operation ends when its slowest thread does, so one thread on an efficiency core sets the pace "
    "for all. Windows also moves a background process to those cores.",
    signs="More threads than performance cores on a hybrid CPU or a phone; load that lies mostly on the slow cores.",
    look_alikes="The count can look modest beside the logical CPUs. It hardly matters with every layer on a GPU.",
    remedy="Use as many threads as there are performance cores.",
    detect=detect,
)
