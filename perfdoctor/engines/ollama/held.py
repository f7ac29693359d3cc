"""A model that the user's Ollama holds, and the options that a request needs to keep its runner.

Ollama replaces a runner when a request's load options differ from the runner's, and an option that is left out differs
too. Its API tells only the context. The rest is in the runner's command line or in the server's log.
"""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import psutil

from perfdoctor.engines.ollama.client import Client, Loaded, Shown, typed
from perfdoctor.engines.ollama.server import blob_of, logged_start, runners_of
from perfdoctor.logs.ollama_starts import RunnerStart, ServerStart, llama_server_start
from perfdoctor.record.host import Host
from perfdoctor.settings.command import HostServer

_DEFAULT_BATCH = 512
_DEFAULT_CONTEXT_ON_A_CPU = 4096


@dataclass
class Held:
    loaded: Loaded
    shown: Shown
    start: RunnerStart | None  # None if it cannot be read, and then only the context is known
    options: dict[str, Any] = field(default_factory=dict)  # those that its client gave
    # Options whose value in effect may be a client's or Ollama's own choice. The most doubtful comes first.
    doubtful: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.loaded.name

    def correct(self, replacement: RunnerStart | None) -> None:
        """Mend `options`, given the runner that Ollama started in this one's place when it was asked with them."""
        if not self.start or not replacement:
            return
        before = self.start.options
        changed = [name for name in before if before[name] != replacement.options.get(name)]
        for name in changed or self.doubtful[:1]:
            if name in self.options and not changed:
                del self.options[name]
            else:
                self.options[name] = before[name]


def read_held(client: Client, server: HostServer, host: Host) -> list[Held]:
    """Return every model that the server holds now. Nothing is loaded, and no expiry moves."""
    staying = [loaded for loaded in client.loaded() if not loaded.is_leaving]
    log = logged_start(server) if staying else ServerStart()
    found = []
    for loaded in staying:
        shown = client.show(loaded.name) or Shown()
        held = Held(loaded, shown, _start_of(loaded, shown, server, log))
        if loaded.context and loaded.context != _default_context(held, server, log):
            held.options["num_ctx"] = loaded.context
        if held.start:
            _add_runners_options(held, held.start, server, host)
        found.append(held)
    return found


def _start_of(loaded: Loaded, shown: Shown, server: HostServer, log: ServerStart) -> RunnerStart | None:
    """A log that is stale, or another server's, describes some other runner and is not used."""
    if not (blob := blob_of(shown.weights)):
        return None
    line = _command_line(server, blob)
    if line and " runner " not in line:
        return llama_server_start(line)
    start = log.last_runner(blob)
    if not start or not start.context or loaded.context not in (None, start.context):
        return None
    return start if not line or line.split()[-1] == start.line.split()[-1] else None


def _command_line(server: HostServer, blob: str) -> str | None:
    for process in runners_of(server.pid, blob)[:-1] if server.pid else []:
        with contextlib.suppress(psutil.Error):
            if blob in (line := " ".join(process.cmdline())):
                return line
    return None


def _default_context(held: Held, server: HostServer, log: ServerStart) -> int | None:
    """Return the context of a request that names none, if that is known."""
    stated = held.shown.parameters.get("num_ctx") or server.variables.get("OLLAMA_CONTEXT_LENGTH", "")
    context = (stated.isdecimal() and int(stated)) or log.default_context
    if not context and server.variables_known and not held.loaded.size_vram:
        context = _DEFAULT_CONTEXT_ON_A_CPU
    family = typed(held.shown.info, "general.architecture", str)
    trained = typed(held.shown.info, f"{family}.context_length", int)
    return min(context, trained or context) if context else None


def _add_runners_options(held: Held, start: RunnerStart, server: HostServer, host: Host) -> None:
    stated = held.shown.parameters
    for name, value in start.options.items():
        if name == "num_batch":
            batch = int(stated[name]) if stated.get(name, "").isdecimal() else _DEFAULT_BATCH
            is_given = value not in (batch, min(batch, start.context or batch))
        elif name in stated:
            is_given = str(value).lower() != stated[name]
        else:
            is_given = not _may_be_ollamas_choice(name, value, start, held.loaded, server, host)
        if is_given:
            held.options[name] = value
    unstated = [name for name in ("num_thread", "main_gpu", "use_mmap") if name in start.options and name not in stated]
    # A thread count that was taken for the client's is no default, and card 0 is the same as none.
    doubtful = [name for name in unstated if name == "use_mmap" or (name not in held.options and start.options[name])]
    held.doubtful = sorted(doubtful, key=lambda name: name not in held.options)


def _may_be_ollamas_choice(
    name: str, value: Any, start: RunnerStart, loaded: Loaded, server: HostServer, host: Host
) -> bool:
    is_own_runner = " runner " in start.line
    if name == "num_thread" and is_own_runner:
        cores = (host.physical_cores, host.performance_cores, host.cpu_quota and int(host.cpu_quota))
        return value in cores or not server.platform
    if name == "main_gpu":
        return not is_own_runner or value == 0
    if name == "use_mmap" and not loaded.size_vram:
        return not value
    if name == "use_mmap":
        is_usually_mapped = server.platform != "windows" and loaded.size_vram >= loaded.size
        return bool(value) or not is_usually_mapped
    return False
