"""perfdoctor check"""

from typing import Annotated

import typer

from perfdoctor.cli import options
from perfdoctor.cli.output import exit_code, print_json


def check(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODEL|URL|PID]",
            help="A server to check; or a GGUF file or Ollama model, to see whether it fits.",
            show_default=False,
        ),
    ] = None,
    llama_cpp: options.LlamaCpp = None,
    python: options.Python = None,
    json_output: options.Json = False,
    fail_on: options.FailOn = None,
    verbose: options.Verbose = False,
) -> None:
    """Check the running servers, or else the installed engines, without a benchmark."""
    from rich.console import Console

    from perfdoctor import api
    from perfdoctor.reports.terminal.check import print_checkup, print_what_next

    everything = json_output or verbose or fail_on is not None
    checkup = api.check(model, llama_cpp=llama_cpp, python=python, installed=everything)._checkup
    if json_output:
        print_json(checkup.result, checkup)
    else:
        console = Console(highlight=False)
        print_checkup(checkup, console, verbose)
        if not checkup.running and not (model or llama_cpp or python):
            print_what_next(checkup, console)
    # No cause describes an engine that does not start, and a pipeline that asks to fail must not pass with one.
    broken = fail_on is not None and any(run.status == "failed" for run in checkup.result.runs)
    raise typer.Exit(1 if broken else exit_code(checkup.result, fail_on))
