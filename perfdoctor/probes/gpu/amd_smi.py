"""AMD GPUs through amdsmi, where it imports. Its keys change between releases, so no value is taken on trust."""

import contextlib
import io
from importlib.util import find_spec
from typing import Any

from perfdoctor.probes.gpu.card import Card
from perfdoctor.record.host import Gpu
from perfdoctor.record.samples import GpuSample

_UNSUPPORTED = (0xFFFF, 0xFFFF_FFFF, 0xFFFF_FFFF_FFFF_FFFF)


def smi_cards() -> dict[str, Card]:
    """By PCI address."""
    if find_spec("amdsmi") is None:
        return {}
    try:
        # Without ROCm the import prints to standard output, then raises KeyError, OSError or AttributeError.
        with contextlib.redirect_stdout(io.StringIO()):
            import amdsmi

        amdsmi.amdsmi_init()
        handles = enumerate(amdsmi.amdsmi_get_processor_handles())
        return {amdsmi.amdsmi_get_gpu_device_bdf(it).lower(): SmiCard(amdsmi, it, index) for index, it in handles}
    except Exception:
        return {}


class SmiCard(Card):
    def __init__(self, smi: Any, handle: Any, index: int) -> None:
        self._smi = smi
        self._handle = handle
        self._index = index

    def describe(self) -> Gpu:
        asic, memory = self._get("gpu_asic_info"), self._get("gpu_vram_usage")
        total, used = _number(memory, "vram_total"), _number(memory, "vram_used")
        name, target = asic.get("market_name"), asic.get("target_graphics_version")
        return Gpu(
            vendor="amd",
            index=self._index,
            name=name if isinstance(name, str) and name != "N/A" else "",
            memory_mib=total,
            free_mib=total - used if total and used is not None else None,
            architecture=target if isinstance(target, str) and target.startswith("gfx") and len(target) > 5 else None,
            bandwidth_gbs=_number(self._get("gpu_vram_info"), "vram_max_bandwidth") or None,
        )

    def sample(self) -> GpuSample:
        activity, power = self._get("gpu_activity"), self._get("power_info")
        clock = self._get("clock_info", self._smi.AmdSmiClkType.GFX)
        return GpuSample(
            busy=_number(activity, "gfx_activity"),
            memory_busy=_number(activity, "umc_activity"),
            memory_mib=_number(self._get("gpu_vram_usage"), "vram_used"),
            power_w=_number(power, "socket_power", "current_socket_power", "average_socket_power"),
            clock_mhz=_number(clock, "clk", "cur_clk"),
            max_clock_mhz=_number(clock, "max_clk"),
        )

    def _get(self, what: str, *arguments: Any) -> dict[str, Any]:
        try:
            return dict(getattr(self._smi, f"amdsmi_get_{what}")(self._handle, *arguments))
        except Exception:
            # A wrapper that does not match its library raises more than AmdSmiException.
            return {}


def _number(answer: dict[str, Any], *keys: str) -> float | None:
    """The first of these keys that holds a real reading."""
    values = (answer.get(key) for key in keys)
    return next((float(it) for it in values if isinstance(it, int | float) and it not in _UNSUPPORTED), None)
