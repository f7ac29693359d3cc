from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.builds import upstream_build
from perfdoctor.causes.evidence.peers import Lead, alike, differ, leads
from perfdoctor.record.facts import Facts
from perfdoctor.state.case import Case

_OTHER_REASONS = ("n_threads", "gpu_layers", "n_cpu_moe", "override_tensor", "cache_type_k", "kv_offload", "top_k")


def detect(case: Case) -> Suspicion | None:
    peers = [
        peer
        for peer in case.peers
        if _other_version(case.facts, peer.facts)
        and alike(case, peer, *_OTHER_REASONS)
        and not differ(case.facts, peer.facts, "grammar", "n_probs")
    ]
    generating = [lead for lead in leads(case, peers, "gen_tps", 1.1) if not _lost_in_front_end(case, lead)]
    same_front_end = [peer for peer in peers if peer.engine == case.run.engine]
    for lead in generating or leads(case, same_front_end, "prompt_tps", 1.25):
        mine, theirs = _version(case.facts), _version(lead.peer.facts)
        return Suspicion(
            "possible",
            f"{mine} is slower than {theirs}",
            [*case.quote("build", "commit", "binding_version", "host_version")[:2], lead.line(theirs)],
            stake=lead.cost,
            advice=f"use {theirs} here too, or try the latest release",
            settle="`perfdoctor gate` with the two builds of one program isolates the version",
        )
    return None


def _lost_in_front_end(case: Case, lead: Lead) -> bool:
    gap_ms = 1000 / lead.mine - 1000 / lead.theirs
    return (case.run.overhead_ms or 0) - (lead.peer.overhead_ms or 0) > gap_ms / 2


def _other_version(mine: Facts, theirs: Facts) -> bool:
    if mine.library and mine.library == theirs.library:
        return False
    if _commit(mine) and _commit(theirs):
        return _commit(mine) != _commit(theirs)
    if upstream_build(mine) and upstream_build(theirs):
        return mine.build != theirs.build
    if _host(mine) and _host(theirs):
        return _host(mine) != _host(theirs)
    return differ(mine, theirs, "binding_version")


def _host(facts: Facts) -> str | None:
    known = facts.host_app and facts.host_version and not facts.host_version.endswith("+")
    return f"{facts.host_app} {facts.host_version}" if known else None


def _commit(facts: Facts) -> str | None:
    return facts.commit[:7] if facts.commit and facts.commit != "unknown" else None


def _version(facts: Facts) -> str:
    if facts.binding_version:
        return f"llama-cpp-python {facts.binding_version}"
    if host := _host(facts):
        return host
    return f"build {facts.build}" if upstream_build(facts) else f"commit {_commit(facts)}"


CAUSE = Cause(
    id="version-skew",
    title="Another version of llama.cpp is faster",
    explanation="Kernels and defaults change from week to week, and the binding, Ollama and LM Studio each bundle a "
    "version of their own. Two programs on one machine are seldom the same llama.cpp.",
    signs="A faster run of the same model, with the same main settings, on another build or commit. It takes two runs "
    "or two logs.",
    look_alikes="A different version alone is no fault. Packagers and forks print build numbers that cannot be "
    "compared.",
    remedy="Update, or pin the last fast build; `perfdoctor gate` under `git bisect run` finds the commit.",
    detect=detect,
)
