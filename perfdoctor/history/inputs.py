"""The files that `history` is given, as one history."""

from pathlib import Path

from perfdoctor.history.bench import Row, bench_history, bench_rows, is_bench
from perfdoctor.history.file import is_history, joined, parse_history, text_of
from perfdoctor.history.table import table_history
from perfdoctor.record.errors import UserError
from perfdoctor.record.history import History
from perfdoctor.record.store import is_recording


def read_histories(paths: list[Path]) -> History:
    """Read histories, recordings, llama-bench's results and plain tables, in any mixture."""
    own: list[History] = []
    others: list[History] = []
    rows: list[Row] = []
    for path in paths:
        if is_recording(path):
            from perfdoctor.history.own import history_of_recording

            own.append(history_of_recording(path))
            continue
        if path.is_dir():
            raise UserError(f"{path} is a folder that holds no recording. Give the files in it, as in {path / '*'}.")
        text = text_of(path)
        if is_history(text):
            own.append(parse_history(text, str(path)))
        elif is_bench(text):
            found, warnings = bench_rows(text, str(path))
            rows += found
            others.append(History(warnings=warnings))
        elif table := table_history(text, str(path)):
            others.append(table)
        elif not text.strip():
            # A build that crashed leaves llama-bench's output empty.
            others.append(History(warnings=[f"{path} is empty, and is left out."]))
        else:
            raise UserError(
                f"{path} is not a history. Give a file from `gate --history`, llama-bench's output under `-o json`, "
                "`-o jsonl` or `-o csv`, or a CSV with columns such as commit and tps."
            )
    whole = joined(own)
    for history in [*others, bench_history(rows)]:
        whole.entries += history.entries
        whole.warnings += history.warnings
    return whole
