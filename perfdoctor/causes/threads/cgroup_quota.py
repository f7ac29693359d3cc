from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.logs.rules import Signs
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.cores import plural, thread_changes
from perfdoctor.state.cost import cpu_time_share


def detect(case: Case) -> Suspicion | Lacks | None:
    facts = case.facts
    threads, prompt_threads = facts.n_threads or 0, facts.n_threads_batch or 0
    quota, source = _quota(case)
    if not quota:
        return _from_log(case, threads)
    sample = case.generating
    held = (sample.throttled_seconds or 0) / sample.seconds if sample and sample.seconds else 0.0
    throttled = held >= 0.05
    if not throttled and (max(threads, prompt_threads) <= quota or not cpu_time_share(case)):
        return None
    evidence = [source, *case.show("n_threads", "n_threads_batch")]
    if throttled and sample:
        evidence.append(f"held back for {sample.throttled_seconds:.1f} s during {sample.seconds:.1f} s of generation")
    fits = max(1, int(quota))
    if not throttled and threads <= quota:
        summary = f"prompts are read by {prompt_threads} threads under a quota of {plural(quota, 'CPU')}"
        return Suspicion("likely", summary, evidence, 0.2, [Change({"n_threads_batch": fits})], None, "n_threads_batch")
    counts = [count for count in (fits, fits - 1) if count < threads]
    changes = thread_changes(case, counts, prompts_too=prompt_threads > quota)
    return Suspicion(
        "likely",
        f"{plural(threads, 'thread') if threads else 'held back'} under a quota of {plural(quota, 'CPU')}",
        evidence,
        stake=min(0.9, max(held, 1 - 0.7 * quota / max(threads, quota))),
        changes=changes,
        advice=None if changes else "raise the CPU limit of the container or job",
        setting="n_threads" if changes else None,
    )


def _quota(case: Case) -> tuple[float | None, str]:
    for cpus, _ in Signs(case.facts.command or "", case.run.command).cpus_option + case.log.cpus_option:
        if cpus:
            return cpus, f"the container is started with --cpus {cpus:g}"
    if case.log.cpu_quota:
        return case.log.cpu_quota[0]
    quota = case.host.cpu_quota if case.host else None
    return quota, f"the control group allows {plural(quota or 0, 'CPU')}"


def _from_log(case: Case, threads: int) -> Suspicion | Lacks | None:
    crawling = (case.token_ms or 0) >= 1000 and (case.facts.model_mib or 0) < 16_000
    if case.host or not crawling or threads < 8 or not cpu_time_share(case):
        return None
    settle = "a log cannot show a CPU quota: run `perfdoctor check` where the engine runs"
    container = Signs(case.facts.command or "").container + case.log.container
    # Even a large model is seldom this slow on eight free cores.
    if not container and (case.token_ms or 0) < 2500:
        return Lacks(settle)
    return Suspicion(
        "possible",
        f"over a second a token on {threads} threads, as when a container or job may use fewer CPUs than it sees",
        [*container[:1], *case.show("n_threads", "gen_tps")],
        stake=0.7 if container else 0.4,
        settle=settle,
    )


CAUSE = Cause(
    id="cgroup-quota",
    title="A CPU quota throttles the threads",
    explanation="Docker, Kubernetes and SLURM limit CPU time without hiding any core. The engine starts a thread for "
    "each core that it sees, spends the quota early in each period, and is frozen for the rest of it.",
    signs="More threads than `cpu.max` or `--cpus` allows; throttled time rising during generation.",
    look_alikes="The thread count in the log looks right, so a log alone gives a hint at most. A quota that the "
    "threads stay under costs nothing.",
    remedy="Keep the threads, and the prompt threads, at or just under the quota, or raise the quota.",
    detect=detect,
)
