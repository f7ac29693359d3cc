"""Every GPU of the machine. A missing, broken or hanging driver costs one line, and nothing else."""

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from perfdoctor.probes.gpu import drm
from perfdoctor.probes.gpu.amd import amd_cards
from perfdoctor.probes.gpu.apple import apple_cards
from perfdoctor.probes.gpu.card import Card, DriverError
from perfdoctor.probes.gpu.nvidia import nvidia_cards
from perfdoctor.probes.gpu.windows_adapters import adapter_cards
from perfdoctor.probes.kernel_files import ROOT
from perfdoctor.record.host import Gpu

# Without persistence mode, NVIDIA's driver takes about a second to wake each card.
DRIVER_PATIENCE = 15.0


@dataclass
class Gpus:
    cards: list[Card] = field(default_factory=list)
    note: str | None = None
    complete: bool = False  # every way of looking for cards answered

    def describe(self) -> list[Gpu]:
        return [card.describe() for card in self.cards]


def find_gpus(root: Path = ROOT, patience: float = DRIVER_PATIENCE) -> Gpus:
    """The drivers are opened once, and every later call gets the same cards in the same order."""
    return _search(root).result(patience)


def free_memory_mib() -> list[float | None]:
    return [gpu.free_mib for gpu in find_gpus().describe()]


def cards_opened_by(pids: list[int]) -> list[int]:
    return [index for index, card in enumerate(find_gpus().cards) if set(pids) & set(card.pids())]


class _Search:
    """Runs on a daemon thread, because a call into a wedged driver may never return."""

    def __init__(self, root: Path) -> None:
        self._cards: list[Card] = []
        self._problems: list[str] = []
        self._result: Gpus | None = None
        self._thread = threading.Thread(target=self._run, args=(root,), name="gpu-search", daemon=True)
        self._thread.start()

    def result(self, patience: float) -> Gpus:
        if self._result is None:
            self._thread.join(patience)
            hung = [f"A GPU driver did not answer within {patience:g} s."] if self._thread.is_alive() else []
            note = " ".join(self._problems + hung) or (None if self._cards else "No GPU was found.")
            self._result = Gpus(list(self._cards), note, complete=not self._problems and not hung)
        return self._result

    def _run(self, root: Path) -> None:
        vendors: dict[str, Callable[[], list[Card]]] = {
            "NVIDIA": lambda: nvidia_cards(drm.on_bus(root, drm.NVIDIA)),
            "AMD": lambda: amd_cards(root),
            "Intel": lambda: [drm.IntelCard(card, index) for index, card in enumerate(drm.drm_cards(root, drm.INTEL))],
        }
        if sys.platform == "win32":
            vendors["Other"] = adapter_cards
        for vendor, find in ({"Apple": apple_cards} if sys.platform == "darwin" else vendors).items():
            try:
                self._cards += find()
            except DriverError as error:
                self._problems.append(str(error))
            except Exception as error:
                self._problems.append(f"{vendor} GPUs could not be read: {' '.join(repr(error).split())}.")


@cache
def _search(root: Path) -> _Search:
    return _Search(root)
