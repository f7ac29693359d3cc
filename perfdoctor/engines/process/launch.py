"""Turns a command into the process to start, on this machine or in a container."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from perfdoctor.engines.process import config_home, container, guardian
from perfdoctor.settings.command import Command
from perfdoctor.settings.dialects.config_ini import measured_copy, require_no_log_file
from perfdoctor.settings.workload_flags import REACHING_VARIABLES

# They would send the log elsewhere, write to the user's files, or move the server.
_SILENCED = (
    *(f"LLAMA_{arg}LOG_{name}" for arg in ("", "ARG_") for name in ("FILE", "COLORS", "JSONL")),
    *("LLAMA_ARG_SSL_KEY_FILE", "LLAMA_ARG_SSL_CERT_FILE", "LLAMA_ARG_HOST", "LLAMA_ARG_PORT"),
    *("LLAMA_ARG_API_PREFIX", "LLAMA_ARG_N_PREDICT"),
    *("SSL_KEYFILE", "SSL_CERTFILE"),
    *REACHING_VARIABLES,
)
# Set for every engine that perfdoctor starts, so that no other perfdoctor takes one for a server of the user's.
OWN_ENGINE = "PERFDOCTOR_ENGINE"
# An image or an --env-file may set them too, and a variable cannot be unset from outside. No agent means no tools.
_OFF_IN_A_CONTAINER = dict.fromkeys(("LLAMA_ARG_CONNECT", "LLAMA_ARG_AGENT"), "false")


@dataclass
class Launch:
    argv: list[str]
    env: dict[str, str]
    removal: list[str] | None = None  # ends a container, which killing its client does not
    inner_pid: Callable[[], int | None] | None = None


class Launcher:
    """Owns the temporary folder of one engine.

    `config_ini` is what llama.cpp reads in place of the user's config.ini. By default that is a filtered copy.
    """

    def __init__(self, command: Command, config_ini: str | None = None) -> None:
        self._command = command
        self._config_ini = measured_copy(command) if config_ini is None else config_ini
        self._folder: Path | None = None

    @property
    def listen_host(self) -> str:
        """A container has its own network, and only its published port reaches the machine: on loopback."""
        box = self._command.container
        return "0.0.0.0" if box and not container.shares_network(box) else "127.0.0.1"

    @property
    def folder(self) -> Path:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="perfdoctor-"))
            guardian.guard("folder", str(self._folder))
            (self._folder / "files").mkdir()
            # A container's user may be anyone. The private parent folder keeps out the machine's other users.
            (self._folder / "files").chmod(0o777)
        return self._folder / "files"

    def path(self, name: str) -> str:
        """A temporary file, as the engine sees it."""
        here = self.folder / name
        return f"{container.SCRATCH}/{name}" if self._command.container else str(here)

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_bytes(text.encode(errors="replace"))
        (self.folder / name).chmod(0o644)
        return self.path(name)

    def launch(self, args: list[str], env: Mapping[str, str] | None = None, port: int | None = None) -> Launch:
        command = self._command
        changes = {**dict.fromkeys(_SILENCED), **(env or {})}
        merged = {**os.environ, **command.env, **({} if command.container else changes)}
        environment = {key: value for key, value in merged.items() if value is not None}
        if command.container is None:
            environment |= {OWN_ENGINE: "1"} | self._config_home_here(environment)
            return Launch([*command.wrapper, *command.program, *args], environment)
        box = container.Instance(command)
        if command.about.is_binary:
            changes |= _OFF_IN_A_CONTAINER | self._config_home_in_container()
        return Launch(box.argv(args, changes, port, self._folder and self.folder), environment, box.removal, box.pid)

    def _config_home_here(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variable that leads llama.cpp away from the user's config.ini, if that is needed."""
        described = self._command.about
        if not described.is_binary and described.dialect != "options":  # Ollama starts a llama-server
            return {}
        if described.is_binary and (system := config_home.system_file(env)):
            require_no_log_file(system)
        own = config_home.user_ini(env)
        if not self._config_ini and not (own and os.path.exists(own)):
            return {}
        return {config_home.home_variable(): self._config_home(config_home.neighbours_of(own) if own else [])}

    def _config_home_in_container(self) -> dict[str, str]:
        files = self._command.ini_files or ()
        if not self._config_ini and all(file.of_system for file in files):
            return {}
        return {config_home.home_variable("linux"): self._config_home(files[-1].neighbours if files else [])}

    def _config_home(self, neighbours: Iterable[str]) -> str:
        if not (self.folder / "config").exists():
            config_home.make_config_home(self.folder / "config", self._config_ini, neighbours)
        return self.path("config")

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            guardian.release("folder", str(self._folder))
            self._folder = None
