from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.features import lists_only_enabled
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.offload import has_override

_MANY_SPLITS = 16  # a plain split over eight GPUs makes nine
_MANY_STARTS = 4  # on the CPU alone the threads start once a token, which costs little


def detect(case: Case) -> Suspicion | Lacks | None:
    facts = case.facts
    threads, splits = facts.n_threads, facts.graph_splits
    if threads == 1 or facts.features.get("OPENMP") or (splits is not None and splits < _MANY_STARTS):
        return None
    created = case.generating.threads_created if case.generating else None
    if created is not None and case.run.tokens_generated:
        each = created / case.run.tokens_generated
        if each < _MANY_STARTS * max(1, (threads or 2) - 1):
            return None
        counted = f"{created} threads were created while {case.run.tokens_generated} tokens were generated"
        return _churn(case, True, f"{each:.0f} new threads for every token", [counted])
    if case.about.keeps_threads or facts.host_app == "llama-bench" or case.log.thread_pool:
        return None
    if not facts.features and (splits or 0) >= _MANY_SPLITS and has_override(case):
        return Lacks("the system_info line, which tells whether the build has OpenMP, is missing")
    if not lists_only_enabled(facts) or not splits or splits < _MANY_SPLITS:
        return None
    summary = f"no OpenMP and {splits} graph splits a token: each split on the CPU starts its threads anew"
    return _churn(case, case.about.source != "log", summary, case.show("features"))


def _churn(case: Case, sure: bool, summary: str, evidence: list[str]) -> Suspicion:
    binding = case.about.is_binding
    return Suspicion(
        "likely" if sure else "possible",
        summary,
        [*evidence, *case.show("graph_splits")],
        cost=0.6,
        changes=[Change({"n_threads": 1})],
        advice="that only tests it, at the price of the other cores. The cure, not measured here, is to rebuild with "
        f"-DGGML_OPENMP=ON and an OpenMP runtime installed{'' if binding else ', or to update llama-server'}",
        behaviour="one thread leaves the other cores unused",
        settle=None if case.measured else "`perfdoctor compare` counts the threads that are created for each token",
    )


CAUSE = Cause(
    id="thread-churn",
    title="Threads are started anew for every graph split",
    explanation="Without OpenMP, and unless the front end attaches a thread pool, ggml starts and joins its threads "
    "for each stretch of the graph that runs on the CPU. A tensor override makes a hundred such stretches a token. "
    "llama-cli attaches a pool; the binding and older llama-servers do not, and fall far behind it.",
    signs="Threads created in step with tokens; or a whole feature line without `OPENMP = 1` beside many graph splits "
    "for one token.",
    look_alikes="A handful of splits. Feature lines from before late 2024 never name OpenMP, and a line that was cut "
    "off proves nothing.",
    remedy="Rebuild with `-DGGML_OPENMP=ON`, or update llama-server. One thread stops it too, which serves as a test.",
    detect=detect,
    proof="closes-gap",
)
