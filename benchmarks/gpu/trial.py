"""Takes the steps in turn for as long as a command may last, and keeps what each one found."""

import json
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.gpu.results import leave
from benchmarks.gpu.rows import Row, judged, table
from benchmarks.gpu.work import OutOfTime, Work

UNFINISHED = 3


@dataclass
class Step:
    name: str
    do: Callable[[Work], list[Row]]
    limit: float | None  # seconds. A step without one takes what is left, and the next command goes on with it.
    needs: tuple[str, ...] = ()


def run(work: Work, steps: list[Step], asked: list[str], seconds: float, out: Path) -> int:
    """Steps that are asked for by name are taken again. With none, every step is taken that has no result yet."""
    ends, state = time.monotonic() + seconds, work.file("logs", "rows.json")
    saved = json.loads(state.read_text()) if state.exists() else {}
    done = {name: [Row(**row) for row in rows] for name, rows in saved.items() if name not in asked}

    def keep() -> None:
        state.write_text(json.dumps({name: [asdict(row) for row in rows] for name, rows in done.items()}, indent=1))
        leave(work.folder, out, table(_rows(steps, done)))

    def unmet(step: Step) -> bool:
        return any(not _passed(done.get(name)) for name in step.needs)

    needed = {name for step in steps for name in step.needs}
    # Nothing can go on until a failed build is mended, so that is tried again.
    waiting = [s for s in steps if s.name not in done or (s.name in needed and not _passed(done[s.name]))]
    chosen = [step for step in waiting if step.name in asked or not asked]
    try:
        for step in chosen:
            done.pop(step.name, None)
            if unmet(step) or time.monotonic() + (step.limit or 0) > ends:
                continue
            if rows := _take(work, step, ends):
                done[step.name] = rows
            keep()
    finally:
        keep()
    rows = _rows(steps, done)
    print(table(rows), flush=True)
    if any(step.name not in done and not unmet(step) for step in chosen):
        print("Time is up. The same command goes on from here.", file=sys.stderr)
        return UNFINISHED
    return int(any(row.result == "FAIL" for row in rows) or any(map(unmet, chosen)))


def _take(work: Work, step: Step, ends: float) -> list[Row] | None:
    began = time.monotonic()
    work.step, work.deadline = step.name, began + step.limit if step.limit else ends
    print(f"{step.name} ... ", end="", file=sys.stderr, flush=True)
    rows = None
    try:
        rows = step.do(work)
    except OutOfTime:
        if step.limit:
            rows = [judged(step.name, f"ends within {step.limit:.0f} s", "it was stopped", False)]
    except Exception as error:
        with open(work.log, "a") as log:
            traceback.print_exc(file=log)
        rows = [judged(step.name, "no error", f"{type(error).__name__}: {error}", False)]
    outcome = ", ".join(row.result for row in rows) if rows else "unfinished"
    print(f"{time.monotonic() - began:.0f} s: {outcome}", file=sys.stderr, flush=True)
    return rows


def _passed(rows: list[Row] | None) -> bool:
    return bool(rows) and all(row.result == "pass" for row in rows or [])


def _rows(steps: list[Step], done: dict[str, list[Row]]) -> list[Row]:
    rows = []
    for step in steps:
        lacking = [name for name in step.needs if not _passed(done.get(name))]
        reason = f"needs {' and '.join(lacking)}" if lacking else "not run yet"
        rows += done.get(step.name) or [Row(step.name, "", reason, "not checked")]
    return rows
