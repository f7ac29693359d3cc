"""The attachment for a bug report: everything in one .zip that GitHub accepts and `diagnose` reads back."""

import io
import json
import re
import zipfile
from dataclasses import dataclass

from perfdoctor.record.errors import UserError
from perfdoctor.record.files import HEADER, SAMPLES, SLICES, header_bytes, line_bytes
from perfdoctor.record.limits import Room, TooLarge
from perfdoctor.record.recording import Recording
from perfdoctor.record.result import Result
from perfdoctor.record.store import IN_ZIP
from perfdoctor.reports.environment import build_of, environment
from perfdoctor.reports.escape import plain
from perfdoctor.reports.issue.reproduce import repeat_command
from perfdoctor.reports.issue.text import as_issue
from perfdoctor.reports.issue.trim import ever_smaller
from perfdoctor.reports.json_output import as_json
from perfdoctor.reports.page.render import as_page
from perfdoctor.reports.samples_csv import samples_csv
from perfdoctor.reports.terminal.result import as_text
from perfdoctor.workloads.profiles import dump_profile

LIMIT = 24_000_000  # GitHub's is 25 MB


@dataclass
class Bundle:
    content: bytes
    sizes: dict[str, int]  # of each file, unpacked
    trimmed: list[str]


def as_bundle(
    recording: Recording, result: Result, removed: list[str], form: str | None = None, limit: int = LIMIT
) -> Bundle:
    """`recording` is the private copy, and `removed` what it lacks."""
    views = {
        "summary.txt": as_text(result),
        "report.html": as_page(recording, result, removed),
        "issue.md": as_issue(recording, result, form),
        "result.json": json.dumps(as_json(result), indent=1),
        "environment.txt": _environment(recording),
    }
    if recording.profile:
        views["profile.toml"] = dump_profile(recording.profile)
    for smaller, step, trimmed in ever_smaller(recording):
        texts = {"README.txt": _readme(recording, removed, trimmed), **views, **_of_runs(smaller)}
        if recording.samples:
            texts["samples.csv"] = samples_csv(recording.samples[::step])
        files = {name: text.encode() for name, text in texts.items()} | _recording_files(smaller)
        if _can_be_read(smaller, files) and len(content := _zipped(files)) <= limit:
            return Bundle(content, {name: len(data) for name, data in files.items()}, trimmed)
    raise UserError(
        f"the timings alone are more than an attachment may hold: {limit / 1e6:g} MB, and a day of measuring. "
        "Write a .md or .html report, or measure again with a smaller --budget."
    )


def _can_be_read(recording: Recording, files: dict[str, bytes]) -> bool:
    room = Room()
    try:
        room.take_header(files[IN_ZIP + HEADER])
        room.take_runs(recording)
        for name in (SLICES, SAMPLES):
            for line in io.BytesIO(files[IN_ZIP + name]):
                room.take_line(line, name == SLICES)
    except TooLarge:
        return False
    return True


def _recording_files(recording: Recording) -> dict[str, bytes]:
    secrets: set[str] = set()
    return {
        IN_ZIP + HEADER: header_bytes(recording, secrets),
        IN_ZIP + SLICES: b"".join(line_bytes(each, secrets) for each in recording.slices),
        IN_ZIP + SAMPLES: b"".join(line_bytes(each, secrets) for each in recording.samples),
    }


def _of_runs(recording: Recording) -> dict[str, str]:
    files = {}
    for number, run in enumerate(recording.runs, 1):
        name = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', run.name).strip('-')[:40]}"
        if log := run.log or "\n".join(run.last_lines):
            files[f"logs/{name}.log"] = plain(log)
        if run.profile:
            files[f"profiles/{name}.toml"] = dump_profile(run.profile)
        if run.python_profile and run.python_profile.stacks:
            stacks = run.python_profile.stacks.items()
            files[f"python/{name}.folded"] = plain("".join(f"{stack} {count}\n" for stack, count in stacks))
    return files


def _environment(recording: Recording) -> str:
    sections = {"Machine and model": environment(recording)}
    for run in recording.runs:
        state = [("Status", f"{run.status}: {run.reason}" if run.reason else run.status)]
        ran = [("Command", run.command), *build_of(run)] if run.status != "skipped" else []
        sections[f"Run {run.name}"] = state + ran
    return plain(
        "\n".join(
            f"{title}\n" + "".join(f"  {label + ':':<12}{value}\n" for label, value in rows)
            for title, rows in sections.items()
        )
    )


def _readme(recording: Recording, removed: list[str], trimmed: list[str]) -> str:
    sections = {
        "Start with report.html or summary.txt. To compute the same figures and findings again": [
            "perfdoctor diagnose THIS_FILE.zip"
        ],
        "To repeat the measurement": [repeat_command(recording) or "(the recording names no command)"],
        "Removed for privacy": removed or ["nothing was found"],
        "Trimmed to fit": trimmed or ["nothing"],
    }
    lines = (f"{title}:\n" + "".join(f"  {line}\n" for line in body) for title, body in sections.items())
    return plain(f"A recording by perfdoctor {recording.version}.\n\n" + "\n".join(lines))


def _zipped(files: dict[str, bytes]) -> bytes:
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return output.getvalue()
