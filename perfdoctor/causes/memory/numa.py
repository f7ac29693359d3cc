from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.peers import faster_twins
from perfdoctor.causes.evidence.ram import needed_mib
from perfdoctor.record.change import Change
from perfdoctor.record.host import Host, NumaNode
from perfdoctor.state.case import Case
from perfdoctor.state.cores import bound_nodes, pinned_cpus, wrapper_of
from perfdoctor.state.cost import cpu_time_share

_WARM = "place the model's pages anew with `perfdoctor warm MODEL`"
_BALANCING = "turn balancing off with `sysctl kernel.numa_balancing=0`"


def detect(case: Case) -> Suspicion | None:
    weight, host = cpu_time_share(case), case.host
    if weight < 0.15:
        return None
    warned = case.log.numa_balancing[:1]
    if not host:
        return _from_log(case, warned, weight)
    nodes = [node for node in host.numa_nodes if node.cpus]
    if len(nodes) < 2:
        return None
    pages = case.model.pages_by_node if case.model else {}
    placement = (
        [", ".join(f"{share:.0%} of the model on node {node}" for node, share in pages.items())] if pages else []
    )
    if pinned_cpus(case):
        bound = bound_nodes(case)
        if not bound or not pages or sum(pages.get(node, 0) for node in bound) >= 0.5:
            return None
        summary = "the threads are bound to one node, and the model's pages lie on another"
        return Suspicion("likely", summary, [wrapper_of(case), *placement], 0.35 * weight, advice=_WARM)
    lopsided = max(pages.values(), default=0) > 0.8
    balancing = bool(warned or host.numa_balancing)
    if case.facts.numa and not (lopsided or balancing or case.measured):
        return None
    threads = case.facts.n_threads
    evidence = [f"{len(nodes)} NUMA nodes" + (f" for {threads} threads" if threads else ""), *placement, *warned]
    if balancing and not warned:
        evidence.append("kernel.numa_balancing is on")
    changes = [] if case.facts.numa == "distribute" else [Change({"numa": "distribute"})]
    return Suspicion(
        "likely" if lopsided else "possible",
        "one node's memory feeds the threads of all" if lopsided else f"the threads span {len(nodes)} NUMA nodes",
        evidence,
        stake=weight * (0.4 if lopsided else 0.25),
        changes=[*changes, *_one_node(case, host, nodes)],
        advice=f"{_WARM}, and {_BALANCING}" if balancing else _WARM,
    )


def _one_node(case: Case, host: Host, nodes: list[NumaNode]) -> list[Change]:
    node = max(nodes, key=lambda node: node.memory_mib or 0)
    if node.memory_mib and (needed_mib(case) or 0) > 0.9 * node.memory_mib:
        return []
    cores = max(1, len(node.cpus) * (host.physical_cores or 1) // (host.logical_cpus or host.physical_cores or 1))
    counts = {name: getattr(case.facts, name) or cores + 1 for name in ("n_threads", "n_threads_batch")}
    settings: dict[str, object] = {name: cores for name, count in counts.items() if count > cores}
    if case.facts.numa:
        settings["numa"] = None
    return [Change(settings, wrapper=["numactl", f"--cpunodebind={node.index}", f"--membind={node.index}"])]


def _from_log(case: Case, warned: list[str], weight: float) -> Suspicion | None:
    for lead in faster_twins(case, "numa"):
        evidence = [*case.show("numa"), lead.line(f"numa = {lead.peer.facts.numa}")]
        change = Change({"numa": lead.peer.facts.numa})
        return Suspicion("likely", "another NUMA strategy is faster", evidence, lead.cost, [change], setting="numa")
    if not warned:
        return None
    summary = "the kernel moves the model's pages between NUMA nodes"
    return Suspicion("likely", summary, warned, 0.2 * weight, advice=f"{_BALANCING}, then {_WARM}")


CAUSE = Cause(
    id="numa",
    title="Weights lie on the wrong NUMA node",
    explanation="On a machine with several sockets, a page stays on the node that first read it. If that was a copy, "
    "a download or a prompt, most threads fetch their weights over the slow link between sockets, and two sockets "
    "are no faster than one.",
    signs="Several nodes with work on the CPU; the model's cached pages mostly on one; the warning that "
    "`numa_balancing` is enabled.",
    look_alikes="It does not matter on one node, or with every layer on a GPU. A mixture of experts is often fastest "
    "bound to one node.",
    remedy="Run `perfdoctor warm MODEL` and use `--numa distribute`, or bind the run to one node with numactl.",
    detect=detect,
)
