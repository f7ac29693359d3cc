"""The first screen of `check` while a server is running."""

from collections.abc import Iterator
from dataclasses import replace

from rich.console import Console

from perfdoctor.record.checkup import Checkup, Serving
from perfdoctor.record.finding import FLAGGED, Finding
from perfdoctor.record.number import number
from perfdoctor.reports.terminal.findings import Detail, Line, command_lines, finding_lines, text_line
from perfdoctor.reports.terminal.result import print_lines

_OTHERS_SHOWN = 4


def print_serving(checkup: Checkup, console: Console) -> None:
    """Tell of the server with the most to gain, and name the others."""
    first, *others = checkup.running
    result = checkup.result
    flagged = [finding for finding in result.findings if finding.status in FLAGGED]
    own = replace(
        result,
        runs=[run for run in result.runs if run.name == first.run],
        findings=[finding for finding in flagged if finding.run == first.run],
    )
    print_lines(console, [text_line(result.verdict, "bold", 0)])
    for section in (
        finding_lines(own, Detail.FEW if others else Detail.BRIEF, quoting=False),
        next_step_lines(first, flagged),
        _other_lines(others, flagged),
    ):
        if lines := list(section):
            console.print()
            print_lines(console, lines)


def next_step_lines(serving: Serving, findings: list[Finding]) -> Iterator[Line]:
    """Yield the speed to expect, and the one command that would prove it."""
    has_a_fix = any(each.run == serving.run and each.status == "likely" and each.changes for each in findings)
    expect = f"{number(serving.low)} to {number(serving.high)} t/s. " if serving.low else ""
    needs_more = (serving.should_tps or 0.0) > (serving.high or 0.0)
    state = "As it is" if not has_a_fix else "With only the settings mended" if needs_more else "Once that is mended"
    expect = expect and f"{state}, expect {expect}"
    purpose = "To prove it" if has_a_fix else "To measure it" if serving.model else "To go on"
    yield text_line(f"{expect}{purpose}{', stop the server and run' * serving.must_stop}:")
    yield from command_lines(serving.next_step)


def _other_lines(others: list[Serving], findings: list[Finding]) -> Iterator[Line]:
    for other in others[:_OTHERS_SHOWN]:
        likely = [each.cause for each in findings if each.run == other.run and each.status == "likely"]
        suspect = f", likely {likely[0]}" if likely else ""
        yield text_line(f"Also running: {other.run}{suspect}", "dim")
        yield from command_lines(f"perfdoctor check {other.pid}")
    if more := len(others[_OTHERS_SHOWN:]):
        yield text_line(f"and {more} more, which --verbose lists", "dim")
