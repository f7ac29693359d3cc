"""The whole machine's CPU counters, and what two readings of them come to."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from perfdoctor.probes.kernel_files import raw

# USER_HZ is part of Linux's ABI on every architecture that llama.cpp runs on.
TICK = 0.01

# Seconds busy, stolen by the hypervisor, and in all.
Times = tuple[float, float, float]


@dataclass
class MachineLoad:
    cpu_per_core: list[float] | None = None
    busy_seconds: float | None = None
    steal: float | None = None
    tasks_created: int | None = None  # threads and processes, by anyone


class MachineCounters:
    """Parsed only when asked, so that the reading itself is close to an instant."""

    def __init__(self, root: Path) -> None:
        self._stat = raw(f"{root}/proc/stat")
        self._last_pid = raw(f"{root}/proc/loadavg").rpartition(b" ")[2].strip()
        self._portable = {} if self._stat else _portable_times()

    def since(self, earlier: "MachineCounters") -> MachineLoad:
        before, now = earlier._times, self._times
        spent = {
            cpu: (max(busy - was[0], 0.0), max(stolen - was[1], 0.0), total - was[2])
            for cpu, (busy, stolen, total) in now.items()
            if (was := before.get(cpu))
        }
        load = MachineLoad(tasks_created=self._tasks_since(earlier))
        whole = spent.pop(None, None)
        # The counters move in ticks, so a shorter span tells nothing.
        if whole and spent and whole[2] >= len(spent) * TICK / 2:
            load.cpu_per_core = [0.0] * (max(cpu or 0 for cpu in spent) + 1)
            for cpu, (busy, _, total) in spent.items():
                load.cpu_per_core[cpu or 0] = float(min(round(100 * busy / total), 100)) if total > 0 else 0.0
            load.busy_seconds = whole[0]
            load.steal = round(100 * whole[1] / whole[2], 2) if self._stat else None
        return load

    @cached_property
    def _times(self) -> dict[int | None, Times]:
        """By CPU; None is their sum, which the kernel rounds once and not for each CPU."""
        times = dict(self._portable)
        for line in self._stat.split(b"\n"):
            if not line.startswith(b"cpu"):
                break
            name, *words = line.split(None, 9)
            if len(words) >= 8:
                user, nice, system, idle, waiting, irq, soft, stolen = map(int, words[:8])
                busy = user + nice + system + irq + soft
                cpu = int(name[3:]) if name[3:] else None
                times[cpu] = (busy * TICK, stolen * TICK, (busy + idle + waiting + stolen) * TICK)
        return times

    def _tasks_since(self, earlier: "MachineCounters") -> int | None:
        """Two upper bounds: forks on the whole machine, and PIDs handed out in our namespace, which can wrap."""
        pairs = [(earlier._forks(), self._forks()), (earlier._last_pid, self._last_pid)]
        # A sandbox that does not keep a counter shows it as zero.
        steps = [int(now) - int(was) for was, now in pairs if was.isdigit() and now.isdigit() and int(now)]
        return min((step for step in steps if step >= 0), default=None)

    def _forks(self) -> bytes:
        found = re.match(rb"\nprocesses (\d+)", self._stat[self._stat.rfind(b"\nprocesses ") :])
        return found[1] if found else b""


def _portable_times() -> dict[int | None, Times]:
    import psutil

    times: dict[int | None, Times] = {}
    for index, cpu in enumerate(psutil.cpu_times(percpu=True)):
        # On Windows, interrupt and DPC time are already part of system time.
        busy = cpu.user + cpu.system + getattr(cpu, "nice", 0.0)
        times[index] = (busy, 0.0, busy + cpu.idle)
    times[None] = (sum(it[0] for it in times.values()), 0.0, sum(it[2] for it in times.values()))
    return times
