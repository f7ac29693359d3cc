"""The tables of llama-bench and llama-batched-bench. A cell stays if it parses as what its column holds."""

import re
from collections.abc import Collection

from perfdoctor.logs.rules.rule import NUMBER
from perfdoctor.reports.privacy.kinds import BUFFER, COUNTS, Kind, kind_of, list_of
from perfdoctor.reports.privacy.values import Values

_FIGURE = re.compile(NUMBER)
_COLUMNS: dict[str, Kind] = {
    "size": re.compile(rf"{NUMBER} [MG]iB"),
    "params": re.compile(rf"{NUMBER} [MB]"),
    "backend": list_of(BUFFER.pattern),
    "test": re.compile(r"(?:pp ?\d{1,7})?\+?(?:tg ?\d{1,7})?(?: ?@ ?(?:d|pp)\d{1,7})?"),
    "t/s": re.compile(rf"{NUMBER}(?: ± {NUMBER})?"),
    **dict.fromkeys(("PP", "TG", "B", "N_KV", "fitt", "nopo"), COUNTS),
    **dict.fromkeys(("T_PP s", "S_PP t/s", "T_TG s", "S_TG t/s", "T s", "S t/s"), _FIGURE),
}
_SIZE_AND_TYPE = re.compile(
    r"(?:[\d.x?]{1,8}[MB](?:\.A[\d.]{1,5}B)? )?(?:all )?"
    r"(?:B?F16|F32|MXFP4|[IT]?Q\d_[A-Z\d_]{1,5})(?: MoE| - (?:Small|Medium|Large|[\d.]{1,6} bpw))?"
)
_RULER = re.compile(r"[-|: ]+")


class Tables:
    def __init__(self, values: Values, known: Collection[str]) -> None:
        """`known` holds the names and architectures of the models that were run."""
        self._values, self._known = values, known
        self._headers: dict[int, list[str]] = {}  # the latest with each number of cells

    def line(self, text: str) -> str | None:
        """Return a header, or a row under one, as it is shown. None is for any other line."""
        if not text.startswith("|"):
            return None
        cells = [cell.strip() for cell in text.strip("|").split("|")]
        header = self._headers.get(len(cells))
        if (cells[0] == "model" and "t/s" in cells) or (cells[:2] == ["PP", "TG"] and "S_PP t/s" in cells):
            self._headers[len(cells)] = cells
            shown = [cell if cell in _COLUMNS else self._values.name(cell) for cell in cells]
        elif header and _RULER.fullmatch(text):
            return text
        elif header and _is_measured(dict(zip(header, cells, strict=True))):
            shown = [self._cell(column, cell) for column, cell in zip(header, cells, strict=True)]
        else:
            return None
        return text if shown == cells else f"| {' | '.join(shown)} |"

    def _cell(self, column: str, cell: str) -> str:
        if column == "model":
            architecture, _, rest = cell.partition(" ")
            is_known = cell in self._known or (architecture in self._known and _SIZE_AND_TYPE.fullmatch(rest))
            return cell if is_known else self._values.removed(cell)
        return self._values.text(_COLUMNS.get(column) or kind_of(column), cell)


def _is_measured(row: dict[str, str]) -> bool:
    if "test" in row:
        return row["test"].startswith(("pp", "tg"))
    return bool(re.fullmatch(r"\d+\.\d+", row.get("S_PP t/s", "")))
