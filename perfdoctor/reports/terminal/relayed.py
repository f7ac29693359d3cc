"""Relayed traffic in a terminal: a row a client, and a line a request."""

from collections.abc import Mapping

from rich.table import Table
from rich.text import Text

from perfdoctor.record.number import number
from perfdoctor.record.relayed import ClientTraffic, Relayed, why_missed
from perfdoctor.record.result import Result
from perfdoctor.record.wait import spoken
from perfdoctor.reports.escape import plain
from perfdoctor.reports.phrases import duration

CLIENT_COLUMNS = ("requests", "queue", "1st token", "p95", "cached", "t/s", "misses")
_LAYOUT = "{:>5}  {:<10}{:>9}{:>11}{:>9}{:>8}{:>8}{:>8}  {}"
REQUESTS_HEADING = _LAYOUT.format("", "", "queue", "1st token", "prompt", "cached", "tokens", "t/s", "").rstrip()


def client_row(traffic: ClientTraffic) -> list[str]:
    return [
        f"{traffic.count:,}" + (f" ({traffic.failed} failed)" if traffic.failed else ""),
        _queue(traffic.queue_ms),
        duration(traffic.ttft_p50_ms),
        duration(traffic.ttft_p95_ms),
        _share(traffic.cached_share, traffic.estimated),
        number(traffic.gen_tps),
        f"{sum(tally.count for tally in traffic.misses.values()):,}",
    ]


def clients_table(clients: Mapping[str, ClientTraffic | None]) -> Table | None:
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    table.add_column("", overflow="fold", max_width=28)
    for name in CLIENT_COLUMNS:
        table.add_column(name, justify="right", overflow="fold")
    for name, traffic in clients.items():
        if traffic:
            table.add_row(Text(plain(name), "bold"), *client_row(traffic))
    return table if table.row_count else None


def requests_table(result: Result) -> Text | None:
    rows = [(each, run.name) for run in result.runs if run.traffic for each in run.traffic.requests]
    lines = [request_lines(name, each) for each, name in sorted(rows, key=lambda row: row[0].number)]
    return Text("\n").join([Text(REQUESTS_HEADING, "dim"), *lines]) if lines else None


def request_lines(client: str, request: Relayed) -> Text:
    ending = {"answered": "", "refused": f"HTTP {request.status}"}.get(request.ending, request.ending)
    figures = (_queue(request.queue_ms), duration(request.ttft_ms), f"{request.prompt_tokens:,}")
    answer = (_share(request.cached_share, request.estimated), f"{request.gen_tokens:,}", number(request.gen_tps))
    lines = Text(_LAYOUT.format(request.number, plain(client), *figures, *answer, ending).rstrip())
    if request.load_ms:
        lines.append(f"\n{'':7}waited {duration(request.load_ms)} for the model to load", "yellow")
    if request.miss:
        cost = spoken(request.reread_s) if request.reread_s else f"{request.reread_tokens:,} tokens"
        lines.append(f"\n{'':7}lost {cost}: {why_missed(request.miss, request.miss_in)}", "yellow")
    return lines


def _queue(ms: float | None) -> str:
    return "0" if ms == 0 else duration(ms)


def _share(share: float | None, estimated: bool) -> str:
    return "-" if share is None else f"{'~' * estimated}{share:.0%}"
