"""What a llama.cpp binary can do, learnt from its --help: build numbers lie."""

import contextlib
import hashlib
import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from perfdoctor.engines.process.one_shot import run_once
from perfdoctor.settings.command import Command
from perfdoctor.settings.edit import flag_value, without_flags
from perfdoctor.settings.workload_flags import INTERFERING_FLAGS

_FLAG_LINE = re.compile(r"^ {0,9}(-[\w.-]+(?: [A-Z_]+)?(?:, +-[\w.-]+(?: [A-Z_]+)?)*)", re.MULTILINE)
_VERSION_LINE = re.compile(r"^(?:version: |built with )[^\r\n]+", re.MULTILINE)
_VERBOSITY = ("-lv", "--verbosity", "--log-verbosity")
_known: dict[str, "Abilities"] = {}


@dataclass(frozen=True)
class Abilities:
    flags: tuple[str, ...] = ()
    verbosity: int | None = None  # the level that shows the load, and nothing for each token
    version: tuple[str, ...] = ()  # the lines of --version

    @property
    def chat_only(self) -> bool:
        return "--show-timings" in self.flags and "--interactive-first" not in self.flags

    def offered(self, *switches: str) -> list[str]:
        return [switch for switch in switches if switch in self.flags]

    def with_readable_log(self, command: Command) -> Command:
        """A higher verbosity that the user chose stays: it may be why the run is slow."""
        command = without_flags(command, *INTERFERING_FLAGS)
        chosen = flag_value(command, *_VERBOSITY) or ""
        if flag_value(command, "-v") is not None or (chosen.isdigit() and int(chosen) >= (self.verbosity or 0)):
            return command
        command = without_flags(command, *_VERBOSITY)
        return replace(command, args=[*command.args, "-lv", str(self.verbosity)]) if self.verbosity else command


def parse_help(text: str) -> Abilities:
    flags = [flag for line in _FLAG_LINE.findall(text) for flag in re.findall(r"(?<![\w-])--?[A-Za-z][\w.-]*", line)]
    if re.search(r"--flash-attn +(\[?on\b|FA\b|[<{])", text):
        flags.append("-fa=")
    if re.search(r"--split-mode +\{[\w,]*\btensor\b", text):
        flags.append("-sm=tensor")
    flags += re.findall(r"\(env: (LLAMA_ARG_\w+)\)", text)
    verbosity = None
    if debug := re.search(r"- (\d): debug", text):
        # Builds around 9222 moved the load to level 4 while their help still calls that level "debug".
        verbosity = max(int(debug[1]) - 1, 4 if "--no-log-prefix" in flags else 0)
    return Abilities(tuple(dict.fromkeys(flags)), verbosity)


def question(command: Command, flag: str) -> list[str]:
    """A container's arguments may name the program, so they stay; the flag ends it before any load."""
    return [*command.args, flag] if command.container else [flag]


def abilities_of(command: Command) -> Abilities:
    """Empty for a binary that does not start: starting it in earnest then gives the reason."""
    key = _identity(command) or repr((command.engine, command.program, command.container, command.args[:1]))
    if key not in _known:
        found = parse_help(_answer(command, "--help", _FLAG_LINE))
        if not found.flags:
            return found
        told = _answer(command, "--version", _VERSION_LINE) if "--version" in found.flags else ""
        _known[key] = replace(found, version=tuple(_VERSION_LINE.findall(told)))
    return _known[key]


def _answer(command: Command, flag: str, expected: re.Pattern[str]) -> str:
    """What it prints for this flag. That is kept on disk for as long as the binary stays the same."""
    identity = _identity(command)
    cache = os.environ.get("PERFDOCTOR_CACHE") or platformdirs.user_cache_path("perfdoctor", appauthor=False)
    saved = Path(cache).expanduser() / "help" / hashlib.sha256(f"{identity}{flag}".encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        if identity and expected.search(text := saved.read_text("utf-8", "replace")):
            return text
    text, _ = run_once(command, question(command, flag), 600 if command.container else 60)
    if identity and expected.search(text):
        with contextlib.suppress(OSError):
            saved.parent.mkdir(parents=True, exist_ok=True)
            draft = saved.with_suffix(f".{os.getpid()}")
            draft.write_text(text, "utf-8")
            draft.replace(saved)
    return text


def _identity(command: Command) -> str | None:
    if command.container or not command.program:
        return None
    path = shutil.which(command.program[0], path=command.env.get("PATH"))
    if path is None:
        return None
    stat = os.stat(path)
    # The program may be a thin shell around libraries, which the variables choose.
    libraries = [command.env.get(name, os.environ.get(name)) for name in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")]
    return ascii((os.path.abspath(path), stat.st_mtime_ns, stat.st_size, command.program[1:], libraries))
