import shlex
from pathlib import Path
from typing import Annotated

import typer

from perfdoctor.cli import options
from perfdoctor.cli.output import exit_code, invocation, show


def watch(
    pid_or_url: Annotated[
        str | None,
        typer.Argument(metavar="[PID|URL]", help="A running server. Default: the only one here.", show_default=False),
    ] = None,
    listen: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="PORT", help="Relay this loopback port to the server; 0 picks one."),
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Start this client, pointed at the relay, and end with it.")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            "--budget", "--seconds", min=1, help="How long. Default: until Ctrl-C, or 60 with no terminal and no relay."
        ),
    ] = None,
    pid: Annotated[int | None, typer.Option(min=1, help="The process behind the URL, if it is not found.")] = None,
    log: Annotated[Path | None, typer.Option(help="The server's log.")] = None,
    api_key: Annotated[str | None, typer.Option(help="The key that the server asks for.")] = None,
    out: options.Out = None,
    fail_on: options.FailOn = None,
    json_output: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Sample a running server under its own traffic, and diagnose it.

    With --listen, clients reach the server through a relay, which times each request and says why the cache missed.
    """
    from perfdoctor.api.diagnosing import finished
    from perfdoctor.engines.running.processes import server_to_watch
    from perfdoctor.engines.running.target import find_target
    from perfdoctor.watch.session import Session

    pid_or_url = server_to_watch() if pid_or_url is None else pid_or_url
    target = find_target(pid_or_url, pid)
    target.api_key, target.log = api_key or target.api_key, log or target.log
    # A program's arguments can hold a prompt.
    typed = invocation() if run is None else shlex.join(["perfdoctor", "watch", pid_or_url, "--run", "PROGRAM"])
    session = Session(target, typed, seconds, listen, run, verbose=verbose)
    folder = session.record(out)
    result = finished(folder)._result
    show(result, json_output, verbose)
    session.say_what_next(folder)
    raise typer.Exit(130 if session.cut_short else exit_code(result, fail_on))
