"""A running server's line, as perfdoctor would start a second server from it."""

import os
import shutil
from dataclasses import replace

import psutil

from perfdoctor.engines.discovery.config_ini import with_ini_files
from perfdoctor.engines.running.target import Target
from perfdoctor.probes.gpu.gpus import free_memory_mib
from perfdoctor.record.facts import Facts
from perfdoctor.record.model import Model
from perfdoctor.record.units import MIB
from perfdoctor.settings.command import Command
from perfdoctor.settings.environment import bearing_on_speed
from perfdoctor.state.offload import GPU_BACKENDS

_ALSO_NEEDED = ("LLAMA_ARG_", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONPATH")
_WITH_ITS_BUFFERS = 1.3  # times the model's file


def startable(target: Target) -> Command | None:
    """Return the line with its paths and variables made to hold from here, or None if it cannot be started."""
    command, environ = target.command, target.environ
    if not command or environ is None or command.script or command.container or command.obstacles:
        return None
    if not command.about.is_server or command.about.dialect == "options" or not command.program:
        return None
    if not (program := _program(command.program[0], target)):
        return None
    theirs, ours = _variables(environ), _variables(dict(os.environ))
    env: dict[str, str | None] = {
        name: theirs.get(name) for name in {**theirs, **ours} if theirs.get(name) != ours.get(name)
    }
    args = [_from_here(word, target.directory) for word in command.args]
    return with_ini_files(replace(command, program=[program, *command.program[1:]], args=args, env=env))


def has_room_for_a_copy(facts: Facts, model: Model) -> bool:
    """Return whether the model fits a second time. A copy that gave way to the original would prove nothing."""
    needed = _WITH_ITS_BUFFERS * model.size_bytes / MIB + (facts.kv_mib or 0.0)
    if facts.devices or set(facts.backends) & set(GPU_BACKENDS):
        free = free_memory_mib()
        if free and None not in free:
            return sum(filter(None, free)) >= needed
    return bool(psutil.virtual_memory().available / MIB >= needed)


def _program(typed: str, target: Target) -> str | None:
    """The process's own path would be that of the interpreter behind a virtual environment's link."""
    if os.path.dirname(typed):
        return shutil.which(os.path.normpath(os.path.join(target.directory, typed)))
    return shutil.which(typed, path=(target.environ or {}).get("PATH"))


def _variables(environ: dict[str, str]) -> dict[str, str]:
    return bearing_on_speed(environ) | {name: value for name, value in environ.items() if name.startswith(_ALSO_NEEDED)}


def _from_here(word: str, directory: str) -> str:
    """Return a word of the line, as a whole path if it names a file in the server's folder."""
    path = os.path.join(directory, word)
    is_elsewhere = directory != os.getcwd() and not word.startswith("-") and os.path.isfile(path)
    return os.path.normpath(path) if is_elsewhere else word
