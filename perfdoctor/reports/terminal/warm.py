"""What `warm` did, in a terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from perfdoctor.record.host import Host
from perfdoctor.record.model import Placement
from perfdoctor.record.number import number
from perfdoctor.reports.escape import plain
from perfdoctor.reports.terminal.check import print_rows
from perfdoctor.reports.terminal.machine import Row, placement_phrase
from perfdoctor.reports.terminal.result import print_lines

_EVEN = 0.1


def print_warmed(before: Placement, after: Placement, host: Host, command: str, console: Console) -> None:
    was = f", from {number(before.gen_tps)}" if before.gen_tps else ""
    print_lines(console, [(0, Text(f"The model now generates {number(after.gen_tps)} t/s{was}.", "bold"), True)])
    print_rows(console, [*_rows("Before", before), *_rows("After", after)])
    console.print()
    print_lines(console, [(2, Text("The placement suits these threads and NUMA settings, so keep them:"), True)])
    print_lines(console, [(4, Text(plain(command), "bold"), False)])
    print_lines(console, [(2, Text(note, "dim"), True) for note in _notes(before, after, host)])


def _rows(label: str, placement: Placement) -> Iterator[Row]:
    cached = placement.cached_share
    speed = f"{number(placement.gen_tps)} t/s" if placement.gen_tps else "not timed"
    yield label, speed + ("" if cached is None else f", {cached:.0%} cached")
    if placement.pages_by_node:
        yield "", placement_phrase(placement.pages_by_node)


def _notes(before: Placement, after: Placement, host: Host) -> Iterator[str]:
    if after.cached_share is None:
        yield "The pages of another user's file cannot be seen, so the eviction was not verified."
    elif max(after.pages_by_node.values(), default=0) > 1 - _EVEN:
        yield "The pages lie on one node. Unless the run is bound to it, leave out --mlock and --no-mmap, and repeat."
    if host.numa_balancing:
        yield "Automatic NUMA balancing is on, and may move them. As root: sysctl kernel.numa_balancing=0"
    if before.gen_tps:
        yield "The two speeds are a load apart, so a small difference may be noise."
