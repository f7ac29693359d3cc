"""One `docker run` or `podman run`, altered so that it can be reached, watched and removed."""

import contextlib
import json
import re
import subprocess
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfdoctor.settings.command import Command, Container
from perfdoctor.settings.parsing.container import option_values, with_container_env

SCRATCH = "/perfdoctor"
# We name it, publish its port, keep it in the foreground and remove it.
_OURS = re.compile(
    r"-[ditP]+|-[dit]*[pa].*"
    r"|--(rm|rmi|replace|detach|interactive|tty|attach|name|publish|publish-all|restart|cidfile)(=.*)?"
)


def shares_network(box: Container) -> bool:
    return "host" in option_values(box, "--network", "--net")


def runtime_of(command: Command) -> list[str]:
    """The words before `run`, behind any variable of the line that says which daemon is meant."""
    assert command.container
    words = command.container.runtime[:-1]
    daemon = [f"{k}={v}" for k, v in command.env.items() if v and k.startswith(("DOCKER_", "CONTAINER_"))]
    env = ["env", *daemon] if daemon and sys.platform != "win32" else []
    return [*env, *(words[:-1] if words[-1:] == ["container"] else words)]


def _without_ours(options: list[str]) -> list[str]:
    kept, keep = [], True
    for word in options:
        if re.match(r"--?[A-Za-z]", word):
            keep = not _OURS.fullmatch(word)
            word = re.sub(r"^-[dit]+(?=[a-z])", "-", word)  # -itv is -i -t -v
        if keep:
            kept.append(word)
    return kept


def inspected(runtime: list[str], kind: str, name: str) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError):
        argv = [*runtime, kind, "inspect", name]
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
        return dict(json.loads(done.stdout)[0])
    return None


class Instance:
    def __init__(self, command: Command) -> None:
        self._command = command
        self._name = f"perfdoctor-{uuid.uuid4().hex[:12]}"
        self._pid: int | None = None
        self._runtime = runtime_of(command)
        self.removal = [*self._runtime, "rm", "--force", self._name]

    def argv(self, args: list[str], env: Mapping[str, str | None], port: int | None, folder: Path | None) -> list[str]:
        box = self._command.container
        assert box
        options = ["--rm", "--interactive", "--name", self._name, *_without_ours(with_container_env(box, env).options)]
        if port and not shares_network(box):
            options += ["--publish", f"127.0.0.1:{port}:{port}"]
        if folder:
            options += ["--volume", f"{folder}:{SCRATCH}:z"]
        return [*self._command.wrapper, *box.runtime, *options, box.image, *args]

    def pid(self) -> int | None:
        """Elsewhere than on Linux, a container runs in a virtual machine, and its PID means nothing here."""
        if self._pid is None and sys.platform == "linux":
            state = (inspected(self._runtime, "container", self._name) or {}).get("State") or {}
            self._pid = state.get("Pid") or None
        return self._pid
