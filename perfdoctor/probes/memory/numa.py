"""NUMA topology, and what the kernel says of a mapping's pages."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from perfdoctor.probes.kernel_files import ROOT, cpu_list, number, numbered, text
from perfdoctor.probes.memory.mounts import unescape
from perfdoctor.record.host import NumaNode


def numa_nodes(root: Path = ROOT) -> list[NumaNode]:
    nodes = []
    for index, folder in numbered(root / "sys/devices/system/node", "node").items():
        total = re.search(r"MemTotal:\s+(\d+) kB", text(folder / "meminfo"))
        node = NumaNode(index, cpu_list(folder / "cpulist"), int(total[1]) / 1024 if total else None)
        # Firmware declares empty nodes for devices that may be plugged in later.
        if node.cpus or node.memory_mib:
            nodes.append(node)
    return nodes


def numa_balancing(root: Path = ROOT) -> bool | None:
    mask = number(root / "proc/sys/kernel/numa_balancing")
    return None if mask is None else mask != 0


def shares_by_node(numa_maps: str, files: Collection[str]) -> dict[int, float]:
    """Where the mapped pages of these files lie, from the text of /proc/PID/numa_maps."""
    pages: Counter[int] = Counter()
    for line in numa_maps.split("\n"):
        mapped = re.search(r" file=([^ ]+)(.*)", line)
        if mapped and unescape(mapped[1]) in files:
            for node, count in re.findall(r" N(\d+)=(\d+)", mapped[2]):
                pages[int(node)] += int(count)
    return {node: count / pages.total() for node, count in sorted(pages.items()) if count}
