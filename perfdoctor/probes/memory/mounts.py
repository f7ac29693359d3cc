"""The mount table."""

import re
from dataclasses import dataclass
from pathlib import Path

from perfdoctor.probes.kernel_files import ROOT, text


@dataclass
class Mount:
    point: str
    filesystem: str
    source: str = ""
    options: str = ""
    device: str = ""  # major:minor
    subtree: str = "/"  # the part of the filesystem that is mounted


def unescape(field: str) -> str:
    """The kernel writes a space in a path as \\040."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def read_mounts(root: Path = ROOT) -> list[Mount]:
    mounts = []
    for line in text(root / "proc/self/mountinfo").split("\n"):
        before, _, after = line.partition(" - ")
        place, kind = before.split(" "), after.split(" ", 2)
        if len(place) >= 5 and len(kind) == 3:
            mounts.append(Mount(unescape(place[4]), kind[0], unescape(kind[1]), kind[2], place[2], unescape(place[3])))
    return mounts
