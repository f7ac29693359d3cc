"""Whether a server that perfdoctor starts can stand in for the user's, which it would leave untouched."""

import contextlib
import sys
from dataclasses import replace
from typing import Any

import psutil

from perfdoctor.engines.ollama.client import Loaded
from perfdoctor.engines.ollama.held import Held
from perfdoctor.logs.rules.serving.ollama import keep_alive_seconds
from perfdoctor.probes.cpu.cgroups import cpu_quota
from perfdoctor.record.host import Host
from perfdoctor.record.profile import Profile
from perfdoctor.settings.command import Command, HostServer
from perfdoctor.settings.dialects.ollama_options import as_private

# Under a shorter keep-alive, a model may leave between two requests of a job.
_BRIEF_SECONDS = 300


def why_no_true_copy(server: HostServer, loaded: Loaded, host: Host) -> str | None:
    """A copy that lacks the server's fault would clear it wrongly, so any known difference rules a copy out."""
    if server.no_copy:
        return server.no_copy
    if not server.variables_known:
        return "its variables cannot be read from here"
    if server.pid and _cpu_limits(server.pid) != _cpu_limits(psutil.Process().pid):
        return "its process has other limits on its CPUs than this one"
    has_card = sys.platform == "darwin" or any(not gpu.integrated for gpu in host.gpus)
    if has_card and loaded.size_vram < loaded.size:
        return "a copy might place more of the model on the GPU"
    return None


def copy_for(command: Command, held: Held, profile: Profile) -> Command:
    """Return the run in a server of our own, where the model stays loaded as the held one does."""
    copy = replace(as_private(command), recorded_as=command.recorded_as)
    keep_alive = copy.env.get("OLLAMA_KEEP_ALIVE")
    is_brief = keep_alive and keep_alive_seconds(keep_alive) < min(_BRIEF_SECONDS, held.loaded.expires_in or 0.0)
    if is_brief and "keep_alive" not in {**profile.request, **command.request}:
        return replace(copy, request={**copy.request, "keep_alive": _BRIEF_SECONDS})
    return copy


def _cpu_limits(pid: int) -> list[Any]:
    quota = cpu_quota(pid)
    limits: list[Any] = [quota and quota.cpus]
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        limits.append(process.nice())
        if sys.platform != "darwin":
            limits.append(process.cpu_affinity())
    return limits
