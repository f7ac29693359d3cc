"""llama-bench's JSON, JSONL and CSV as entries of a history."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import PureWindowsPath

from perfdoctor.history.dates import dates_of
from perfdoctor.logs.rules.bench import QUANTISATION
from perfdoctor.logs.text.sheets import sheet_rows
from perfdoctor.record.history import Entry, Figures, History, Side, Traits
from perfdoctor.record.scrub import without_secrets

_MACHINE = {"gpu_info": "gpus", "cpu_info": "cpu"}
_NO_SETTINGS = {*_MACHINE, "build_commit", "build_number", "n_prompt", "n_gen", "n_depth", "test_time"}
_NO_SETTINGS |= {"model_filename", "model_type", "model_size", "model_n_params"}
_NO_SETTINGS |= {f"{figure}_{unit}" for figure in ("avg", "stddev", "samples") for unit in ("ns", "ts")}
_MAY_NAME_SERVERS = ("rpc_servers", "devices", "gpu_info")
_ADDRESS = re.compile(r"[\w.-]{1,255}:\d{2,5}\b")
# A result has no object inside it, so one that a killed llama-bench left open cannot swallow the next.
_OBJECT = re.compile(r'\{[^{}"]*(?:"[^"\\\n]*(?:\\.[^"\\\n]*)*"[^{}"]*)*\}?')
# Below this, a build's number is a shallow clone's or a packager's count, and says nothing of its age.
_LEAST_BUILD = 1000


@dataclass
class Row:
    cells: Traits
    date: str = ""


def is_bench(text: str) -> bool:
    return re.search(r"(?i)avg[_ ]ts", text) is not None


def bench_rows(text: str, name: str) -> tuple[list[Row], list[str]]:
    """Return the results of one file, and a warning if some could not be read."""
    rows: list[Row] = []
    damaged: list[int] = []
    if re.search(r'"avg_ts"\s*:', text):
        for start, cells in _objects(text):
            if cells and _rate(cells):
                rows.append(Row(cells))
            else:
                damaged.append(start)
        damaged[:1] = [text.count("\n", 0, start) + 1 for start in damaged[:1]]
    else:
        for number, cells in sheet_rows(text):
            if cells and _rate(cells):
                rows.append(Row(cells))
            else:
                damaged.append(number)
    for row, date in zip(rows, dates_of([row.cells.get("test_time", "") for row in rows], name), strict=True):
        row.date = date
    more = f", as are {len(damaged) - 1} more" if len(damaged) > 1 else ""
    return rows, [
        f"{name}, line {line}: this result is cut short or has no rate, and is left out{more}." for line in damaged[:1]
    ]


def bench_history(rows: list[Row]) -> History:
    """Return the results in the order of their builds, or else of their times. One that is there twice counts once."""
    distinct = {_identity(row): row for row in rows}
    rows = sorted(distinct.values(), key=lambda row: (row.date, _count(row.cells, "build_number")))
    if all(_count(row.cells, "build_number") >= _LEAST_BUILD for row in rows):
        rows.sort(key=lambda row: _count(row.cells, "build_number"))
    # A column that a later build added is taken to have had its first value all along.
    firsts = dict(chain.from_iterable(row.cells.items() for row in reversed(rows)))
    usual = {column: text for column, text in firsts.items() if column in _MACHINE or column not in _NO_SETTINGS}
    usual |= {"tensor_split": ""}
    return History([_entry(usual | row.cells, row.date, place) for place, row in enumerate(rows)])


def _identity(row: Row) -> object:
    """Without a time, two equal rows may well be two measurements."""
    return frozenset((row.cells | {"test_time": row.date}).items()) if row.date else id(row)


def _objects(text: str) -> Iterator[tuple[int, Traits | None]]:
    """Yield each result with its offset. Arrays may follow one another, with the engine's log between them."""
    for found in _OBJECT.finditer(text):
        if '"build_' not in found[0] and '"avg_ts"' not in found[0]:
            continue
        try:
            data = json.loads(found[0])
        except (ValueError, RecursionError):
            yield found.start(), None
            continue
        cells = {column: _as_text(value) for column, value in data.items() if type(value) in (str, int, float, bool)}
        if not cells.get("tensor_split", "").strip("0."):
            cells.pop("tensor_split", None)
        yield found.start(), cells


def _as_text(value: object) -> str:
    """Return a value as the CSV has it."""
    if type(value) is bool or (type(value) is float and value.is_integer()):
        return str(int(value))
    return str(value)


def _rate(cells: Traits) -> float | None:
    try:
        rate = float(cells.get("avg_ts", ""))
    except ValueError:
        return None
    return rate if 1e-9 < rate < 1e12 and math.isfinite(rate) else None


def _count(cells: Traits, column: str) -> int:
    text = cells.get(column, "")
    return int(text) if text.isdecimal() and len(text) < 20 else 0


def _entry(cells: Traits, date: str, place: int) -> Entry:
    cells = cells | {column: _ADDRESS.sub("HOST", cells[column]) for column in _MAY_NAME_SERVERS if column in cells}
    prompt, generated, depth = (_count(cells, column) for column in ("n_prompt", "n_gen", "n_depth"))
    test = "+".join([f"pp{prompt}"] * bool(prompt) + [f"tg{generated}"] * bool(generated)) + f" @ d{depth}" * bool(
        depth
    )
    figures: Figures = {
        "total_tps" if prompt and generated else "prompt_tps" if prompt else "gen_tps": _rate(cells) or 1
    }
    build = {"build": cells.get("build_number", ""), "commit": cells.get("build_commit", "")}
    build = {name: text for name, text in build.items() if text not in ("", "0", "unknown")}
    settings = {column: text for column, text in cells.items() if text and column not in _NO_SETTINGS}
    label = build.get("commit") or build.get("build") or date or str(place + 1)
    entry = Entry(str(place), date, label, Side(build, settings, figures), workload={"test": test})
    entry.machine = {name: cells[column] for column, name in _MACHINE.items() if cells.get(column)}
    entry.model = dict(_model(cells.get("model_type", ""), cells.get("model_filename", "")))
    return entry


@lru_cache(maxsize=256)
def _model(kind: str, path: str) -> Traits:
    file = without_secrets(PureWindowsPath(path).name)
    at = found.start() if (found := QUANTISATION.search(kind)) else len(kind)
    model = {"name": kind[:at].strip(), "quantisation": kind[at:], "file": file}
    return {name: text for name, text in model.items() if text}
