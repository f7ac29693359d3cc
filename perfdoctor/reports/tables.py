"""A result and its recording as flat tables, with the JSON's names for columns."""

import csv
import io
import json
from dataclasses import dataclass
from typing import Any

from perfdoctor.record.facts import Facts
from perfdoctor.record.finding import Finding
from perfdoctor.record.recording import Recording, RoundRequest
from perfdoctor.record.result import Result, RunSummary
from perfdoctor.record.samples import Sample
from perfdoctor.record.scrub import without_secrets
from perfdoctor.record.series import Point, Step, Timeline
from perfdoctor.reports.escape import csv_cell
from perfdoctor.reports.json_output import json_value
from perfdoctor.reports.json_schema import key_types


@dataclass
class Table:
    columns: dict[str, Any]  # each with its type
    rows: list[dict[str, Any]]  # a missing key is unknown


def runs_table(result: Result) -> Table:
    spread = {"token_ms": dict.fromkeys(("p50", "p90", "p99", "max"), float), "facts": key_types(Facts)}
    columns = {key: hint for key, hint in key_types(RunSummary).items() if key not in spread}
    columns |= {f"{outer}.{key}": hint for outer, keys in spread.items() for key, hint in keys.items()}
    runs = json_value(result.runs)
    return Table(columns, [run | {f"{o}.{key}": run[o][key] for o in spread for key in run[o]} for run in runs])


def findings_table(result: Result) -> Table:
    return Table(key_types(Finding), json_value(result.findings))


def samples_table(recording: Recording) -> Table:
    rows = [row | {"run": row["run"] and without_secrets(row["run"])} for row in json_value(recording.samples)]
    return Table(key_types(Sample), rows)


def tokens_table(recording: Recording) -> Table:
    columns: dict[str, Any] = {"run": str, "stage": str, "kind": str, "block": int, "process": int, "fresh": bool}
    columns |= {
        "at": float,
        "chunk": int,
        "tokens": int,
        "seconds": float,
        "token_ms": float,
        "client": int,
        "turn": int,
    }
    rows = []
    for piece in recording.slices:
        own = (without_secrets(piece.run), piece.stage, piece.kind, piece.block, piece.process, piece.fresh)
        for request in piece.round or [RoundRequest(1, 1, 0.0, piece.answer)]:
            times = request.answer.times
            for chunk, tokens in enumerate(request.answer.tokens):
                wait = 1000 * (times[chunk] - times[chunk - 1]) / tokens if chunk and tokens > 0 else None
                row = (*own, piece.at + request.at, chunk, tokens, times[chunk], wait, request.client, request.turn)
                rows.append(dict(zip(columns, row, strict=True)))
    return Table(columns, rows)


def points_table(timeline: Timeline) -> Table:
    rows = [
        {"series": series.name, "metric": series.metric} | point
        for series in timeline.series
        for point in json_value(series.points)
    ]
    return Table({"series": str, "metric": str} | key_types(Point), rows)


def steps_table(timeline: Timeline) -> Table:
    rows = []
    for series in timeline.series:
        for move in series.moves:
            rows.append(
                {"series": series.name, "metric": series.metric, "kind": series.kind_of(move)} | json_value(move)
            )
    return Table({"series": str, "metric": str, "kind": str} | key_types(Step), rows)


def as_csv(table: Table) -> str:
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(table.columns)
    writer.writerows([_cell(row.get(column)) for column in table.columns] for row in table.rows)
    return output.getvalue()


def _cell(value: Any) -> Any:
    value = json.dumps(value) if isinstance(value, list | dict) else value
    return csv_cell(value) if isinstance(value, str) else value
