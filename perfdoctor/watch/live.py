"""What `watch` shows while it runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from perfdoctor.reports.escape import plain
from perfdoctor.reports.terminal.live_load import live_view
from perfdoctor.reports.terminal.relayed import REQUESTS_HEADING, clients_table, request_lines
from perfdoctor.watch.relayed.ledger import Ledger, Settled
from perfdoctor.watch.watcher import OnLook, Watcher

_LINES_TO_A_FILE = 200  # requests
_DRAW_SECONDS = 0.5


@contextmanager
def live_load(watcher: Watcher, console: Console, ledger: Ledger | None) -> Iterator[OnLook]:
    drawn = -_DRAW_SECONDS

    def draw(client: str | None, phase: str) -> None:
        nonlocal drawn
        if not console.is_interactive or (ledger and watcher.clock() - drawn < _DRAW_SECONDS):
            return
        drawn = watcher.clock()
        heading = f"{drawn:.0f} s: {phase}{f' for {client}' if client else ''}"
        heading += f", {ledger.open_count} requests open" if ledger and ledger.open_count > 1 else ""
        latest = watcher.recording.samples[-1] if watcher.recording.samples else None
        table = clients_table({each.name: each.traffic for each in ledger.clients.all()}) if ledger else None
        load = live_view(heading, latest, console.width)
        live.update(Group("", table, load) if table else load, refresh=True)

    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield draw


class RequestLines:
    """A line for each request as it ends. A client's own words are shown on a terminal, and never sent to a file."""

    def __init__(self, console: Console, every: bool) -> None:
        self._console, self._count = console, 0
        self._private = console.file.isatty()  # FORCE_COLOR makes rich call a file a terminal
        self._most = None if every or self._private else _LINES_TO_A_FILE

    def __call__(self, settled: Settled) -> None:
        self._count += 1
        if self._most and self._count > self._most:
            if self._count == self._most + 1:
                self._console.print("Later requests are timed, and listed here only with --verbose.")
            return
        client, difference = settled.client, settled.difference
        lines = [Text(REQUESTS_HEADING, "dim")] * (self._count == 1)
        if self._private and client.agent and client.traffic.requests[0] is settled.request:
            lines.append(Text(f"{'':7}{client.name} is {_one_line(client.agent)}", "dim"))
        lines.append(request_lines(client.name, settled.request))
        if self._private and difference:
            words = {"was": difference.was, "now": difference.now}
            lines += [Text(f"{'':9}{when}: …{_one_line(text)}…", "dim") for when, text in words.items()]
        self._console.print(Text("\n").join(lines))


def _one_line(text: str) -> str:
    return " ".join(plain(text).split())
