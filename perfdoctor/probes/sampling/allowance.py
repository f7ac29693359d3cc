"""The CPU time that sampling may spend on one phase of one run.

Each earns it by its own duration, so all of them together keep the budget, and none is crowded out by another that
always comes just before it.
"""

from dataclasses import dataclass

# Shares of one core, which leave room under 1% for the marks and for each phase's first sample.
CPU_SHARE = 0.005
GPU_SHARE = 0.002
_MOST_SAVED_SECONDS = 0.01
_FREE_TRIES = 3
_OVERALL_SHARE = CPU_SHARE + GPU_SHARE
_HEAD_START_SECONDS = 0.03


def has_room(spent: float, elapsed: float) -> bool:
    """First samples are taken on credit, which on a large host a short phase never pays back. So the sum counts too."""
    return spent <= _HEAD_START_SECONDS + _OVERALL_SHARE * elapsed


@dataclass
class Allowance:
    cpu: float = 0.0
    gpu: float = 0.0
    free_tries: int = _FREE_TRIES  # until its first whole sample, a phase is tried whatever it owes
    unreported_seconds: float = 0.0
    last_at: float = 0.0
    last_seconds: float = 0.0  # how long the phase lasted the last time
    loses_process: bool = False  # the engine tends to be gone by the time that the phase is over

    def earn(self, seconds: float) -> None:
        self.cpu = min(self.cpu + seconds * CPU_SHARE, _MOST_SAVED_SECONDS)
        self.gpu = min(self.gpu + seconds * GPU_SHARE, _MOST_SAVED_SECONDS)
        self.unreported_seconds += seconds

    @property
    def affords_span(self) -> bool:
        return self.cpu >= 0 or self.free_tries > 0

    def report(self, seconds: float) -> float:
        """Take a sample's time off the books, and return the unsampled time that it also stands for."""
        skipped = max(self.unreported_seconds - seconds, 0.0)
        self.unreported_seconds -= seconds + skipped
        return skipped
