from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.peers import faster_twins
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.cores import plural, thread_changes, usable_cores, visible_cpus
from perfdoctor.state.cost import cpu_time_share


def detect(case: Case) -> Suspicion | None:
    threads = case.facts.n_threads
    if not threads or threads < 1:
        return None
    for lead in faster_twins(case, "n_threads", "n_threads_batch"):
        if (more := lead.peer.facts.n_threads or 0) > threads:
            evidence = [*case.show("n_threads"), lead.line(plural(more, "thread"))]
            summary = f"{plural(threads, 'thread')}, where {more} are faster"
            return Suspicion("likely", summary, evidence, lead.cost, thread_changes(case, [more]), setting="n_threads")
    weight = cpu_time_share(case)
    if weight < 0.15:
        return None
    cores = usable_cores(case)
    return _against_cores(case, threads, cores, weight) if cores else _from_log(case, threads, weight)


def _against_cores(case: Case, threads: int, cores: int, weight: float) -> Suspicion | None:
    prompt_threads = case.facts.n_threads_batch or cores
    few_for_prompts = 0 < prompt_threads < cores
    machine = f"{plural(cores, 'core')} can run a thread each"
    if threads >= cores:
        if not few_for_prompts:
            return None
        return Suspicion(
            "likely" if prompt_threads * 2 <= cores else "possible",
            f"prompts are read by {plural(prompt_threads, 'thread')} on {cores} cores",
            [*case.show("n_threads_batch"), machine],
            stake=0.3 * weight * (1 - prompt_threads / cores),
            changes=[Change({"n_threads_batch": cores})],
            setting="n_threads_batch",
        )
    # Past about eight threads the memory, not the cores, usually sets the pace.
    clear = threads * (2 if threads < 8 else 4) <= cores
    if not clear and not case.measured:
        return None
    counts = [cores, (threads + cores) // 2] if cores - threads >= 4 else [cores]
    return Suspicion(
        "likely" if clear else "possible",
        f"{plural(threads, 'thread')} on {cores} cores",
        [*case.show("n_threads"), machine],
        stake=weight * (1 - threads / cores) * (0.8 if threads < 8 else 0.4),
        changes=thread_changes(case, counts, prompts_too=few_for_prompts),
        setting="n_threads",
    )


def _from_log(case: Case, threads: int, weight: float) -> Suspicion | None:
    cpus = visible_cpus(case)
    evidence = case.show("n_threads")
    if threads == 1 and cpus in (None, 1):
        return Suspicion(
            "possible",
            "a single thread does all the work" if cpus is None else "the engine sees a single CPU",
            evidence,
            stake=0.5 * weight,
            advice="set the threads to the number of physical cores; give a VM or container more than one",
            settle="`perfdoctor check` on that machine counts its cores",
        )
    features = case.facts.features
    # Only Intel's cores since 2021 have the one without the other, and no such CPU has fewer than four.
    if not cpus and threads <= 2 and features.get("AVX_VNNI") and not features.get("AVX512"):
        summary = f"{plural(threads, 'thread')} on a CPU that has four cores or more"
        changes = thread_changes(case, [4])
        return Suspicion(
            "likely", summary, evidence + case.show("features"), 0.4 * weight, changes, setting="n_threads"
        )
    # A hybrid CPU's default is its performance cores: as few as 6 of 20 CPUs, or 8 of 32.
    if not cpus or not (threads * 3 <= cpus if threads <= 4 else threads * 4 < cpus):
        return None
    clear = threads <= 4 and threads * 4 <= cpus
    return Suspicion(
        "likely" if clear else "possible",
        f"{plural(threads, 'thread')} on {cpus} logical CPUs",
        evidence,
        stake=weight * (1 - 2 * threads / cpus) * (0.6 if clear else 0.3),
        changes=thread_changes(case, [cpus // 2]),
        setting="n_threads",
        settle="a log shows logical CPUs only: `perfdoctor compare` tries other counts",
    )


CAUSE = Cause(
    id="threads-too-few",
    title="Fewer threads than cores",
    explanation="Work on the CPU is split among the threads, so cores without one add nothing. Prompts gain from every "
    "core; generation gains until the memory cannot keep up. llama-cpp-python generates on half the logical CPUs, "
    "which is half the cores on a CPU without SMT.",
    signs="`n_threads = 4 / 28` while layers run on the CPU; a few busy cores among idle ones; a faster run or "
    "llama-bench row with more threads.",
    look_alikes="Half the logical CPUs is right with SMT, and a hybrid CPU's default is lower still. With every layer "
    "on a GPU the count hardly matters.",
    remedy="Set the threads, and the prompt threads, to the number of physical cores.",
    detect=detect,
    is_predicted=True,
)
