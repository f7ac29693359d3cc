"""The files that a gate reads, so that none of its reports is written over one."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from perfdoctor.record.errors import UserError
from perfdoctor.record.store import IN_ZIP, is_recording, or_latest
from perfdoctor.settings.parsing.shell import split

# What can stand beside a path within one word: --config=FILE, FILE,FILE, -v FILE:/inside or Llama("FILE").
_BESIDE_A_PATH = re.compile(r"""[=,:'"()]""")


def gate_inputs(*arguments: str | None) -> list[Path]:
    """Return the files and recordings that these arguments name. Each is a path, `latest` or a command line.

    It raises nothing, since an argument that the gate goes on to refuse must not cost a file either.
    """
    names = [name for argument in arguments if argument for name in _names_in(argument)]
    expanded = map(os.path.expanduser, names)
    paths = [Path(name).absolute() for name in expanded if os.path.exists(name)]
    return [path for path in paths if path.is_file() or is_recording(path) or is_recording(path / IN_ZIP)]


def _names_in(argument: str) -> list[str]:
    names = [argument]
    with suppress(UserError):
        names.append(or_latest(argument))
    folder = ""
    for words in _commands_in(argument):
        if len(words) == 2 and words[0] == "cd":
            folder = os.path.join(folder, os.path.expanduser(words[1]))
        names += [shutil.which(program) or program for program in words[:1]]
        for word in words:
            parts = [word, word.partition("=")[2], *_BESIDE_A_PATH.split(word)]
            names += [*parts, *(os.path.join(folder, part) for part in parts if part)]
    return names


def _commands_in(line: str) -> list[list[str]]:
    try:
        return split(line, os.environ).commands
    except UserError:
        return [line.split()]
