from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.features import lacks
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cpu_time_share

# OMP_NUM_THREADS is not here: ggml names its own count, which overrides it.
_SLOWING = {
    "OMP_WAIT_POLICY": ("passive",),
    "GOMP_SPINCOUNT": ("0",),
    "KMP_BLOCKTIME": ("0",),
    "OMP_DYNAMIC": ("true", "1"),
    "OMP_PROC_BIND": ("master", "primary"),
}


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    if lacks(facts, "OPENMP") or facts.n_threads == 1 or not cpu_time_share(case):
        return None
    limit = facts.env.get("OMP_THREAD_LIMIT", "")
    if limit.isdecimal() and 0 < int(limit) < (facts.n_threads or 0):
        return Suspicion(
            "likely" if facts.features.get("OPENMP") else "possible",
            f"OMP_THREAD_LIMIT lets {limit} of the {facts.n_threads} threads run",
            [f"OMP_THREAD_LIMIT={limit}", *case.show("n_threads")],
            stake=0.8 * (1 - int(limit) / (facts.n_threads or 1)),
            changes=[Change(env={"OMP_THREAD_LIMIT": None})],
        )
    if lines := case.log.two_openmps:
        settle = "time the model in a process that imports nothing else"
        return Suspicion("possible", "two OpenMP runtimes are loaded in one process", lines[:2], 0.3, settle=settle)
    names = [name for name, values in _SLOWING.items() if facts.env.get(name, "").lower() in values]
    if not names or not case.measured:
        return None
    return Suspicion(
        "possible",
        f"{' and '.join(names)} can keep OpenMP's threads from working side by side",
        [f"{name}={facts.env[name]}" for name in names],
        stake=0.3,
        changes=[Change(env=dict.fromkeys(names))],
    )


CAUSE = Cause(
    id="openmp-clash",
    title="OpenMP is set up for another library",
    explanation="ggml's threads come from OpenMP, which a whole process shares. A second runtime, brought by PyTorch "
    "or MKL, competes for the cores, and variables meant for those libraries limit ggml's threads or put them to "
    "sleep between operations.",
    signs="A runtime's own complaint about a second copy; `OMP_THREAD_LIMIT` below the thread count; a passive wait "
    "policy or a binding to one core.",
    look_alikes="`OPENMP = 1` is the normal build. `OMP_NUM_THREADS` has no effect on ggml.",
    remedy="Unset the variable, run the model in a process of its own, or build with `-DGGML_OPENMP=OFF`.",
    detect=detect,
)
