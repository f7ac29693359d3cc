"""Where a running server's log goes, if it can be read from here."""

import contextlib
import io
import os
import re
import stat
from pathlib import Path

from perfdoctor.engines.process.output import HEAD_BYTES
from perfdoctor.engines.running.target import Target
from perfdoctor.logs.read import read_log
from perfdoctor.probes.kernel_files import raw
from perfdoctor.probes.programs import output_of
from perfdoctor.record.errors import UserError
from perfdoctor.record.recording import Run
from perfdoctor.settings.edit import flag_value
from perfdoctor.settings.hosts import LM_STUDIO, HostApp

# Its start tells the load, and its end the latest requests. More would take seconds to read.
_TAIL_BYTES, _JOURNAL_LINES = 1 << 20, "10000"


def own_loads(target: Target, app: HostApp, name: str) -> list[Run]:
    """Return the loads in the log that the process writes. None are known of one that writes to a terminal."""
    with contextlib.suppress(OSError, UserError):
        if text := _text(target, app):
            return read_log(io.BytesIO(text), name)
    return []


def _text(target: Target, app: HostApp) -> bytes:
    if not target.process:
        return b""
    pid = target.process.pid
    named = flag_value(target.command, "--log-file") if target.command else None
    paths = [os.path.join(target.directory, named)] if named else []
    paths += [f"/proc/{pid}/fd/2", f"/proc/{pid}/fd/1"]
    if app is LM_STUDIO:
        paths += map(str, sorted(Path.home().glob(".lmstudio/server-logs/*/*.log"))[-1:])
    if path := next(filter(os.path.isfile, paths), None):
        with open(path, "rb") as file:
            head = file.read(HEAD_BYTES)
            tail_at = file.seek(max(file.tell(), file.seek(0, 2) - _TAIL_BYTES))
            # The start of a file that is added to may be an earlier server's, and this one's lie in the unread part.
            is_doubtful = tail_at > len(head) and _is_added_to(path)
            return (b"" if is_doubtful else head) + file.read(_TAIL_BYTES)
    if stat.S_ISSOCK(os.stat(f"/proc/{pid}/fd/2").st_mode):
        return output_of("journalctl", f"_PID={pid}", "-b", "-n", _JOURNAL_LINES, "-o", "cat", "-q", timeout=2)
    return b""


def _is_added_to(path: str) -> bool:
    """Return whether the process opened the file as `>>` and nohup do."""
    flags = re.search(rb"flags:\s+([0-7]+)", raw(path.replace("/fd/", "/fdinfo/"))) if "/fd/" in path else None
    return bool(flags and int(flags[1], 8) & os.O_APPEND)
