"""perfdoctor check"""

from pathlib import Path
from typing import Annotated

import typer

from perfdoctor.cli import options
from perfdoctor.cli.output import exit_code, print_json


def check(
    model: Annotated[
        Path | None, typer.Argument(help="A GGUF file or the name of an Ollama model, to see whether it fits.")
    ] = None,
    llama_cpp: options.LlamaCpp = None,
    python: options.Python = None,
    json_output: options.Json = False,
    fail_on: options.FailOn = None,
    verbose: options.Verbose = False,
) -> None:
    """Check the machine and the installed engines, without a benchmark."""
    from rich.console import Console

    from perfdoctor import api
    from perfdoctor.reports.terminal.check import print_checkup

    checkup = api.check(model, llama_cpp=llama_cpp, python=python)._checkup
    if json_output:
        print_json(checkup.result, checkup)
    else:
        print_checkup(checkup, Console(highlight=False), verbose)
    # No cause describes an engine that does not start, and a pipeline that asks to fail must not pass with one.
    broken = fail_on is not None and any(run.status == "failed" for run in checkup.result.runs)
    raise typer.Exit(1 if broken else exit_code(checkup.result, fail_on))
