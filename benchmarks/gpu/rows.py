"""The table of expected against got."""

import textwrap
from collections import Counter
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Literal

_WIDTHS = (11, 26, 34, 56)


@dataclass
class Row:
    check: str
    expected: str
    got: str
    result: Literal["pass", "FAIL", "not checked"]


def judged(check: str, expected: str, got: str, holds: bool) -> Row:
    return Row(check, expected, got, "pass" if holds else "FAIL")


def unchecked(row: Row, reason: str) -> Row:
    """What was seen stays in the table, but counts for nothing."""
    return replace(row, got=f"{reason}; seen: {row.got}", result="not checked")


def table(rows: list[Row]) -> str:
    lines = []
    for cells in [("result", "check", "expected", "got"), *((r.result, r.check, r.expected, r.got) for r in rows)]:
        wrapped = [textwrap.wrap(c, w, break_on_hyphens=False) for c, w in zip(cells, _WIDTHS, strict=True)]
        for parts in zip_longest(*wrapped, fillvalue=""):
            lines.append("  ".join(part.ljust(width) for part, width in zip(parts, _WIDTHS, strict=True)).rstrip())
    count = Counter(row.result for row in rows)
    return "\n".join(
        [*lines, "", f"{count['pass']} passed, {count['FAIL']} failed, {count['not checked']} not checked"]
    )
