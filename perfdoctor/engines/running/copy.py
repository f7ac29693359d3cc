"""A running server's line, as perfdoctor would start a second server from it."""

import os
import shutil
from dataclasses import replace

import psutil

from perfdoctor.engines.discovery.config_ini import with_ini_files
from perfdoctor.engines.running.target import Target
from perfdoctor.predict.fit import MARGIN_MIB, RAM_MARGIN_MIB, ram_needed_mib
from perfdoctor.predict.memory import memory_of
from perfdoctor.predict.setup import ALL
from perfdoctor.probes.gpu.gpus import free_memory_mib
from perfdoctor.record.host import Host
from perfdoctor.record.model import Model
from perfdoctor.record.recording import Run
from perfdoctor.record.result import RunSummary
from perfdoctor.record.units import MIB
from perfdoctor.settings.command import Command
from perfdoctor.settings.environment import bearing_on_speed
from perfdoctor.state.cards import cards_of, on_cpu_alone
from perfdoctor.state.case import Case
from perfdoctor.state.scenario import offloading_scenario

_ALSO_NEEDED = ("LLAMA_ARG_", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONPATH")


def startable(target: Target) -> Command | None:
    """Return the line with its paths and variables made to hold from here, or None if it cannot be started."""
    command, environ = target.command, target.environ
    if not command or environ is None or command.script or command.container or command.obstacles:
        return None
    if not command.about.is_server or command.about.dialect == "options" or not command.program:
        return None
    if not (program := _program(command.program[0], target)):
        return None
    ours = _variables(dict(os.environ))
    theirs = {name: _value_from_here(name, value, target.directory) for name, value in _variables(environ).items()}
    env: dict[str, str | None] = {
        name: theirs.get(name) for name in {**theirs, **ours} if theirs.get(name) != ours.get(name)
    }
    args = [_from_here(word, target.directory) for word in command.args]
    return with_ini_files(replace(command, program=[program, *command.program[1:]], args=args, env=env))


def has_room_for_a_copy(run: Run, model: Model, host: Host) -> bool:
    """Return whether the model and its cache fit a second time. A copy that gave way would prove nothing."""
    case = Case(RunSummary(run.name, run.engine, facts=run.facts), host=host, model=model)
    scenario = offloading_scenario(case)
    is_on_cpu = not host.gpus or on_cpu_alone(case)
    if is_on_cpu:
        scenario = scenario.with_setup(gpu_layers=0)
    elif run.facts.gpu_layers is None and run.facts.layers_offloaded is None:
        scenario = scenario.with_setup(gpu_layers=ALL, left_in_ram=0.0)
    if psutil.virtual_memory().available / MIB < ram_needed_mib(scenario) + RAM_MARGIN_MIB:
        return False
    if is_on_cpu or all(card.shares_ram for card in scenario.hardware.cards):
        return True
    by_card, own = free_memory_mib(), cards_of(case)
    free = [(mib or 0.0) - MARGIN_MIB for index, mib in enumerate(by_card) if own is None or index in own]
    return (min(free, default=0.0) if own is None else sum(free)) >= memory_of(scenario).on_cards()


def _program(typed: str, target: Target) -> str | None:
    """The process's own path would be that of the interpreter behind a virtual environment's link."""
    if os.path.dirname(typed):
        return shutil.which(os.path.normpath(os.path.join(target.directory, typed)))
    return shutil.which(typed, path=(target.environ or {}).get("PATH"))


def _variables(environ: dict[str, str]) -> dict[str, str]:
    return bearing_on_speed(environ) | {name: value for name, value in environ.items() if name.startswith(_ALSO_NEEDED)}


def _value_from_here(name: str, value: str, directory: str) -> str:
    if not name.endswith("PATH") or directory == os.getcwd():
        return _from_here(value, directory)
    return os.pathsep.join(os.path.normpath(os.path.join(directory, part)) for part in value.split(os.pathsep) if part)


def _from_here(word: str, directory: str) -> str:
    """Return a word of the line, as a whole path if it names a file in the server's folder."""
    path = os.path.join(directory, word)
    is_elsewhere = directory != os.getcwd() and not word.startswith("-") and os.path.isfile(path)
    return os.path.normpath(path) if is_elsewhere else word
