"""Runs perfdoctor as a user does, with nvidia-smi and NVML read beside it."""

import json
import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.gpu.smi import Reading, readings_in, watch_command
from benchmarks.gpu.work import Words, Work

Json = dict[str, Any]


@dataclass
class Measured:
    result: Json
    slices: list[Json] = field(default_factory=list)  # each with `written`, its wall-clock time, if that was seen
    smi: list[Reading] = field(default_factory=list)


def perfdoctor(work: Work, arguments: Words) -> Measured:
    recording, output = work.file("recordings", work.step), work.file("logs", f"{work.step}.json")
    smi, clock = (work.file("readings", f"{work.step}-{name}") for name in ("nvidia-smi.csv", "clock.json"))
    shutil.rmtree(recording, ignore_errors=True)
    written: dict[int, float] = {}

    def note_growth() -> None:
        # A recording knows the wall clock only to the second, so take it from the file system as slices are appended.
        with suppress(FileNotFoundError):
            status = (recording / "slices.jsonl").stat()
            written.setdefault(status.st_size, status.st_mtime)

    with ExitStack() as beside:
        beside.callback(lambda: clock.write_text(json.dumps(written)))
        if work.card:
            nvml_log: Words = [work.python(), "-m", "benchmarks.gpu.nvml_log", str(work.card.index)]
            beside.enter_context(work.started(watch_command(work.card), smi))
            beside.enter_context(work.started(nvml_log, work.file("readings", f"{work.step}-nvml.jsonl")))
        command = [work.python(), "-m", "perfdoctor", *arguments, "--json", "--out", recording]
        work.call(command, output, codes=(0, 1, 3), meanwhile=note_growth)
    if not output.stat().st_size:
        raise RuntimeError(f"perfdoctor gave no result: {work.last_words()}")
    return Measured(
        json.loads(output.read_text()),
        _slices(recording / "slices.jsonl", written),
        readings_in(smi.read_text()) if work.card else [],
    )


def _slices(path: Path, written: dict[int, float]) -> list[Json]:
    items, size = [], 0
    for line in path.read_bytes().splitlines(keepends=True):
        size += len(line)
        items.append(json.loads(line) | ({"written": written[size]} if size in written else {}))
    return items
