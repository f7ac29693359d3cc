"""A Mac's GPUs, through ioreg, which needs no sudo."""

import plistlib
from typing import Any
from xml.parsers.expat import ExpatError

from perfdoctor.probes.gpu.card import Card
from perfdoctor.probes.kernel_files import MIB
from perfdoctor.probes.programs import output_of
from perfdoctor.record.host import Gpu
from perfdoctor.record.samples import GpuSample

# Nothing on the machine tells its memory bandwidth. Of a chip's variants, the fastest is listed.
_BANDWIDTH_GBS = {
    "M1": 68,
    "M1 Pro": 200,
    "M1 Max": 400,
    "M1 Ultra": 800,
    "M2": 100,
    "M2 Pro": 200,
    "M2 Max": 400,
    "M2 Ultra": 800,
    "M3": 100,
    "M3 Pro": 150,
    "M3 Max": 400,
    "M3 Ultra": 819,
    "M4": 120,
    "M4 Pro": 273,
    "M4 Max": 546,
    "M5": 153,
}


def apple_cards() -> list[Card]:
    return [AppleCard(index, entry) for index, entry in enumerate(_accelerators())]


class AppleCard(Card):
    spawns = True

    def __init__(self, index: int, entry: dict[str, Any]) -> None:
        self._index = index
        self._entry = entry

    def describe(self) -> Gpu:
        kind, model = str(self._entry.get("IOClass", "")), self._entry.get("model")
        name = model if isinstance(model, str) else kind or "GPU"
        vendor = "amd" if kind.startswith("AMD") else "intel" if "Intel" in kind else "apple"
        bandwidth = _BANDWIDTH_GBS.get(name.removeprefix("Apple "))
        return Gpu(vendor, self._index, name, integrated=vendor != "amd", bandwidth_gbs=bandwidth)

    def sample(self) -> GpuSample:
        entries = _accelerators()
        found = entries[self._index].get("PerformanceStatistics") if self._index < len(entries) else None
        numbers = {key: it for key, it in found.items() if isinstance(it, int)} if isinstance(found, dict) else {}
        used = numbers.get("vramUsedBytes", numbers.get("In use system memory"))
        return GpuSample(busy=numbers.get("Device Utilization %"), memory_mib=None if used is None else used / MIB)


def _accelerators() -> list[dict[str, Any]]:
    try:
        entries = plistlib.loads(output_of("ioreg", "-a", "-r", "-d", "1", "-c", "IOAccelerator"))
    except (ValueError, ExpatError):
        return []
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
