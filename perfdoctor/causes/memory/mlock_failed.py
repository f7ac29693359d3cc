from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.ram import fault_lines, paging_share
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cpu_time_share
from perfdoctor.state.speed import expected_speed

_RAISE_LIMIT = "raise the limit: ulimit -l unlimited, Docker's --ulimit memlock=-1, or systemd's LimitMEMLOCK=infinity"


def detect(case: Case) -> Suspicion | None:
    lines = case.log.lock_failed[:1]
    if not lines:
        return None
    if share := paging_share(case):
        summary = "the model could not be locked, and its pages are being evicted"
        windows = case.host is not None and case.host.system == "windows"
        advice = "free some memory, or use a smaller model" if windows else _RAISE_LIMIT
        return Suspicion("likely", summary, [*lines, *fault_lines(case)], share, advice=advice, setting="mlock")
    if (
        not case.measured
        and case.facts.gen_tps
        and (not cpu_time_share(case) or expected_speed(case).verdict == "normal")
    ):
        return Suspicion("harmless", "the model could not be locked in memory, and the speed shows no harm", lines)
    return Suspicion(
        "possible",
        "the model could not be locked in memory, which costs speed only if memory runs short",
        lines,
        stake=0.01,
        changes=[Change({"mlock": False})],
        setting="mlock",
        settle="major page faults during generation would show that it matters; `perfdoctor compare` counts them",
    )


CAUSE = Cause(
    id="mlock-failed",
    title="The model could not be locked in memory",
    explanation="The limit on locked memory is smaller than the model, so it stays ordinary cached memory. That is as "
    "fast, until the system runs short and evicts it. `llama_cpp.server` asks for the lock by default.",
    signs="`failed to mlock`, or `failed to VirtualLock` on Windows.",
    look_alikes="It is the loudest line in many logs, and seldom the cause. Without major page faults it is free.",
    remedy="Turn mlock off, or raise the limit with `ulimit -l`, `--ulimit memlock=-1` or `LimitMEMLOCK`.",
    detect=detect,
)
