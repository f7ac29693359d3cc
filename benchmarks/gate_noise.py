"""Noise recorded from an engine against itself, and new recordings drawn from it whose true ratio is known."""

import json
import random
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from perfdoctor.analysis.figures.readings import pair_up, readings
from perfdoctor.record.gate import BASELINE, CANDIDATE
from perfdoctor.record.recording import Answer, Load, Recording, Run, Slice

SIDES = (BASELINE, CANDIDATE)


def save_noise(recording: Recording, path: Path) -> None:
    """A visit is its seconds, each side's peak MiB, and for each block both token times and both first-token times.

    Times are in microseconds. A first token that came from the cache is 0.
    """
    pairs = pair_up(*(readings(recording, name, "gen_tps", "compare") for name in SIDES))
    peaks = {load.process: load.peak_memory_mib for run in recording.runs for load in run.loads}
    visits, ended = [], 0.0
    for _, members in groupby(pairs, key=lambda pair: pair[0].slice.visit):
        blocks = [[reading.slice for reading in pair] for pair in members]
        began, ended = ended, max(piece.at + piece.answer.times[-1] for piece in blocks[-1])
        times = [
            [round(1e6 * (piece.answer.token_seconds or 0)) for piece in block]
            + [round(1e6 * piece.answer.times[0]) * piece.fresh for piece in block]
            for block in blocks
        ]
        memory = [round(peaks.get(piece.process) or 0, 1) for piece in blocks[0]]
        visits.append({"seconds": round(ended - began, 2), "mib": memory, "blocks": times})
    host, run = recording.host, recording.runs[0]
    source = f"{run.engine}, {run.facts.model_name}, {run.facts.n_threads} threads"
    source += f", {host.cpu_name} with {host.logical_cpus} CPUs" if host else ""
    lines = ",\n".join(json.dumps(visit, separators=(",", ":")) for visit in visits)
    path.write_text(f'{{"source": {json.dumps(source)}, "visits": [\n{lines}\n]}}\n', encoding="utf-8")


def replay(
    visits: list[dict[str, Any]], seed: int, budget: float, ratio: float = 1.0
) -> Iterator[tuple[Recording, float]]:
    """One growing recording and its clock, after each block. The candidate's true rate is `ratio` of the baseline's.

    Whole visits are drawn, which keeps what a process and a bad stretch do to neighbouring slices. A coin decides
    which recorded side plays the candidate, which removes any real difference between them.
    """
    rng = random.Random(seed)
    recording = Recording("gate", runs=[Run(name, "llama-server") for name in SIDES])
    clock, process = 0.0, 0
    while True:
        visit, columns, process = rng.choice(visits), rng.sample((0, 1), 2), process + 1
        for run in recording.runs:
            run.loads.append(Load("compare", process, clock, 0.0))
        for times in visit["blocks"]:
            clock += visit["seconds"] / len(visit["blocks"])
            block = len(recording.slices)
            for name, column in zip(SIDES, columns, strict=True):
                first = times[2 + column] / 1e6
                token = times[column] / 1e6 / (ratio if name == CANDIDATE else 1)
                answer = Answer([first or 1.0, (first or 1.0) + token], [1, 1])
                recording.slices.append(
                    Slice(name, "compare", block, process, clock, 2, answer, first > 0, visit=process)
                )
            if clock >= budget:
                break
            yield recording, clock
        for run, column in zip(recording.runs, columns, strict=True):
            run.loads[-1].peak_memory_mib = visit["mib"][column] or None
        if clock >= budget:
            yield recording, clock
            return
