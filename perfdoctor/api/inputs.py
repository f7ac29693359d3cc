"""Logs and recordings, read alike for `diagnose` and `report`."""

import os
import sys
from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path
from typing import BinaryIO

from perfdoctor.record.errors import UserError
from perfdoctor.record.merge import merged
from perfdoctor.record.outputs import is_standard_input
from perfdoctor.record.recording import Recording
from perfdoctor.record.store import is_part_of, is_recording, open_recording, or_latest


def read_inputs(files: list[str]) -> Recording:
    if files.count("-") > 1:
        raise UserError("Standard input can be read only once. Give - once, and the other inputs as files.")
    return merged([(label, _open(located(file), label)) for file, label in zip(files, _labels(files), strict=True)])


def located(file: str) -> str:
    return or_latest(os.path.expanduser(file))


def refuse_as_output(flag: str, output: Path, files: Iterable[str]) -> None:
    """Raise UserError if writing `output` would change one of these logs or recordings."""
    for file in files:
        clashes = is_standard_input(output) if file == "-" else is_part_of(output, Path(located(file)))
        if clashes:
            raise UserError(f"{output} is the input, and would be lost. Give {flag} another name.")


def _labels(files: list[str]) -> list[str]:
    """File names, with their folder where two are alike."""
    paths = [Path(file).absolute() for file in files]
    names = [path.name for path in paths]
    labels = [
        "stdin" if file == "-" else path.name if names.count(path.name) == 1 else f"{path.parent.name}/{path.name}"
        for file, path in zip(files, paths, strict=True)
    ]
    return [label.encode("utf-8", "replace").decode() for label in labels]


def _open(file: str, label: str) -> Recording:
    if file == "-":
        if not hasattr(sys.stdin, "buffer"):
            raise UserError("There is no standard input to read here. Save the log in a file, and give that.")
        return _from_log(sys.stdin.buffer, label)
    path = Path(file)
    if "\n" in file and not os.path.exists(file):
        raise UserError("That is a log's text, where its path belongs. Save it in a file, and give that.")
    if not path.exists():
        raise UserError(f"{file} does not exist. Give a log, a recording, or - to read standard input.")
    if path.is_dir() or is_recording(path):
        return open_recording(path)
    with path.open("rb") as stream:
        start = stream.peek(4)[:4]
        if start == b"GGUF":
            raise UserError(f"{file} is a model, not a log. To measure it, run: perfdoctor compare {file}")
        if start[:2] != b"\x1f\x8b":
            return _from_log(stream, label)
        import gzip
        import zlib

        try:
            with gzip.open(stream) as unpacked:
                return _from_log(unpacked, label)  # type: ignore[arg-type]
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{file} is a damaged gzip file ({error}). Unpack what remains, and give that.") from None


def _from_log(stream: BinaryIO, label: str) -> Recording:
    from perfdoctor.logs.read import read

    reading = read(stream, label)
    if not reading.runs:
        raise UserError(
            f"{label} is neither a recording nor a log: it has no llama.cpp output in it, so nothing was checked. "
            "llama.cpp logs to standard error: save it with `COMMAND > run.log 2>&1`, and add `-lv 4` on recent builds."
        )
    created = datetime.now(timezone.utc).isoformat(timespec="seconds")
    return Recording("logs", created=created, finished=True, runs=reading.runs, notes=reading.notes)
