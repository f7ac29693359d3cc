from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.state.cards import own_readings
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cpu_time_share
from perfdoctor.state.offload import has_gpu

_SHORTEST_SECONDS = 0.5  # the kernel counts CPU time in ticks of 10 ms
_GPU_SETTLING_SECONDS = 3  # a driver's busy figure lags behind the engine's own work


def detect(case: Case) -> Suspicion | None:
    sample, host = case.generating, case.host
    if not sample or not host or sample.seconds < _SHORTEST_SECONDS:
        return None
    cpus = host.logical_cpus or len(sample.cpu_per_core or []) or 1
    needed = min(cpus, case.facts.n_threads or cpus) if cpu_time_share(case) else 1
    others = (sample.other_cpu or 0) / 100
    contested = others - (cpus - needed)
    if contested >= 0.25:
        return Suspicion(
            "likely" if contested >= 0.5 else "possible",
            f"other processes kept {others:.1f} of {cpus} CPUs busy",
            [f"during generation other processes used {others:.1f} CPUs, and the engine needs {needed} of {cpus}"],
            stake=min(0.7, 0.2 + contested / (needed + contested)),
            advice="stop the other work",
            settle="measure again on a quiet machine",
        )
    if (steal := sample.steal or 0) >= 5:
        return Suspicion(
            "likely" if steal >= 10 else "possible",
            f"the hypervisor gave {steal:.0f}% of the CPU time to other guests",
            [f"steal time during generation: {steal:.0f}%"],
            stake=min(0.7, steal / 100 * (2 if needed > 1 else 1)),
            advice="move to an instance with dedicated cores",
        )
    idle = case.run.usage.get("idle")
    if not idle or idle.seconds < _GPU_SETTLING_SECONDS or not has_gpu(case):
        return None
    busy = min((gpu.busy for _, _, gpu in own_readings(case, idle) if gpu.busy is not None), default=0.0)
    if busy < 50:
        return None
    return Suspicion(
        "possible",
        "the GPU is busy while the engine is idle",
        [f"{busy:.0f}% busy over {idle.seconds:.0f} s without a request"],
        stake=busy / 200,
        advice="stop the other program on the GPU",
        settle="nvidia-smi or amd-smi lists the processes on the GPU",
    )


CAUSE = Cause(
    id="busy-machine",
    title="Other work takes the machine",
    explanation="ggml's threads move in step, so a process that takes one of their cores slows them all. On a virtual "
    "machine the other work may be another guest's, which shows as steal time. A GPU is shared by taking turns.",
    signs="Other processes using more CPUs than the engine leaves free; steal time; a GPU that stays busy between "
    "requests. Only sampling shows these.",
    look_alikes="Other work that fits on the spare cores. The engine's own load, and perfdoctor's, are not counted.",
    remedy="Stop the other work, or use fewer threads.",
    detect=detect,
    of_the_machine=True,
)
