"""`perfdoctor diagnose`: findings from logs and saved recordings."""

from pathlib import Path
from typing import Annotated

import typer

from perfdoctor.cli import options
from perfdoctor.cli.output import exit_code, show


def diagnose(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Logs, recordings or latest; - is standard input.")
    ],
    json_output: options.Json = False,
    verbose: options.Verbose = False,
    fail_on: options.FailOn = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save as a recording, for `report`.")] = None,
) -> None:
    """Diagnose logs or saved recordings, and diff them if there are several. Runs nothing."""
    from perfdoctor import api

    result = api.diagnose(*files, out=out)._result
    show(result, json_output, verbose)
    raise typer.Exit(exit_code(result, fail_on))
