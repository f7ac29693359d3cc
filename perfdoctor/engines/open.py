"""The adapter for a command."""

import os
import sys
from dataclasses import replace
from importlib import import_module

from perfdoctor.engines.capture.script import with_captured_call
from perfdoctor.engines.discovery.config_ini import require_safe_runner, with_ini_files
from perfdoctor.engines.discovery.find import find_binding
from perfdoctor.engines.discovery.image import with_image
from perfdoctor.engines.engine import Engine
from perfdoctor.engines.ollama.lookup import with_model_found
from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import Command
from perfdoctor.settings.descriptions import ENDPOINT
from perfdoctor.settings.environment import environment_of
from perfdoctor.settings.parsing.config import with_config
from perfdoctor.settings.parsing.flags import options_of
from perfdoctor.settings.parsing.line import parse_run
from perfdoctor.settings.workload_flags import REACHING_FLAGS, REACHING_VARIABLES


def open_engine(command: Command) -> Engine:
    """Not yet started. For llama-cli it reads --help, once for each binary."""
    module, _, name = (ENDPOINT if command.url and not command.hosted else command.about).adapter.partition(":")
    if not module or (command.about.source == "url" and not command.url):
        raise UserError(f"a run of kind {command.engine} cannot be started: give a command line or a URL")
    if command.about.dialect == "options" and not command.url and not command.container:
        require_safe_runner(command)
    adapter = getattr(import_module(f"perfdoctor.engines.adapters.{module}"), name)
    engine: Engine = adapter(with_ini_files(command))
    return engine


def read_line(line: str, python: str | None, model: str | None) -> Command:
    """A run as its user typed it. One that names no interpreter gets the one that has the binding."""
    command = parse_run(line, python or sys.executable, environ=os.environ)
    if not python and command.program == [sys.executable] and sys.executable not in line:
        command.program = [find_binding() or sys.executable]
    return resolve(command, model)


def resolve(command: Command, model: str | None = None) -> Command:
    """Read what the line only points to: config files, a script's Llama(), a container's image, Ollama's model.

    `model` is the job's, for an Ollama that is given none.
    """
    if command.obstacles:
        raise UserError(command.obstacles[0])
    command = with_config(with_image(command) if command.container else command)
    command = with_ini_files(command)
    if reaching := _reaching(command):
        note = f"Left out, as a measured server opens no tunnel and runs no tools: {', '.join(reaching)}."
        command = replace(command, notes=[*command.notes, note])
    if command.url or command.about.dialect == "options":
        return with_model_found(command, model)
    return with_captured_call(command) if command.script else command


def _reaching(command: Command) -> list[str]:
    given = [*(option.name for option in options_of(command.args)), *environment_of(command, os.environ)]
    return [name for name in given if name in (*REACHING_FLAGS, *REACHING_VARIABLES)] if command.about.is_binary else []
