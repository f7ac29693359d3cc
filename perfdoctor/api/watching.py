"""api.watch"""

from collections.abc import Callable

from perfdoctor.api import arguments as given
from perfdoctor.api.arguments import PathLike
from perfdoctor.api.boundary import own_errors
from perfdoctor.api.diagnosing import finished
from perfdoctor.api.results import Result
from perfdoctor.record.errors import UserError


def watch(
    server: int | str | None = None,
    *,
    listen: int | None = None,
    run: str | Callable[[str], object] | None = None,
    budget: float | None = None,
    pid: int | None = None,
    log: PathLike | None = None,
    api_key: str | None = None,
    out: PathLike | None = None,
    progress: bool = False,
) -> Result:
    """Watch a running server, given by its PID or URL or else the only one here, under its own traffic.

    With `listen`, a loopback port relays to the server and times each request. `run` is a command line, or a function
    that is given the relay's URL; the watch ends when it does. Otherwise it ends after `budget` seconds or on Ctrl-C.
    Without a relay, `budget` is 60 by default. `progress` reports on standard error.
    """
    from perfdoctor.engines.running.processes import server_to_watch
    from perfdoctor.engines.running.target import find_target
    from perfdoctor.watch.session import Session

    with own_errors():
        server = server_to_watch() if server is None else server
        named = str(given.whole("server", server, 1)) if isinstance(server, int) else given.text("server", server)
        if listen is not None and given.whole("listen", listen, 0) > 65535:
            raise UserError(f"listen takes a port up to 65535, not {listen}.")
        client = run if run is None or callable(run) else given.text("run", run)
        seconds = None if budget is None else given.real("budget", budget, 1)
        target = find_target(named, None if pid is None else given.whole("pid", pid, 1))
        target.api_key = target.api_key if api_key is None else given.text("api_key", api_key)
        target.log = given.path("log", log) or target.log
        port = 0 if listen is None and client else listen
        invocation = given.command_line("watch", named, listen=port, budget=seconds, pid=pid, log=log, out=out)
        session = Session(target, invocation, seconds, port, client, given.switch("progress", progress))
        return finished(session.record(given.path("out", out)))
