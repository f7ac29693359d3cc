"""Copies what the trial has so far into a few files of limited size."""

import zipfile
import zlib
from pathlib import Path

from benchmarks.gpu.work import MIB

FILE_BYTES = 16 * MIB
_FOLDERS = ("logs", "recordings", "readings")
_ENTRY_BYTES = 512  # a member's two headers, or its line in the list of those left out


def leave(work: Path, out: Path, table: str, limit: int = FILE_BYTES) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / "table.txt").write_text(table + "\n")
    for name in _FOLDERS:
        _zip(work / name, out / f"{name}.zip", limit)


def _zip(folder: Path, archive: Path, limit: int) -> None:
    """The largest files are left out where all do not fit."""
    sizes = {path: len(zlib.compress(path.read_bytes())) for path in folder.rglob("[!.]*") if path.is_file()}
    room, left_out = limit - _ENTRY_BYTES * (len(sizes) + 1), []
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for path in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[path]
            if room >= 0:
                file.write(path, path.relative_to(folder))
            else:
                left_out.append(f"{path.relative_to(folder)}\n")
        if left_out:
            file.writestr("left-out.txt", "".join(left_out))
