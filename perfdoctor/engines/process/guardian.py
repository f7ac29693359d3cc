"""Hands clean-up to a process that survives even a SIGKILL of perfdoctor."""

import contextlib
import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

SCRIPTS = Path(__file__).parents[1] / "scripts"
Duty = Literal["marked", "process", "command", "folder"]

_lock = threading.Lock()
_guardian: "subprocess.Popen[bytes] | None" = None


def apart() -> dict[str, Any]:
    """Popen's keywords for a process that the terminal's Ctrl-C does not reach, and that leads its own group."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True}


def stand_by() -> None:
    """Start the guardian, so that handing it a new process takes no more than a write."""
    global _guardian
    with _lock:
        if _guardian is None or _guardian.poll() is not None:
            argv = [sys.executable, str(SCRIPTS / "guardian.py")]
            quiet = subprocess.DEVNULL
            _guardian = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, **apart())


def guard(kind: Duty, what: int | str | Sequence[int | str]) -> None:
    stand_by()
    _tell([True, kind, what])


def release(kind: Duty, what: int | str | Sequence[int | str]) -> None:
    _tell([False, kind, what])


def _tell(message: list[Any]) -> None:
    with _lock, contextlib.suppress(OSError):
        if _guardian and _guardian.stdin:
            _guardian.stdin.write(json.dumps(message).encode() + b"\n")
            _guardian.stdin.flush()
