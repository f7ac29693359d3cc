"""What every vendor's probe offers."""

from abc import ABC, abstractmethod

from perfdoctor.record.host import Gpu
from perfdoctor.record.samples import GpuSample


class Card(ABC):
    """One GPU. What cannot be read is None; no method raises."""

    # True when a reading starts a program, whose cost our own CPU clock does not see.
    spawns = False

    @abstractmethod
    def describe(self) -> Gpu: ...

    @abstractmethod
    def sample(self) -> GpuSample: ...

    def pids(self) -> list[int]:
        """The processes that have it open. A container's go by other numbers, so absence proves nothing."""
        return []


class DriverError(Exception):
    """There is a GPU, but it cannot be read. The message is one line for the user."""
