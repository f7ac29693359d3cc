"""llama-bench's CSV, as it writes it or as a spreadsheet saves it again, turned into one line a row."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from perfdoctor.logs.text.frames import frame_end

_DELIMITER = re.compile(r"[a-z]\"? ?([,;\t]) ?\"?[a-z]", re.IGNORECASE)
_COUNTS = ("model_size", "model_n_params", "build_number", "n_batch", "n_ubatch", "n_prompt", "n_gen", "n_depth")
_GROUPED = re.compile(r"\d{1,3}(?:[,.'\s]\d{3}){1,6}")
_FIGURE = re.compile(r"-?\d{1,20}(?:[.,]\d{1,20})?(?:[Ee]\+?\d{1,2})?")
_WHOLE = re.compile(r"(-?\d{1,20})[.,]0{1,9}")
_LONGEST = 6000


def with_rows(texts: Iterable[str]) -> Iterator[str]:
    """Rows can go on for several blocks after their header."""
    sheet = _Sheet()
    for text in texts:
        if _names(text, "ns") or (sheet.columns and sheet.delimiter in text):
            sheet.rows = 0
            text = "\n".join(map(sheet.read, text.split("\n")))
            sheet.columns = sheet.columns if sheet.rows else []
        yield text


def sheet_rows(text: str) -> Iterator[tuple[int, dict[str, str] | None]]:
    """Yield each result with the number of its line, and None for a result that is cut short."""
    sheet = _Sheet()
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        if len(line) <= _LONGEST and not sheet.take_header(line) and (row := sheet.row(line)):
            yield number, _as_result(row)


class _Sheet:
    def __init__(self) -> None:
        self.columns: list[str] = []
        self.delimiter = ","
        self.rows = 0

    def read(self, line: str) -> str:
        if len(line) > _LONGEST:
            return line
        if self.take_header(line):
            self.rows += 1
            return "bench_header: csv"
        if not (row := self.row(line)) or not (cells := _as_result(row)):
            return line
        self.rows += 1
        pairs = (f"{name}={json.dumps(cell, ensure_ascii=False)}" for name, cell in cells.items())
        return f"bench_row: {' '.join(pairs)}"

    def take_header(self, line: str) -> bool:
        """Return whether the line is a header, whose columns then hold for the next lines."""
        if not (_names(line, "ns") and _names(line, "ts") and "{" not in line and (found := _DELIMITER.search(line))):
            return False
        self.delimiter = found[1]
        self.columns = [cell.lower().replace(" ", "_") for cell in self._cells(line)]
        return True

    def row(self, line: str) -> dict[str, str] | None:
        """Return the cells by column, or None for a remark, an empty row or a row of totals."""
        if not self.columns or line.count(self.delimiter) < len(self.columns) // 2:
            return None
        row = {name: cell for name, cell in zip(self.columns, self._cells(line), strict=False) if name.isidentifier()}
        return None if row.get("model_type") == row.get("model_filename") == "" else row

    def _cells(self, line: str) -> list[str]:
        start = 0 if line.startswith(self.delimiter) else frame_end(line)
        with suppress(csv.Error):
            cells = next(csv.reader([line[start:]], delimiter=self.delimiter, skipinitialspace=True), [])
            return [cell.strip() for cell in cells]
        return []


def _as_result(row: dict[str, str]) -> dict[str, str] | None:
    """Return the cells as llama-bench spells them, or None if they give no rate."""
    row = row | {name: _count(row[name]) for name in (*_COUNTS, "avg_ns") if name in row}
    if not (rate := _rate(row)):
        return None
    # A spreadsheet writes the default, 0.00, in its own way.
    if not row.get("tensor_split", "").strip("0.,"):
        row.pop("tensor_split", None)
    return {name: _plain(cell) for name, cell in row.items()} | {"avg_ts": f"{rate:.6f}"}


def _names(text: str, unit: str) -> bool:
    """Whether it holds the column avg_ns or avg_ts, however its title was restyled."""
    lower = text.lower()
    return f"avg_{unit}" in lower or f"avg {unit}" in lower


@lru_cache(maxsize=1024)
def _count(cell: str) -> str:
    """From 2,163,200, 2.163.200 or 2,16E+06."""
    if _GROUPED.fullmatch(cell):
        return re.sub(r"\D", "", cell)
    return f"{float(cell.replace(',', '.')):.0f}" if _FIGURE.fullmatch(cell) else cell


@lru_cache(maxsize=1024)  # most cells repeat from row to row
def _plain(cell: str) -> str:
    return whole[1] if (whole := _WHOLE.fullmatch(cell)) else cell


def _rate(row: dict[str, str]) -> float | None:
    """6.114 can be six or six thousand, so the cell gives the digits, and the row's own time the magnitude."""
    digits = re.sub(r"[,.'\s]", "", row.get("avg_ts", "").upper().partition("E")[0])
    counts = [row.get(name, "") for name in ("n_prompt", "n_gen", "avg_ns")]
    if not all(text.isdecimal() and len(text) < 20 for text in (digits, *counts)):
        return None
    prompt, generated, nanoseconds = map(int, counts)
    if not (int(digits) and nanoseconds and prompt + generated):
        return None
    return int(digits) * 10.0 ** round(math.log10((prompt + generated) * 1e9 / nanoseconds / int(digits)))
