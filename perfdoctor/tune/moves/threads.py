"""How many threads, and on which cores."""

from collections.abc import Iterator

from perfdoctor.record.change import Change
from perfdoctor.state.cores import usable_cores, visible_cpus, wrapper_of
from perfdoctor.state.cost import cpu_time_share
from perfdoctor.tune.moves.move import Move, Standing


def moves(standing: Standing) -> Iterator[Move]:
    case, facts = standing.case, standing.case.facts
    cores = usable_cores(case) or 1
    cpus, now, weight = visible_cpus(case) or cores, facts.n_threads or cores, cpu_time_share(case)
    for_prompts = facts.n_threads_batch or now
    apart = standing.may(Change({"n_threads_batch": for_prompts + 1}))
    # Threads that wait for a core slow even a model that is wholly on the GPU.
    weight = max(weight, 0.3) if now > cpus else weight
    if standing.untried("threads", now, [cores]) and "threads" not in standing.seen:
        both = apart and not cores <= for_prompts <= cpus
        change = Change(dict.fromkeys(["n_threads", *["n_threads_batch"] * both], cores))
        worth = weight * (1 - min(now, cores) / max(now, cores))
        yield Move("threads", cores, now, change, max(worth, 0.1 * weight), "generation" if apart > both else "both")
    # Generation waits for memory, which fewer threads than cores can keep busy.
    worths = {now - 1: 0.02, now // 2: 0.06, round(0.75 * now - 0.01): 0.08, round(1.3 * now + 0.25): 0.05}
    for count in standing.untried("threads", now, [count for count in worths if count <= cpus]):
        change = Change({"n_threads": count})
        yield Move("threads", count, now, change, weight * worths[count], "generation" if apart else "both")
    # A GPU reads long prompts even for the weights that stay in RAM.
    for_them = weight * (0.2 if facts.on_gpu and facts.op_offload is not False else 1.0)
    worths = {cpus: 0.1, now: 0.05, cores: 0.5 if not cores <= for_prompts <= cpus else 0.1}
    for count in standing.untried("threads-batch", for_prompts, [count for count in worths if count <= cpus]):
        change = Change({"n_threads_batch": count})
        yield Move("threads-batch", count, for_prompts, change, for_them * worths[count], "prompt")
    yield from _on_fast_cores(standing, now, weight)


def _on_fast_cores(standing: Standing, threads: int, weight: float) -> Iterator[Move]:
    host = standing.case.host
    if not host or host.system != "linux" or not host.efficiency_cpus or wrapper_of(standing.case):
        return
    fast = [cpu for cpu in range(host.logical_cpus or 0) if cpu not in host.efficiency_cpus]
    if threads <= len(fast) and host.allowed_cpus in (None, host.logical_cpus):
        listed = f"{fast[0]}-{fast[-1]}" if fast[-1] - fast[0] == len(fast) - 1 else ",".join(map(str, fast))
        yield Move("affinity", listed, None, Change(wrapper=["taskset", "-c", listed]), 0.1 * weight)
