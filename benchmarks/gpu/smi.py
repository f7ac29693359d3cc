"""What nvidia-smi says of the card."""

import subprocess
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from benchmarks.gpu.work import Card

_CSV = "--format=csv,noheader,nounits"


@dataclass
class Reading:
    time: float  # seconds since the epoch
    busy: float
    memory_mib: float


def find_card(index: int) -> Card | None:
    command = ["nvidia-smi", "-i", str(index), "--query-gpu=name,compute_cap", _CSV]
    try:
        name, _, capability = subprocess.check_output(command, text=True, timeout=60).strip().rpartition(", ")
    except (OSError, subprocess.SubprocessError):
        return None
    return Card(index, name, capability.replace(".", ""))


def watch_command(card: Card) -> list[str]:
    fields = "--query-gpu=timestamp,utilization.gpu,memory.used"
    return ["nvidia-smi", "-i", str(card.index), fields, _CSV, "-lms", "100"]


def readings_in(text: str) -> list[Reading]:
    """Lines that hold `[N/A]` or an error are left out, and so is a last one that may be cut short."""
    readings = []
    for line in text.split("\n")[:-1]:
        with suppress(ValueError):
            stamp, busy, memory = line.split(", ")
            time = datetime.strptime(f"{stamp}Z", "%Y/%m/%d %H:%M:%S.%f%z").timestamp()
            readings.append(Reading(time, float(busy), float(memory)))
    return readings
