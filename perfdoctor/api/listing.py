"""api.recordings"""

import json
from datetime import datetime, timezone
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, cast

from perfdoctor.api.arguments import whole
from perfdoctor.api.boundary import own_errors
from perfdoctor.record.errors import UserError
from perfdoctor.record.files import HEADER, MAX_HEADER_BYTES
from perfdoctor.record.recording import Recording
from perfdoctor.record.scrub import without_secrets
from perfdoctor.record.store import known_folders, open_recording, remember_summary

if TYPE_CHECKING:
    from perfdoctor.reports.json_keys import Listed


def recordings(limit: int | None = None) -> "list[Listed]":
    """The user's recordings as `list --json` gives them, newest first: all, or the first `limit`."""
    from perfdoctor.reports.json_keys import Listed

    limit = None if limit is None else whole("limit", limit, 1)
    with own_errors():
        known = known_folders()
        kept = {f: cast(Listed, each) for f, each in known.items() if each.keys() == Listed.__annotations__.keys()}
        dates = {folder: kept[folder]["date"] if folder in kept else _date(folder) for folder in known}
        # Dates are in whole seconds, and a script can start several jobs in one.
        newest = sorted(known, key=lambda folder: (dates[folder], folder.stat().st_mtime_ns), reverse=True)
        return [kept.get(folder) or _read(folder, dates[folder]) for folder in newest[:limit]]


def summarise(folder: Path, recording: Recording, verdict: str) -> "Listed":
    """Kept for the next `list`: a verdict takes the whole recording to compute, and a gate's its tolerances too."""
    paths = [recording.model and recording.model.path, *(run.facts.model_path for run in recording.runs)]
    files = [PureWindowsPath(path).name for path in paths if path]
    names = [run.facts.model_name for run in recording.runs if run.facts.model_name]
    # Ollama's files are named by their hash.
    models = [name for name in files if name.endswith(".gguf")] + names + files
    listed: Listed = {
        "date": _date(folder),
        "command": "diagnose" if recording.kind == "logs" else recording.kind,
        "model": without_secrets(models[0]) if models else None,
        "verdict": verdict,
        "folder": str(folder.resolve()),
        "invocation": without_secrets(recording.invocation) or None,
        "finished": recording.finished,
        "error": None,
    }
    remember_summary(folder, dict(listed))
    return listed


def _read(folder: Path, date: str) -> "Listed":
    from perfdoctor.analysis.diagnosis import diagnose

    try:
        recording = open_recording(folder)
        return summarise(folder, recording, diagnose(recording).verdict)
    except Exception as error:  # whatever one recording holds, the others are listed
        reason = str(error).replace(str(folder), "it") if isinstance(error, UserError) else repr(error)
    return {
        "date": date,
        "command": None,
        "model": None,
        "verdict": None,
        "folder": str(folder),
        "invocation": None,
        "finished": None,
        "error": reason,
    }


def _date(folder: Path) -> str:
    """When it was begun; failing that, when it was last written."""
    try:
        with open(folder / HEADER, "rb") as file:
            seconds = max(0.0, datetime.fromisoformat(json.loads(file.read(MAX_HEADER_BYTES))["created"]).timestamp())
        return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")
    except (OSError, ValueError, LookupError, TypeError, RecursionError, OverflowError):
        return datetime.fromtimestamp(folder.stat().st_mtime, timezone.utc).isoformat(timespec="seconds")
