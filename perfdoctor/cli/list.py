"""perfdoctor list"""

from typing import Annotated

import typer

from perfdoctor.cli import options
from perfdoctor.cli.output import print_json

_SHOWN = 20


def list(
    everything: Annotated[
        bool, typer.Option("--all", help=f"Show all, as --json does, not the last {_SHOWN}.")
    ] = False,
    json_output: options.Json = False,
) -> None:
    """List your recordings, newest first."""
    from rich.console import Console

    from perfdoctor import api
    from perfdoctor.reports.json_keys import Listing
    from perfdoctor.reports.terminal.recordings import recording_lines
    from perfdoctor.reports.terminal.result import print_lines

    if json_output:
        print_json(Listing(recordings=api.recordings()))
        return
    found, console = api.recordings(None if everything else _SHOWN + 1), Console(highlight=False)
    shown = found if everything else found[:_SHOWN]
    for number, listed in enumerate(shown):
        if number:
            console.print()
        print_lines(console, recording_lines(listed))
    if not found:
        console.print("There is no recording yet. Make one with `perfdoctor compare MODEL`.")
    elif len(found) > len(shown):
        console.print("\nOlder ones: perfdoctor list --all")
