"""A plain CSV of speeds by commit, as a project's own CI keeps one, as entries of a history."""

import csv
import re
from collections.abc import Iterator

from perfdoctor.history.dates import dates_of
from perfdoctor.record.errors import UserError
from perfdoctor.record.history import Entry, History, Side, Traits
from perfdoctor.record.recording import Metric
from perfdoctor.record.scrub import without_secrets

_LABELS = ("label", "commit", "sha", "revision", "version", "build")
_DATES = ("date", "time", "timestamp")
_MACHINES = ("device", "gpu", "cpu", "machine", "runner", "host")
# A column is a figure if its title has one of these words, and the first that fits says which.
_FIGURES: dict[Metric, set[str]] = {
    "ttft_ms": {"ttft"},
    "peak_memory_mib": {"mib"},
    "prompt_tps": {"pp"},
    "gen_tps": {"tps", "t/s", "tok/s", "tokens/s", "tg"},
}
_SCATTER = {"std", "stddev", "stdev", "sd", "err", "error", "var", "variance", "ci", "delta", "diff", "change"}
_MISSING = ("", "-", "n/a", "na", "nan", "null", "none", "#n/a")
_NUMBER = re.compile(r"(?:\d{1,3}(?:[,.'\s]\d{3}){1,3}|\d{1,12})(?:[.,]\d{1,20})?(?:[Ee][+-]?0?\d)?")
_LINES_ABOVE_A_HEADER = 20

_Rows = list[tuple[int, Traits]]  # each with the number of its line


def table_history(text: str, name: str) -> History | None:
    """Return None if no line is such a table's header."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for start, line in enumerate(lines[:_LINES_ABOVE_A_HEADER]):
        for delimiter in ",;\t|":
            columns = ["_".join(cell.lower().split()) for cell in line.replace('"', "").split(delimiter)]
            if set(columns) & {*_LABELS, *_DATES} and any(map(_metric, columns)):
                return _history(columns, list(_rows(lines, start, delimiter, columns, name)), name)
    return None


def _words(column: str) -> set[str]:
    return set(re.split(r"[^a-z/]+", column))


def _metric(column: str) -> Metric | None:
    words = _words(column)
    if words & _SCATTER:
        return None
    return next((metric for metric, telling in _FIGURES.items() if words & telling), None)


def _rows(lines: list[str], start: int, delimiter: str, columns: list[str], name: str) -> Iterator[tuple[int, Traits]]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        header = next(reader)
        for cells in reader:
            number = start + reader.line_num
            if any(cells[len(columns) :]):
                raise UserError(f"{name}, line {number} has more cells than its header. Put quotes around a cell.")
            row = {column: cell.strip() for column, cell in zip(columns, cells, strict=False) if column}
            if cells != header:
                yield number, {column: cell for column, cell in row.items() if cell.lower() not in _MISSING}
    except csv.Error as error:
        raise UserError(f"{name}, line {start + reader.line_num} is no CSV ({error}). Mend that line.") from None


def _history(columns: list[str], rows: _Rows, name: str) -> History:
    figures = {column: metric for column in columns if (metric := _metric(column))}
    label_column = next((column for column in (*_LABELS, *_DATES) if column in columns), "")
    date_column = next((column for column in _DATES if column in columns), "")
    # A row of totals has no label, and a remark has no figure.
    rows = [(number, row) for number, row in rows if label_column in row and row.keys() & figures.keys()]
    dates = dates_of([row.get(date_column, "") for _, row in rows], name)
    others = [column for column in columns if column not in (*figures, *_LABELS, *_DATES, "")]
    others = [column for column in others if not _words(column) & _SCATTER]
    # A column that is new in most rows, such as a commit's title, describes no set-up.
    others = [column for column in others if len({row.get(column) for _, row in rows}) <= max(2, len(rows) / 2)]
    has_decimal_comma = _has_decimal_comma([row[column] for _, row in rows for column in figures if column in row])
    entries = []
    for (number, row), date in zip(rows, dates, strict=True):
        traits = {column: without_secrets(row[column]) for column in others if column in row}
        machine = {column: traits.pop(column) for column in _MACHINES if column in traits}
        model = {"name": traits.pop("model")} if "model" in traits else {}
        driver = {"driver": traits.pop("driver")} if "driver" in traits else {}
        build = {column: row[column] for column in _LABELS if column in row}
        for column in (column for column in figures if column in row):
            # Such tables hold 0 for a run that failed.
            if value := _number(row[column], has_decimal_comma, f"{name}, line {number}"):
                side = Side(build, traits, {figures[column]: value})
                work = {"column": column}
                entries.append(Entry(f"{number} {column}", date, row[label_column], side, machine, driver, model, work))
    if all(dates):
        # Rows of one day keep their order, which runs backwards in a table with the newest first.
        entries = sorted(entries[::-1] if dates and dates[0] > dates[-1] else entries, key=lambda entry: entry.date)
    return History(entries)


def _has_decimal_comma(texts: list[str]) -> bool | None:
    """Return None if no figure shows it, as 1,234 and 1.234 do not."""
    for text in texts:
        if (found := re.search(r"([.,])(\d{1,2}$|\d{4,}$|\d+[Ee])", text)) or (found := re.search(r"^0([.,])", text)):
            return found[1] == ","
    return None if any("," in text for text in texts) else False


def _number(text: str, has_decimal_comma: bool | None, where: str) -> float:
    if not _NUMBER.fullmatch(text) or (has_decimal_comma is None and "," in text):
        raise UserError(f"{where}: {text[:40]!r} is not plainly a number. Write it like 1234.5, or leave it empty.")
    grouping = "." if has_decimal_comma else ","
    digits = re.sub(rf"[{grouping}'\s]", "", text).replace(",", ".")
    is_grouped = grouping not in text or re.match(rf"\d{{1,3}}[{grouping}]\d{{3}}(?!\d)", text)
    if digits.count(".") > 1 or not is_grouped:
        raise UserError(f"{where}: {text!r} has another decimal mark than the rest. Write them all like 1234.5.")
    return float(digits)
