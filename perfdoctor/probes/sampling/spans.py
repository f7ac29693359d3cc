"""Two readings of every counter, and the Sample that lies between them."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from perfdoctor.probes.cpu.cgroups import Quota, cpu_quota
from perfdoctor.probes.cpu.counters import MachineCounters
from perfdoctor.probes.sampling.process_counters import ProcessCounters, descendants, read_process
from perfdoctor.probes.sampling.thread_births import Pair, ThreadBirths
from perfdoctor.record.samples import Phase, Sample

_LONGEST_REUSE_SECONDS = 10.0
_MOST_TREES = 64


@dataclass
class ProcessTree:
    """An engine's processes with their descendants, and the quota over them."""

    pids: list[int]
    quota: Quota | None
    first_seen: float
    stale_at: float


@dataclass
class Reading:
    at: float
    tree: ProcessTree
    machine: MachineCounters
    own_cpu_seconds: float
    throttled: tuple[int, float] | None
    processes: dict[int, ProcessCounters]


class Spans:
    def __init__(self, clock: Callable[[], float], root: Path) -> None:
        self._clock = clock
        self._root = root
        self._trees: dict[tuple[int, ...], ProcessTree] = {}
        self._births = ThreadBirths()

    def tree(self, pids: tuple[int, ...]) -> ProcessTree:
        """Wrappers start their children early, so the older a tree is, the less often it is searched again."""
        now = self._clock()
        known = self._trees.pop(pids, None)
        if known is None or now >= known.stale_at:
            members = list(dict.fromkeys(member for pid in pids for member in (pid, *descendants(pid))))
            quotas = [quota for pid in {*pids[:1], *members[-1:]} if (quota := cpu_quota(pid, self._root))]
            first_seen = known.first_seen if known else now
            stale_at = now + min(now - first_seen, _LONGEST_REUSE_SECONDS)
            known = ProcessTree(members, min(quotas, key=lambda quota: quota.cpus, default=None), first_seen, stale_at)
        self._trees[pids] = known
        if len(self._trees) > _MOST_TREES:
            del self._trees[next(iter(self._trees))]
        return known

    def read(self, tree: ProcessTree) -> Reading:
        return Reading(
            at=self._clock(),
            tree=tree,
            machine=MachineCounters(self._root),
            own_cpu_seconds=time.process_time(),
            throttled=tree.quota.throttled() if tree.quota else None,
            processes={pid: counters for pid in tree.pids if (counters := read_process(pid))},
        )

    def between(self, before: Reading, after: Reading, run: str | None, phase: Phase) -> Sample:
        seconds = after.at - before.at
        machine = after.machine.since(before.machine)
        sample = Sample(before.at, seconds, run, phase, cpu_per_core=machine.cpu_per_core, steal=machine.steal)
        _add_throttling(sample, before, after)
        pairs = _pairs(before, after)
        if pairs:
            _add_processes(sample, pairs)
            sample.threads_created = self._births.count(pairs, machine.tasks_created, seconds)
        elif not before.tree.pids and phase == "idle":
            self._births.count([], machine.tasks_created, seconds)
        else:
            # An engine is at work that cannot be seen, so its load cannot be told from anyone else's.
            return sample
        if machine.busy_seconds is not None:
            own = 0.0 if os.getpid() in before.processes else after.own_cpu_seconds - before.own_cpu_seconds
            others = _percent(machine.busy_seconds - own, seconds) - (sample.process_cpu or 0.0)
            sample.other_cpu = round(max(others, 0.0), 1)
        return sample


def _pairs(before: Reading, after: Reading) -> list[Pair]:
    """Empty if a process ended meanwhile: its work is lost, and what its wrapper did would mislead."""
    pairs = [(was, now) for pid, was in before.processes.items() if (now := after.processes.get(pid))]
    whole = len(pairs) == len(before.processes) and all(was.born == now.born for was, now in pairs)
    return pairs if whole else []


def _add_processes(sample: Sample, pairs: list[Pair]) -> None:
    sample.process_cpu = _percent(sum(now.cpu_seconds - was.cpu_seconds for was, now in pairs), sample.seconds)
    sample.threads = sum(now.thread_count for _, now in pairs)
    sample.rss_mib = round(sum(now.rss_mib or 0.0 for _, now in pairs), 1) or None
    sample.major_faults = _increase([(was.major_faults, now.major_faults) for was, now in pairs])
    sample.minor_faults = _increase([(was.minor_faults, now.minor_faults) for was, now in pairs])
    spent = [seconds - was.threads.get(tid, 0.0) for was, now in pairs for tid, seconds in now.threads.items()]
    if spent:
        sample.busiest_thread = min(_percent(max(spent), sample.seconds), 100.0)
    # The engine is the busiest of the processes; the others are its wrappers.
    was, now = max(pairs, key=lambda pair: pair[1].cpu_seconds - pair[0].cpu_seconds)
    main = now.main_thread
    if main is not None and main in was.threads and main in now.threads:
        sample.main_thread = min(_percent(now.threads[main] - was.threads[main], sample.seconds), 100.0)


def _add_throttling(sample: Sample, before: Reading, after: Reading) -> None:
    quota = before.tree.quota
    sample.cpu_quota = quota.cpus if quota else None
    if quota and before.throttled and after.throttled:
        periods, summed = (now - was for was, now in zip(before.throttled, after.throttled, strict=True))
        # The kernel adds up the wait of every CPU, which can come to many times the time that passed.
        sample.throttled_seconds = max(min(summed, periods * quota.period_seconds, sample.seconds), 0.0)


def _increase(counts: list[tuple[int | None, int | None]]) -> int | None:
    known = [max(now - was, 0) for was, now in counts if was is not None and now is not None]
    return sum(known) if known else None


def _percent(cpu_seconds: float, seconds: float) -> float:
    return round(max(100 * cpu_seconds / seconds, 0.0), 1)
