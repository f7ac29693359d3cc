"""Finds the user's own servers among this machine's processes. No port is tried that one of them does not own."""

import contextlib
import os
import re
import sys
from dataclasses import dataclass
from urllib.parse import urlsplit

import psutil

from perfdoctor.engines.ollama.server import address
from perfdoctor.engines.process import tree
from perfdoctor.engines.process.launch import OWN_ENGINE
from perfdoctor.engines.running.target import Target, listening_url, of_process, words_of
from perfdoctor.probes.kernel_files import raw
from perfdoctor.record.errors import UserError
from perfdoctor.settings.hosts import KOBOLDCPP, LLAMA_SWAP, LM_STUDIO, NO_HOST, OLLAMA, HostApp
from perfdoctor.settings.programs import OLD_NAMES, binary_kind, is_ollama, is_python, stem

_LISTENING = "0A"
_OF_LM_STUDIO = re.compile(r"(?i)\.lmstudio|lm[- ]studio")
_MAY_BE_A_SERVER = re.compile(r"(?i)llama|kobold|lm.?studio|\.gguf")


@dataclass
class Server:
    target: Target
    app: HostApp = NO_HOST  # that it is, or is a part of

    @property
    def title(self) -> str:
        command = self.target.command
        return self.app.title or (command.engine if command else "the server")

    @property
    def name(self) -> str:
        """Tells it from every other one on the machine."""
        port = urlsplit(self.target.url or "").port
        pid = self.target.process.pid if self.target.process else None
        return f"{self.title} :{port}" if port else f"{self.title} (PID {pid})"


def running_servers() -> list[Server]:
    """Return each process that serves a model. One that only starts others is listed while it has started none."""
    found = {}
    for process in candidates():
        with contextlib.suppress(psutil.Error, UserError):
            if server := _as_server(process):
                found[process.pid] = server
    above = {pid: _ancestors(server) & found.keys() for pid, server in found.items()}
    # Ollama's runners are told of by Ollama.
    kept = [pid for pid in found if not any(found[parent].app.schedules for parent in above[pid])]
    starters = {parent for pid in kept for parent in above[pid]}
    return [found[pid] for pid in kept if pid not in starters]


def the_running_server(command: str, flag: str = "") -> str:
    """Return the URL of the only server that is running, for a command that was given none."""
    servers = [server for server in running_servers() if server.target.url]
    if len(servers) > 1:
        lines = (f"  perfdoctor {command} {flag}{server.target.url}  # {server.title}" for server in servers)
        raise UserError("\n".join(["Several servers are running. Name one:", *lines]))
    return servers[0].target.url or "" if servers else ""


def server_to_watch() -> str:
    if not (url := the_running_server("watch")):
        raise UserError("No server is running here. Start it, or give a URL: `perfdoctor watch http://127.0.0.1:8080`.")
    return url


def candidates() -> list[psutil.Process]:
    """Return the processes whose line mentions an engine or a model."""
    processes = psutil.process_iter(["cmdline"])
    return [process for process in processes if _MAY_BE_A_SERVER.search(" ".join(process.info["cmdline"] or []))]


def app_of(process: psutil.Process) -> HostApp:
    """Return the host that a process is, or was started by."""
    with contextlib.suppress(psutil.Error):
        words = words_of(process.cmdline())
        program = stem(words[1] if words[1:] and is_python(words[0]) else "".join(words[:1]))
        if words[-1:] in (["serve"], ["start"]) and is_ollama(words[0]):
            return OLLAMA
        if program.startswith(KOBOLDCPP.name):
            return KOBOLDCPP
        if _OF_LM_STUDIO.search("".join(words[:1])):
            return LM_STUDIO
        programs = [program, *(stem(parent.name()) for parent in process.parents())]
        if any(name.startswith(LLAMA_SWAP.name) for name in programs):
            return LLAMA_SWAP
    return NO_HOST


def mapped_model(process: psutil.Process) -> str | None:
    """Return the model file that a process has mapped: the first part of it, and no projector."""
    files = (path for path in tree.mapped_files([process]) if path.lower().endswith(".gguf"))
    return min((path for path in files if "mmproj" not in path.lower()), default=None)


def _as_server(process: psutil.Process) -> Server | None:
    app = app_of(process)
    # Ollama is usually a service, under a user of its own.
    if not app.schedules and process.username() != psutil.Process().username():
        return None
    target = of_process(process.pid)
    if OWN_ENGINE in (target.environ or {}):
        return None
    target.url = listening_url(process) or (_service_url(process) if app.schedules else None)
    runs_llama_cpp = is_engine(target)
    if app is LM_STUDIO:
        is_wanted = runs_llama_cpp or mapped_model(process) is not None
    elif app.swaps_servers:
        is_wanted = runs_llama_cpp or stem(process.name()).startswith(app.name)
    else:
        is_wanted = runs_llama_cpp or app is not NO_HOST
    # What only wraps a server, as `time` and `uv run` do, has its line but not its port.
    return Server(target, app) if is_wanted and (target.url or app is LM_STUDIO) else None


def is_engine(target: Target) -> bool:
    """Return whether the process is llama-server or the binding's server."""
    command = target.command
    if not command or not command.about.is_server or command.container or command.script or not command.program:
        return False
    # Many programs are called `server`, as llama-server once was.
    has_an_old_name = stem(command.program[0]) in OLD_NAMES and binary_kind(command.program[0])
    return not has_an_old_name or any(word.lower().endswith(".gguf") for word in command.args)


def _service_url(process: psutil.Process) -> str | None:
    """Return the address of an Ollama under another user: the usual port if that user holds it, or their only one."""
    if process.username() == psutil.Process().username():
        return None
    usual = urlsplit(address(os.environ)).port
    if sys.platform == "linux":
        ports = _ports_of_user(process.uids().real)
        port = usual if usual in ports else ports[0] if len(ports) == 1 and process.uids().real else None
    else:
        port = None if tree.port_is_foreign(usual or 0, [process]) else usual
    return f"http://127.0.0.1:{port}" if port else None


def _ports_of_user(uid: int) -> list[int]:
    """Linux shows anyone which user a listening socket belongs to, though not which process."""
    rows = [line.split() for table in ("tcp", "tcp6") for line in raw(f"/proc/net/{table}").decode().splitlines()[1:]]
    return sorted({int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING and int(row[7]) == uid})


def _ancestors(server: Server) -> set[int]:
    with contextlib.suppress(psutil.Error):
        return {parent.pid for parent in server.target.process.parents()} if server.target.process else set()
    return set()
