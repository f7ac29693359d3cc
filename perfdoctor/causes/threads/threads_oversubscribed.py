from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.peers import faster_twins
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.cores import plural, thread_changes, usable_cores, visible_cpus
from perfdoctor.state.cost import cpu_time_share

_MORE_THAN_ANY_MACHINE = 768
_ADVICE = "set the threads to the number of physical cores"


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    threads, prompt_threads = facts.n_threads, facts.n_threads_batch or 0
    if not threads or threads < 1:
        return None
    # In mid 2023 every thread spun while the GPU worked, so offloading did not spare the cores.
    cpus, weight = visible_cpus(case), 1.0 if case.log.mid_2023_loader else cpu_time_share(case)
    cores = usable_cores(case) or (cpus and (cpus // 2 if cpus > 4 else cpus))
    if threads > (cpus or _MORE_THAN_ANY_MACHINE):
        return Suspicion(
            "likely",
            f"{threads} threads on {plural(cpus, 'CPU')}" if cpus else f"{threads} threads, more than any CPU can run",
            case.show("n_threads"),
            stake=max(weight, 0.2) * (0.95 - 0.6 * (cpus or 0) / threads),
            changes=thread_changes(case, _counts(cores), prompts_too=prompt_threads > cpus) if cpus and cores else [],
            advice=None if cpus else _ADVICE,
            setting="n_threads",
        )
    if cpus and cores and prompt_threads > cpus and weight:
        summary = f"prompts are read by {prompt_threads} threads on {plural(cpus, 'CPU')}"
        change = Change({"n_threads_batch": cores})
        return Suspicion("likely", summary, case.show("n_threads_batch"), 0.2, [change], setting="n_threads_batch")
    for lead in faster_twins(case, "n_threads", "n_threads_batch"):
        if 0 < (fewer := lead.peer.facts.n_threads or 0) < threads:
            evidence = [*case.show("n_threads"), lead.line(plural(fewer, "thread"))]
            summary = f"{threads} threads are slower than {fewer}"
            return Suspicion("likely", summary, evidence, lead.cost, thread_changes(case, [fewer]), setting="n_threads")
    if weight < 0.15 or not cpus or not cores or not _may_share_cores(case, threads, cpus):
        return None
    return Suspicion(
        "possible",
        f"{threads} threads on {cores} cores" if case.host else f"a thread on every one of {cpus} logical CPUs",
        case.show("n_threads"),
        stake=0.25 * weight,
        changes=thread_changes(case, _counts(cores)),
        setting="n_threads",
        settle="run again with fewer threads; a CPU without SMT or efficiency cores can use them all",
    )


def _counts(cores: int) -> list[int]:
    return [cores, cores * 3 // 4] if cores >= 8 else [cores]


def _may_share_cores(case: Case, threads: int, cpus: int) -> bool:
    if host := case.host:
        # Too many for a hybrid CPU is the business of efficiency-cores.
        return not host.performance_cores and threads > (host.physical_cores or cpus)
    arm_server = case.facts.features.get("NEON") and case.facts.platform != "macos" and cpus > 12
    # A list of CPUs with a thread for each was chosen on purpose, and may well name whole cores.
    return threads == case.facts.cpus_total and cpus >= 8 and not arm_server


CAUSE = Cause(
    id="threads-oversubscribed",
    title="More threads than cores",
    explanation="All threads meet after every operation. One that has to wait for a core holds up the rest, which spin "
    "meanwhile, so the machine looks fully busy and does little.",
    signs="A thread count above the number of CPUs; as a hint, one equal to it; a faster run or llama-bench row with "
    "fewer threads.",
    look_alikes="`4 / 4` is right on a small CPU without SMT, as is a thread for each core of an ARM server. The "
    "binding's default of every logical CPU for prompts is normal.",
    remedy="Set the threads to the number of physical cores, or fewer.",
    detect=detect,
    follows_from=("cpu-affinity", "cgroup-quota"),
)
