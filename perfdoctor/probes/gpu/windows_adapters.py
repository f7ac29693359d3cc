"""Windows's display adapters, through CIM. It names the AMD and Intel cards, and gives none of their load."""

import json
import re

from perfdoctor.probes.gpu.card import Card, DriverError
from perfdoctor.probes.programs import output_of
from perfdoctor.record.host import Gpu
from perfdoctor.record.samples import GpuSample

_UNLISTED = "Windows did not list its display adapters, so there may be a GPU that is not shown."
_QUERY = "ConvertTo-Json @(Get-CimInstance Win32_VideoController | Select-Object Name, PNPDeviceID, DriverVersion)"
_VENDORS = {"VEN_1002": "amd", "VEN_8086": "intel", "VEN_QCOM": "qualcomm"}
# Only the name tells a card of its own from graphics in the CPU.
_DISCRETE = re.compile(r"Radeon(\(TM\))? (RX (?!Vega \d+ Graphics)|PRO|AI PRO|VII)|Arc(\(TM\))? (Pro )?[AB]\d", re.I)


def adapter_cards() -> list[Card]:
    """NVIDIA's are left to NVML."""
    answer = output_of("powershell", "-NoProfile", "-NonInteractive", "-Command", _QUERY, timeout=10)
    try:
        adapters = json.loads(answer.decode(errors="replace"))
    except ValueError:
        raise DriverError(_UNLISTED) from None
    gpus: list[Gpu] = []
    for adapter in adapters:
        name, device = adapter["Name"] or "", adapter["PNPDeviceID"] or ""
        if vendor := next((vendor for mark, vendor in _VENDORS.items() if mark in device), None):
            index = sum(gpu.vendor == vendor for gpu in gpus)
            gpus.append(
                Gpu(vendor, index, name, integrated=not _DISCRETE.search(name), driver=adapter["DriverVersion"])
            )
    return [_Adapter(gpu) for gpu in gpus]


class _Adapter(Card):
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def describe(self) -> Gpu:
        return self._gpu

    def sample(self) -> GpuSample:
        return GpuSample()
