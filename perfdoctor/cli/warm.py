"""perfdoctor warm"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from perfdoctor.cli import options
from perfdoctor.cli.output import print_json

_ONE_NODE = "This machine has one NUMA node, so there is nothing to do."
_NOT_LINUX = "Only Linux shows NUMA nodes and lets a file's pages be placed, so there is nothing to do."


def warm(
    model: Annotated[Path, typer.Argument(help="The GGUF model, or any of its shards.")],
    run: Annotated[str | None, typer.Option(metavar="COMMAND", help="The line that you will run it with.")] = None,
    threads: options.Threads = None,
    llama_cpp: options.LlamaCpp = None,
    python: options.Python = None,
    json_output: options.Json = False,
) -> None:
    """Spread a model's cached pages over the NUMA nodes that will read them."""
    from rich.console import Console

    from perfdoctor.machine.warm import rewarm, warming_command
    from perfdoctor.probes.host import read_host
    from perfdoctor.probes.model.gguf import read_model
    from perfdoctor.reports.escape import plain
    from perfdoctor.reports.json_keys import Warmed
    from perfdoctor.reports.terminal.warm import print_warmed
    from perfdoctor.settings.render import render

    described, host = read_model(model), read_host()
    if len(host.numa_nodes) < 2:
        note = _ONE_NODE if host.system in ("linux", "wsl") else _NOT_LINUX
        if json_output:
            print_json(Warmed(numa_nodes=len(host.numa_nodes), before=None, after=None, note=note))
        else:
            print(note)
        return
    command = warming_command(described, run, threads, llama_cpp, python)
    before, after = rewarm(command, described, lambda step: print(plain(step), file=sys.stderr))
    if json_output:
        print_json(Warmed(numa_nodes=len(host.numa_nodes), before=before, after=after, note=None))
    else:
        print_warmed(before, after, host, render(command), Console(highlight=False))
