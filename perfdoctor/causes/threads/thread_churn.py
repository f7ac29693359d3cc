from dataclasses import replace

from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.features import lists_only_enabled
from perfdoctor.causes.evidence.peers import Lead, alike
from perfdoctor.record.change import Change
from perfdoctor.record.facts import SETTINGS
from perfdoctor.settings.descriptions import about
from perfdoctor.state.case import Case
from perfdoctor.state.offload import has_gpu, has_override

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
    if case.about.keeps_threads or case.app.is_benchmark or case.log.thread_pool:
        return None
    if behind := _behind_a_pool(case):
        return behind
    if not facts.features and (splits or 0) >= _MANY_SPLITS and has_override(case):
        return Lacks("the system_info line, which tells whether the build has OpenMP, is missing")
    if not lists_only_enabled(facts) or not splits or splits < _MANY_SPLITS:
        return None
    summary = f"no OpenMP and {splits} graph splits a token: each split on the CPU starts its threads anew"
    return _churn(case, case.about.source != "log", summary, case.show("features"))


def _behind_a_pool(case: Case) -> Suspicion | None:
    """The front ends' own rates differ a little in what they count, which cannot make up a gap this wide."""
    facts = case.facts
    if case.measured or not facts.gen_tps or not has_override(case) or has_gpu(case) is False:
        return None
    for peer in case.peers:
        theirs = peer.facts
        is_twin = alike(case, peer, "env", *SETTINGS) and has_override(Case(peer))
        if is_twin and about(theirs.front_end).keeps_threads and (theirs.gen_tps or 0) >= 2 * facts.gen_tps:
            lead = Lead(peer, "gen_tps", facts.gen_tps, theirs.gen_tps or 0.0)
            summary = "with weights kept on the CPU it falls far behind the front end that keeps its threads"
            return replace(_churn(case, True, summary, [lead.line("the same settings")]), stake=lead.cost)
    return None


def _churn(case: Case, sure: bool, summary: str, evidence: list[str]) -> Suspicion:
    binding = case.about.is_binding
    return Suspicion(
        "likely" if sure else "possible",
        summary,
        [*evidence, *case.show("graph_splits")],
        stake=0.6,
        changes=[Change({"n_threads": 1})],
        advice="that only tests it, at the price of the other cores",
        rebuild="the cure, not measured here, is to rebuild with "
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
