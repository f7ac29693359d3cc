"""Finds the config.ini files of a llama.cpp binary, and learns whether its build reads them."""

import os
import re
from dataclasses import dataclass, replace

from perfdoctor.engines.discovery.abilities import abilities_of, parse_help, question
from perfdoctor.engines.process import config_home
from perfdoctor.engines.process.config_home import INI, read_ini, system_ini, user_ini
from perfdoctor.engines.process.one_shot import run_once
from perfdoctor.record.errors import EngineError, UserError
from perfdoctor.settings.command import Command, Container, IniFile
from perfdoctor.settings.descriptions import LOG
from perfdoctor.settings.dialects.config_ini import as_read_by, reaching_keys, require_measurable, require_no_log_file
from perfdoctor.settings.environment import environment_of
from perfdoctor.settings.parsing.container import host_path
from perfdoctor.settings.parsing.ini import MAX_BYTES, parse_ini

_NO_INI = "This is no INI file, and a build that reads it says so.\n"
# Given the system's folder, this prints both files and the paths around the user's, as the container sees them.
_LOOK_INSIDE = f"""
home="${{XDG_CONFIG_HOME:-$HOME/.config}}"
show() {{
    [ -e "$2" ] || return 0
    echo "<perfdoctor $1 $2>"; head -c {MAX_BYTES + 1} "$2" || exit 1; echo "</perfdoctor>"
}}
show system "$1/{INI}"
show user "$home/{INI}"
for path in "$home"/* "$home"/.[!.]* "$home/{INI.parent}"/*; do
    [ -e "$path" ] && echo "<perfdoctor neighbour $path>"
done
echo "<perfdoctor done>"
"""
_SHOWN_FILE = re.compile(r"<perfdoctor (system|user) ([^\n]*)>\n(.*?)</perfdoctor>", re.DOTALL)
_SHOWN_NEIGHBOUR = re.compile(r"<perfdoctor neighbour (.*)>")
_answers: dict[str, str] = {}


@dataclass
class _Found:
    path: str  # as its user would find it
    of_system: bool
    data: bytes | None = None  # None for a file that can be read at `path`
    neighbours: tuple[str, ...] = ()

    def parsed(self) -> IniFile:
        data = read_ini(self.path) if self.data is None else self.data
        return IniFile(self.path, parse_ini(data, self.path), self.of_system, self.neighbours)

    def parsed_or_empty(self) -> IniFile:
        try:
            return self.parsed()
        except UserError:
            return IniFile(self.path, (), self.of_system, self.neighbours)


def with_ini_files(command: Command) -> Command:
    """Add the files that the binary will apply. Raise UserError if it cannot be measured with them."""
    if not command.about.is_binary or command.url or command.ini_files is not None:
        return command
    found = _in_container(command, command.container) if command.container else _on_this_machine(command)
    command = replace(command, ini_files=tuple(each.parsed_or_empty() for each in found))
    for file in command.ini_files or ():
        if file.of_system:
            require_no_log_file(file)
    if not found or not reads_config_ini(command):
        return command
    offered = abilities_of(command).flags
    files = tuple(as_read_by(each.parsed(), offered) for each in found)
    notes = list(command.notes)
    for file in files:
        if file.of_system:
            require_measurable(file, command.about.is_server)
        elif command.about.is_server and (keys := ", ".join(reaching_keys(file))):
            notes.append(f"Left out, as a measured server opens no tunnel and runs no tools: {keys} in {file.path}.")
    return replace(command, ini_files=files, notes=notes)


def require_safe_runner(command: Command) -> None:
    """Raise EngineError if the llama-server that a private Ollama starts could reach out or overwrite a log.

    That server cannot be asked whether it reads the system's file, so it is taken to.
    """
    if system := config_home.system_file(environment_of(command, os.environ)):
        try:
            require_no_log_file(system)
            require_measurable(system, is_server=True)
        except UserError as error:
            raise EngineError(str(error)) from None


def reads_config_ini(command: Command) -> bool:
    """Ask for --help with a broken file in the user's place. Only a build that ignores the file answers as usual.

    Neither the help nor a build's number tells, and llama-cli does not log the files that it reads.
    """
    text = _help_with_a_broken_file(command)
    return not parse_help(text).flags or bool(re.search(r"llama\.cpp[/\\]config\.ini", text))


def _help_with_a_broken_file(command: Command) -> str:
    key = repr((command.program, command.env, command.container, command.args[:1]))
    if key not in _answers:
        seconds = 600 if command.container else 60
        _answers[key], _ = run_once(command, question(command, "--help"), seconds, config_ini=_NO_INI)
    return _answers[key]


def _on_this_machine(command: Command) -> list[_Found]:
    env = environment_of(command, os.environ)
    places = ((system_ini(env), True), (user_ini(env), False))
    return [_Found(str(path), of_system) for path, of_system in places if path and os.path.exists(path)]


def _in_container(command: Command, box: Container) -> list[_Found]:
    """Only the container knows its user's home, and what its image, volumes and --env-file bring."""
    shell = replace(box, options=[*box.options, "--entrypoint", "/bin/sh"])
    looking = replace(command, engine=LOG.kind, container=shell)
    text, _ = run_once(looking, ["-c", _LOOK_INSIDE, "sh", config_home.SYSTEM_FOLDER], 600)
    if "<perfdoctor done>" not in text:
        return _mounted(command, box)
    neighbours = tuple(_SHOWN_NEIGHBOUR.findall(text))
    return [
        _Found(host_path(box, path) or f"the container's {path}", whose == "system", content.encode(), neighbours)
        for whose, path, content in _SHOWN_FILE.findall(text)
    ]


def _mounted(command: Command, box: Container) -> list[_Found]:
    """For an image without a shell. A user's file that is not mounted counts as empty, which hides it."""
    env = environment_of(command, os.environ)
    home = env.get("XDG_CONFIG_HOME") or f"{env.get('HOME') or '/root'}/.config"
    system_inside = f"{config_home.SYSTEM_FOLDER}/{INI}"
    system, user = host_path(box, system_inside), host_path(box, f"{home}/{INI}")
    found = [_Found(system, True)] if system and os.path.exists(system) else []
    if not found and system_inside in _help_with_a_broken_file(command):
        raise UserError(
            f"{box.image} holds {system_inside}, which could open a tunnel, and has no shell to read it with. "
            "Mount a copy over it with -v, or start the container yourself and give its URL."
        )
    return [*found, _Found(user, False) if user and os.path.exists(user) else _Found(f"{home}/{INI}", False, b"")]
