"""perfdoctor history"""

from pathlib import Path
from typing import Annotated

import typer

from perfdoctor.cli import options
from perfdoctor.cli.output import print_json


def history(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            help="From gate --history, or llama-bench's JSON, JSONL or CSV. Default: your own recordings.",
            show_default=False,
        ),
    ] = None,
    accept: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Forgive the losses up to this label, for later gates.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PAGE.html", help="Draw every series on a page.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show every series and every step.")] = False,
    json_output: options.Json = False,
) -> None:
    """Find when it got slower, and what changed then."""
    from rich.console import Console

    from perfdoctor import api
    from perfdoctor.reports.ci.terminal import aside
    from perfdoctor.reports.terminal.history import print_timeline

    timeline = api.history(*files or [], accept=accept, output=output)._timeline
    for warning in timeline.warnings:
        aside(f"perfdoctor: {warning}")
    if json_output:
        print_json(timeline)
    elif accept is not None:
        aside(f"Accepted {timeline.accepted}. Later gates add up their losses from there.")
    else:
        print_timeline(timeline, Console(highlight=False), verbose)
    if output:
        aside(f"Wrote {output}")
