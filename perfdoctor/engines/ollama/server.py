"""The Ollama that the user runs: its address, its process, its variables and its log."""

import contextlib
import io
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import psutil

from perfdoctor.engines.http.urls import is_local
from perfdoctor.engines.process import tree
from perfdoctor.engines.process.output import HEAD_BYTES
from perfdoctor.logs.ollama_starts import ServerStart, last_server_start
from perfdoctor.logs.read import read_log
from perfdoctor.logs.text.plain import blocks, plain
from perfdoctor.probes.kernel_files import raw
from perfdoctor.probes.programs import output_of
from perfdoctor.record.errors import UserError
from perfdoctor.record.recording import Run
from perfdoctor.settings.command import HostServer
from perfdoctor.settings.dialects.ollama_options import DEFAULT_ADDRESS, RUNS_LLAMA_SERVER, release
from perfdoctor.settings.environment import bearing_on_speed, of_ollama
from perfdoctor.settings.programs import is_ollama

PLATFORMS: dict[str, Literal["linux", "windows", "macos"]] = {"linux": "linux", "win32": "windows", "darwin": "macos"}
_APP_PROGRAMS = ("/Applications/Ollama.app/Contents/Resources/ollama", r"%LOCALAPPDATA%\Programs\Ollama\ollama.exe")
_APP_LOGS = {"darwin": "~/.ollama/logs/server.log", "win32": r"%LOCALAPPDATA%\Ollama\server.log"}
_LOG_LINES, _LOG_BYTES = "20000", 8 << 20
# Its log prints every variable. These are the values of those that are not set, where that is not empty.
_UNSET = {
    "OLLAMA_CONTEXT_LENGTH": "0",
    "OLLAMA_DEBUG": "INFO",
    "OLLAMA_FLASH_ATTENTION": "false",
    "OLLAMA_GPU_OVERHEAD": "0",
    "OLLAMA_LOAD_TIMEOUT": "5m0s",
    "OLLAMA_MAX_LOADED_MODELS": "0",
    "OLLAMA_MAX_QUEUE": "512",
    "OLLAMA_MULTIUSER_CACHE": "false",
    "OLLAMA_NEW_ENGINE": "false",
    "OLLAMA_NUM_PARALLEL": "0",
    "OLLAMA_SCHED_SPREAD": "false",
}


def find_program() -> str | None:
    return shutil.which("ollama") or next(filter(os.path.isfile, map(os.path.expandvars, _APP_PROGRAMS)), None)


def address(env: Mapping[str, str | None]) -> str:
    """Where `ollama run` would look for its server."""
    host = (env.get("OLLAMA_HOST") or "").strip().strip("\"'")
    try:
        parts = urlsplit(host if "://" in host else f"//{host}")
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme, 11434)
    except ValueError:
        raise UserError("OLLAMA_HOST is no address. Write it as 127.0.0.1:11434, or unset it.") from None
    name = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "127.0.0.1"}.get(parts.hostname or "", parts.hostname or "")
    return f"{parts.scheme or 'http'}://{f'[{name}]' if ':' in name else name}:{port}{parts.path.rstrip('/')}"


def servers() -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if words[-1:] in (["serve"], ["start"]) and any(map(is_ollama, words[:-1][-1:])):
            found.append(process)
    return found


def blob_of(weights: str | None) -> str:
    """Return the file's name from a path of any system, or nothing if there is no path."""
    return re.split(r"[\\/]", weights or "")[-1]


def runners_of(pid: int, weights: str | None) -> list[psutil.Process]:
    """The processes that run this model, and last the server. A runner's line names its model's file, if any."""
    members = tree.members(pid)
    blob, found = blob_of(weights), []
    for child in members[1:]:
        with contextlib.suppress(psutil.Error):
            line = " ".join(child.cmdline())
            found += [child] if blob in line or "sha256" not in line else []
    return [*found, *members[:1]]


def describe_server(url: str, pid: int | None = None, log: str | None = None, weights: str | None = None) -> HostServer:
    """What cannot be seen from here stays unknown: another user's process shows no variables, nor a remote one.

    `weights` is the file of the model that is to be measured, if there is one.
    """
    server = HostServer(url, log_file=log)
    if is_local(url) or pid:
        server.platform = PLATFORMS.get(sys.platform)
        port = urlsplit(url).port or 80
        with contextlib.suppress(psutil.Error):
            if process := psutil.Process(pid) if pid else _listener(port):
                _from_process(server, process)
        if server.launcher in (None, "docker"):
            _from_container(server, port)
        app_log = os.path.expandvars(os.path.expanduser(_APP_LOGS.get(sys.platform, "")))
        if server.launcher is None and port == urlsplit(DEFAULT_ADDRESS).port and os.path.isfile(app_log):
            server.log_file = server.log_file or app_log
    if not server.variables_known and (start := logged_start(server)).variables:
        _set_variables(server, _variables_set(start, blob_of(weights)))
    return server


def _variables_set(start: ServerStart, blob: str) -> dict[str, str]:
    """Return the logged variables without those that only show a default."""
    runs_llama_server = release(start.version) >= RUNS_LLAMA_SERVER
    unset = _UNSET | {"OLLAMA_VULKAN": "true" if runs_llama_server else "false"}
    variables = {name: value for name, value in start.variables.items() if value != unset.get(name)}
    # Off and automatic are both logged as false, so a runner must tell. Before llama-server it depends on the model.
    runner = start.last_runner("" if runs_llama_server else blob or "?")
    if runner and runner.flash_attn_off:
        variables.setdefault("OLLAMA_FLASH_ATTENTION", "0")
    return variables


def log_bytes(server: HostServer) -> bytes:
    """The start and the end of its log. Empty where it goes to a terminal, or may not be read."""
    if not server.log_file:
        return output_of(*server.log_command, timeout=20, with_errors=True) if server.log_command else b""
    with contextlib.suppress(OSError), open(server.log_file, "rb") as file:
        head = file.read(HEAD_BYTES)
        file.seek(max(file.tell(), file.seek(0, 2) - _LOG_BYTES))
        return head + file.read(_LOG_BYTES)
    return b""


def logged_start(server: HostServer) -> ServerStart:
    return last_server_start("".join(map(plain, blocks(io.BytesIO(log_bytes(server))))))


def logged_loads(server: HostServer) -> list[Run]:
    with contextlib.suppress(UserError):
        return read_log(io.BytesIO(text), "Ollama's log") if (text := log_bytes(server)) else []
    return []


def _listener(port: int) -> psutil.Process | None:
    """A service's sockets are hidden from other users. If it is the only such server, it is taken to be the one."""
    hidden = []
    for process in servers():
        try:
            if any(c.status == psutil.CONN_LISTEN and c.laddr.port == port for c in process.net_connections("tcp")):
                return process
        except psutil.AccessDenied:
            hidden.append(process)
        except psutil.Error:
            continue
    return hidden[0] if len(hidden) == 1 else None


def _from_process(server: HostServer, process: psutil.Process) -> None:
    server.pid, words = process.pid, process.cmdline()
    typed = next((word for word in words if is_ollama(word)), "")
    server.program = typed if os.path.isabs(typed) else None
    with contextlib.suppress(psutil.Error):
        server.program = process.exe() if is_ollama(process.exe()) else server.program
    with contextlib.suppress(psutil.Error):
        _set_variables(server, process.environ())
    group = raw(f"/proc/{process.pid}/cgroup").decode(errors="replace")
    if re.search(r"docker|libpod|containerd|kubepods", group) and group != raw("/proc/self/cgroup").decode():
        server.launcher, server.program = "docker", None
    elif unit := re.search(r"(?m)/([\w.@-]*ollama[\w.@-]*\.service)$", group):
        _from_unit(server, unit[1], ["--user"] * ("/user@" in group))
    elif sys.platform == "linux" or _has_a_shell_above(process):
        server.launcher = "shell"
    if not server.log_file and server.launcher != "docker" and os.path.isfile(errors := f"/proc/{process.pid}/fd/2"):
        server.log_file = errors


def _has_a_shell_above(process: psutil.Process) -> bool:
    parent = process.parent()
    return parent is not None and not re.match(r"(?i)ollama|launchd|explorer", parent.name())


def _from_unit(server: HostServer, unit: str, scope: list[str]) -> None:
    server.launcher = "snap" if unit.startswith("snap.") else "systemd"
    server.log_command = ["journalctl", *scope, "-u", unit, "-b", "-n", _LOG_LINES, "-o", "cat", "--no-pager", "-q"]
    told = output_of("systemctl", *scope, "show", unit, "-p", "Environment", "-p", "EnvironmentFiles")
    given = dict(line.partition("=")[::2] for line in told.decode(errors="replace").splitlines())
    # What a file or the snap's script sets shows only in the log.
    is_all = "Environment" in given and not given.get("EnvironmentFiles") and server.launcher == "systemd"
    if is_all and not server.variables_known:
        with contextlib.suppress(ValueError):
            _set_variables(server, dict(pair.partition("=")[::2] for pair in shlex.split(given["Environment"])))


def _from_container(server: HostServer, port: int) -> None:
    for runtime in ("docker", "podman"):
        row = "{{.ID}}\t{{.Ports}}\t{{.Labels}}"
        rows = output_of(runtime, "ps", "--format", row, timeout=5).decode(errors="replace").splitlines()
        if found := next((row for row in rows if f":{port}->" in row), None):
            server.launcher = "compose" if "docker.compose.project" in found else "docker"
            server.log_command = [runtime, "logs", "--tail", _LOG_LINES, found.split()[0]]
            return


def _set_variables(server: HostServer, env: Mapping[str, str]) -> None:
    server.variables, server.variables_known = of_ollama(env) | bearing_on_speed(env), True


def home_for(folder: Path) -> dict[str, str]:
    """A server makes a key in its home, and may keep caches there."""
    return dict.fromkeys(("HOME", "USERPROFILE"), str(folder))
