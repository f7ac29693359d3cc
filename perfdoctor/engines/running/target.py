"""A server that the user runs: from its PID to its address, or the other way round."""

import contextlib
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from perfdoctor.engines.ollama.server import address
from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import Command
from perfdoctor.settings.parsing.config import with_config
from perfdoctor.settings.parsing.line import parse_run
from perfdoctor.settings.programs import binary_kind, is_ollama, is_python, stem

_URL = re.compile(r"(?i)https?://|\S+:\d+(/|\s|$)")
_SET_THEIR_OWN_CPUS = ("--numa", "-C", "--cpu-mask", "-Cr", "--cpu-range")
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
# These hold the port for a server that runs elsewhere.
_FORWARDERS = re.compile(
    r"(?i)(ssh|sshd|socat|kubectl|nginx|caddy|haproxy|docker-proxy|rootlesskit|rootlessport|pasta|slirp4netns|gvproxy"
    r"|wslrelay|com\.docker\.\w+)(\.exe|\.avx2)?"
)


@dataclass
class Target:
    url: str | None = None
    process: psutil.Process | None = None
    command: Command | None = None  # read for its settings, never run
    environ: dict[str, str] | None = None
    directory: str = ""
    api_key: str | None = None
    log: Path | None = None  # that the user named


def is_pid_or_url(text: str) -> bool:
    return (text.isascii() and text.isdigit()) or bool(_URL.match(text))


def find_target(pid_or_url: str, pid: int | None) -> Target:
    pid_or_url = address(os.environ) if pid_or_url == "ollama" else pid_or_url
    if pid_or_url.isascii() and pid_or_url.isdigit():
        target = of_process(int(pid_or_url))
        target.url = listening_url(target.process) if target.process else None
        return target
    given = parse_run(pid_or_url) if _URL.match(pid_or_url) else None
    if not given or not given.url:
        raise UserError(f"{pid_or_url!r} is neither a PID nor a URL. Try `perfdoctor watch http://127.0.0.1:8080`.")
    pid = pid or given.pid or _listener(given.url)
    target = of_process(pid) if pid else Target()
    target.url, target.api_key = given.url, given.api_key or target.api_key
    target.log = Path(given.log_path) if given.log_path else None
    return target


def of_process(pid: int) -> Target:
    try:
        process = psutil.Process(pid)
    except (psutil.Error, OverflowError):
        raise UserError(f"No process has the PID {pid}. Look it up with `pgrep -a llama`, or give a URL.") from None
    target = Target(process=process)
    # Another user's process shows its load, but not its folder or variables.
    with contextlib.suppress(psutil.Error):
        target.environ, target.directory = process.environ(), process.cwd()
    with contextlib.suppress(psutil.Error, UserError):
        target.command = command = parse_run(shlex.join(words_of(process.cmdline())))
        command.wrapper = command.wrapper or _pinning(process, command)
        if command.config_path:
            command.config_path = os.path.join(target.directory, command.config_path)
            target.command = with_config(command)
    if target.command:
        target.api_key = target.command.api_key or (target.environ or {}).get(target.command.about.key_variable)
    return target


def words_of(cmdline: list[str]) -> list[str]:
    """Return a process's line as it was typed. The system puts a script's interpreter in front of it."""
    is_script = len(cmdline) > 1 and (is_python(cmdline[0]) or stem(cmdline[0]) in ("sh", "bash"))
    return cmdline[1:] if is_script and (binary_kind(cmdline[1]) or is_ollama(cmdline[1])) else cmdline


def _pinning(process: psutil.Process, command: Command) -> list[str]:
    """Return the taskset that it was started under, which has since left its command line."""
    if sys.platform != "linux" or set(command.args) & set(_SET_THEIR_OWN_CPUS):
        return []
    cpus = process.cpu_affinity() or []
    is_pinned = 0 < len(cpus) < len(os.sched_getaffinity(0))
    return ["taskset", "-c", ",".join(map(str, cpus))] if is_pinned else []


def listening_url(process: psutil.Process) -> str | None:
    """Return the address that it listens on. In a container's own network, that port is someone else's here."""
    with contextlib.suppress(OSError):
        if os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net"):
            return None
    with contextlib.suppress(psutil.Error):
        for connection in process.net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN:
                address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(connection.laddr.ip, connection.laddr.ip)
                return f"http://{f'[{address}]' if ':' in address else address}:{connection.laddr.port}"
    return None


def _listener(url: str) -> int | None:
    parts = urlsplit(url)
    if parts.hostname not in _LOOPBACK:
        return None
    port = parts.port or (443 if parts.scheme == "https" else 80)
    # The machine's whole table of connections needs root on macOS.
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if any(
                each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in process.net_connections("tcp")
            ):
                return None if _FORWARDERS.fullmatch(process.name()) else process.pid
    return None
