"""How many threads an engine created in a span, those that lived for microseconds included.

Linux counts new tasks only for the whole machine. But a thread that has ended leaves its CPU time in its process's
total, so each process shows whether it had unseen threads at all. If it had none, the count is exactly the new threads
that are alive. If it had, it is the machine's count, less what the machine creates while the engine creates nothing.
"""

from perfdoctor.probes.sampling.process_counters import ProcessCounters

Pair = tuple[ProcessCounters, ProcessCounters]

# No thread starts and ends in less CPU time than this.
_CHEAPEST_THREAD_SECONDS = 2e-6
_BACKGROUND_HALF_LIFE_SECONDS = 2.0


class ThreadBirths:
    def __init__(self) -> None:
        self._background_tasks = 0.0
        self._background_seconds = 0.0

    def count(self, pairs: list[Pair], machine_tasks: int | None, seconds: float) -> int | None:
        if machine_tasks is None:
            return None
        seen, least, most = 0, 0.0, 0.0
        for before, after in pairs:
            if before.ended is None or after.ended is None:
                return None
            seen += len(after.threads.keys() - before.threads.keys())
            known = sum(spent for tid, spent in before.threads.items() if tid not in after.threads)
            least += max(after.ended[0] - before.ended[1] - known, 0.0)
            most += after.ended[1] - before.ended[0] - known
        if least > _CHEAPEST_THREAD_SECONDS:
            others = seconds * self._background_tasks / self._background_seconds if self._background_seconds else 0.0
            return max(seen, round(min(machine_tasks - others, seen + most / _CHEAPEST_THREAD_SECONDS)))
        # A reading that was held up leaves room for threads that it cannot prove.
        if (
            machine_tasks > seen
            and most > sum(after.cpu_seconds - before.cpu_seconds for before, after in pairs) / 4 > 0
        ):
            return None
        kept = 0.5 ** (seconds / _BACKGROUND_HALF_LIFE_SECONDS)
        self._background_tasks = self._background_tasks * kept + max(machine_tasks - seen, 0)
        self._background_seconds = self._background_seconds * kept + seconds
        return seen
