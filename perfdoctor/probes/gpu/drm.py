"""The graphics cards that Linux lists in sysfs, whoever made them."""

from pathlib import Path

from perfdoctor.probes.gpu.card import Card
from perfdoctor.probes.kernel_files import number, numbered, text
from perfdoctor.record.host import Gpu
from perfdoctor.record.samples import GpuSample

AMD, INTEL, NVIDIA = "0x1002", "0x8086", "0x10de"
_DISPLAY_CLASS = "0x03"
_INTEL_IGPU = "0000:00:02.0"


def drm_cards(root: Path, vendor: str) -> list[Path]:
    """In the order of their PCI addresses, which unlike card numbers is the same after every boot."""
    cards = [
        card for card in numbered(root / "sys/class/drm", "card").values() if text(card / "device/vendor") == vendor
    ]
    return sorted(cards, key=lambda card: (card / "device").resolve().name)


def on_bus(root: Path, vendor: str) -> bool:
    """Whether such a card is plugged in, with or without a driver."""
    devices = (root / "sys/bus/pci/devices").glob("*")
    return any(text(it / "vendor") == vendor and text(it / "class").startswith(_DISPLAY_CLASS) for it in devices)


def driver_of(device: Path) -> str | None:
    return (device / "driver").resolve().name if (device / "driver").exists() else None


class IntelCard(Card):
    """i915 shows only its clock without privileges."""

    def __init__(self, card: Path, index: int) -> None:
        self._card = card
        self._index = index

    def describe(self) -> Gpu:
        device = (self._card / "device").resolve()
        integrated = device.name == _INTEL_IGPU
        name = "Intel integrated graphics" if integrated else "Intel GPU"
        return Gpu("intel", self._index, name, integrated=integrated, driver=driver_of(device))

    def sample(self) -> GpuSample:
        return GpuSample(
            clock_mhz=number(self._card / "gt_act_freq_mhz"), max_clock_mhz=number(self._card / "gt_RP0_freq_mhz")
        )
