"""Which program a command starts, and the variables and wrappers in front of it."""

import re
from dataclasses import dataclass, field

from perfdoctor.record.facts import EngineKind
from perfdoctor.settings.descriptions import DESCRIPTIONS, named_in
from perfdoctor.settings.parsing.container import RUNTIMES
from perfdoctor.settings.parsing.shell import assignment

OLD_NAMES: dict[str, EngineKind] = {each.old_program: each.kind for each in DESCRIPTIONS if each.old_program}
SUBCOMMANDS: dict[str, EngineKind] = {word: each.kind for each in DESCRIPTIONS for word in each.subcommands}
# They choose the interpreter, so they are part of the program: a wrapper is replaced in experiments.
LAUNCHERS = ("uv", "poetry", "pipenv", "pdm", "pixi", "conda", "mamba", "micromamba")

_WRAPPERS = re.compile(
    r"numactl|taskset|nice|ionice|chrt|setpriv|prlimit|stdbuf|setarch|arch|cgexec|systemd-run|caffeinate|taskpolicy"
    r"|gamemoderun|prime-run|optirun|hwloc-bind|likwid-pin|choom|sudo|doas"
)
_NO_EFFECT = ("time", "nohup", "exec", "command", "export", "set", "$", "%")


@dataclass
class Prefix:
    env: dict[str, str | None] = field(default_factory=dict)
    wrapper: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)


def stem(word: str) -> str:
    return word.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")


def binary_kind(word: str) -> EngineKind | None:
    """Copies are often renamed, as llama-server-b6191 or old-llama-cli."""
    name = stem(word)
    if name.endswith((".gguf", ".py", ".log")):
        return None
    return named_in(name.replace("_", "-")) or OLD_NAMES.get(name)


def is_ollama(word: str) -> bool:
    return re.fullmatch(r"ollama([-_.]v?\d[\w.-]*|-(linux|darwin)[\w-]*)?", stem(word)) is not None


def is_python(word: str) -> bool:
    return re.fullmatch(r"(python|pypy)[\d.]*[tw]?|py", stem(word)) is not None


def is_program(word: str) -> bool:
    if word.startswith("-"):
        return False
    name = stem(word)
    known = name in ("llama", *RUNTIMES, *LAUNCHERS) or name.endswith(".py")
    return known or bool(binary_kind(word)) or is_python(word) or is_ollama(word)


def take_prefix(words: list[str], prefix: Prefix) -> list[str]:
    """Moves what stands before the program into `prefix`, and returns the rest."""
    inside = ""  # the wrapper whose arguments are being read
    at = 0
    while at < len(words):
        word, name = words[at], stem(words[at])
        if (pair := assignment(word)) and inside != "systemd-run":
            prefix.env[pair[0]] = pair[1]
        elif is_program(word):
            break
        elif name == "env" or name in _NO_EFFECT:
            inside = name
        elif _WRAPPERS.fullmatch(name):
            inside = name
            prefix.wrapper.append(word)
        elif inside == "env" and word in ("-u", "--unset") and at + 1 < len(words):
            at += 1
            prefix.env[words[at]] = None
        elif inside == "env" and word.startswith("--unset="):
            prefix.env[word.partition("=")[2]] = None
        elif inside == "env" and word.startswith("-"):
            if word != "--":
                prefix.obstacles.append(
                    f"`env {word}` is not supported. Set variables as NAME=x, or unset with -u NAME."
                )
        elif _WRAPPERS.fullmatch(inside):
            prefix.wrapper.append(word)
        elif not (inside == "time" and word.startswith("-")):
            break
        at += 1
    return words[at:]
