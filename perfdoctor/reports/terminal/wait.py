"""The split of the wait, as bars."""

from collections.abc import Iterator

from rich.text import Text

from perfdoctor.record.result import Result
from perfdoctor.record.wait import spoken
from perfdoctor.reports.terminal.findings import Detail, Line, text_line
from perfdoctor.reports.wait import parts_of, speed_sentences

_EIGHTHS = " ▏▎▍▌▋▊▉"
_WIDTH, _NARROW_WIDTH = 18, 8


def wait_lines(result: Result, detail: Detail, columns: int, blocks: bool) -> Iterator[Line]:
    parts = parts_of(result) if detail >= Detail.BRIEF else []
    width = _WIDTH if columns >= 80 else _NARROW_WIDTH
    for part in parts if len(parts) > 1 else []:
        whole, rest = divmod(max(1, round(8 * width * part.seconds / max(each.seconds for each in parts))), 8)
        bar = "█" * whole + _EIGHTHS[rest].strip() if blocks else "#" * whole
        figures = (f"{part.label:<12}", (f"{bar:<{width}}", "cyan"), f" {spoken(part.seconds):>8}  ")
        yield 2, Text.assemble(*figures, (part.detail if columns >= 80 else "", "dim")), False
    # A measurement has its ceiling.
    if not any(run.gen_tps for run in result.runs):
        for sentence in speed_sentences(result, None if detail == Detail.ALL else 1):
            yield text_line(sentence, "dim")
