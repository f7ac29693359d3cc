from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.cores import pinned_cpus, plural, wrapper_of
from perfdoctor.state.cost import cpu_time_share


def detect(case: Case) -> Suspicion | None:
    threads, host = case.facts.n_threads or 0, case.host
    if lines := case.log.narrow_cpu_mask:
        advice = "widen --cpu-mask or --cpu-range, or use fewer threads"
        return Suspicion("likely", "the CPU mask has fewer CPUs than there are threads", lines[:1], 0.5, advice=advice)
    pinned, weight = pinned_cpus(case), cpu_time_share(case)
    offered = (host.allowed_cpus or host.logical_cpus) if host else None
    if not pinned or (offered and pinned >= offered):
        return None
    evidence = [wrapper_of(case), *case.show("n_threads")]
    unpinned = [Change(wrapper=[])]
    if pinned < threads:
        summary = f"{threads} threads are confined to {plural(pinned, 'CPU')}"
        return Suspicion("likely", summary, evidence, max(weight, 0.2) * (1 - 0.6 * pinned / threads), unpinned)
    cores = (host.performance_cores or host.physical_cores) if host else None
    if not case.measured or not cores or pinned >= cores:
        return None
    return Suspicion(
        "possible",
        f"the run is confined to {plural(pinned, 'CPU')} of {offered or cores}",
        evidence,
        stake=0.3 * max(weight, 0.2) * (1 - pinned / cores),
        changes=unpinned,
        behaviour="the run may use every core",
    )


CAUSE = Cause(
    id="cpu-affinity",
    title="The run is pinned to too few CPUs",
    explanation="`taskset` and `numactl` decide where threads may run, and the engine does not lower its thread count "
    "to match. Threads then queue for a few CPUs while the rest of the machine is idle.",
    signs="A CPU list or mask shorter than the thread count, or than the machine's cores.",
    look_alikes="Pinning to the performance cores, or to one NUMA node, with a thread for each, is often the fastest "
    "way to run.",
    remedy="Drop the prefix, or list at least as many CPUs as there are threads.",
    detect=detect,
)
