"""Real engines that take as long to load as they would with a large model."""

import shlex
from pathlib import Path

_PROGRAMS = ("llama-cli", "llama-server", "llama-bench", "python")
# The binding's worker gets its model on standard input.
_SCRIPT = """#!/bin/sh
case "$*" in *.gguf*|*worker.py*) sleep {seconds} ;; esac
exec {program} "$@"
"""


def loading_slowly(programs: Path, seconds: float, folder: Path) -> Path:
    """A folder of the same programs, each of which waits before it loads a model."""
    if not seconds:
        return programs
    folder.mkdir(parents=True, exist_ok=True)
    for name in _PROGRAMS:
        (folder / name).write_text(_SCRIPT.format(seconds=seconds, program=shlex.quote(str(programs / name))))
        (folder / name).chmod(0o755)
    return folder
