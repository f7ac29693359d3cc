"""A history on disk: one JSON object a line, which is only ever appended to.

Every line stands by itself and names its format, so files can be joined, sorted or merged by git.
"""

import json
import math
import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path

from perfdoctor.record.decoding import decoded
from perfdoctor.record.errors import UserError
from perfdoctor.record.files import Damaged, validated
from perfdoctor.record.history import HISTORY_FORMAT, Acceptance, Entry, History

MOST_BYTES = 128 << 20
_FORMAT_KEY = "perfdoctor_history"
_OPENING = f'{{"{_FORMAT_KEY}":'
_MERGE_MARKER = re.compile(r"(<{7}|={7}|>{7}|\|{7})( |$)")
_LINES_NAMED = 3
# No measured figure or ratio lies outside this range, and logarithms and their squares stay finite within it.
_SMALLEST, _LARGEST = 1e-12, 1e12


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def text_of(path: Path) -> str:
    """Return the text of a history or a table of results."""
    try:
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check its name and its permissions.") from None
    if content.startswith(b"GGUF"):
        raise UserError(f"{path} is a model, not a history. Give a file from `gate --history` or from llama-bench.")
    if len(content) > MOST_BYTES:
        raise UserError(f"{path} is over the limit of {MOST_BYTES >> 20} MB for a history. Give a part of it.")
    return "".join(decoded(iter([content])))


def is_history(text: str) -> bool:
    return f'"{_FORMAT_KEY}"' in text


def open_history(path: Path) -> History:
    """Return a history that is to be appended to. One that does not exist yet is empty."""
    if not path.exists():
        return History()
    text = text_of(path)
    # A job that was killed may have left no more than the first few letters.
    if not is_history(text) and not all(_OPENING.startswith(line.strip()) for line in text.split("\n")):
        raise UserError(f"{path} holds something else than a history, and was left as it is. Give another file name.")
    with open(path, "rb") as file:
        if b"\0" in file.read(4):
            raise UserError(f"{path} was saved as UTF-16, and new lines would spoil it. Save it as UTF-8.")
    return parse_history(text, str(path))


def parse_history(text: str, name: str) -> History:
    """Return all that can be read. Each kind of line that cannot gets a warning with its numbers."""
    history = History()
    faults: dict[str, list[int]] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        for part in _parts_of(line):
            try:
                item = _item(part)
            except Damaged as fault:
                faults.setdefault(str(fault), []).append(number)
                continue
            if isinstance(item, Entry):
                history.entries.append(item)
            else:
                history.acceptances.append(item)
    history.warnings = [f"{name}, {_lines(numbers)}: {fault}" for fault, numbers in faults.items()]
    return joined([history])


def joined(histories: Iterable[History]) -> History:
    """Return one history in order of time. A line that several hold counts once."""
    entries: dict[str, Entry] = {}
    whole = History()
    for history in histories:
        for entry in history.entries:
            entries.setdefault(entry.id, entry)
        whole.acceptances += history.acceptances
        whole.warnings += history.warnings
    whole.entries = sorted(entries.values(), key=lambda each: each.date)
    whole.acceptances.sort(key=lambda each: each.date)
    return whole


def line_of(item: Entry | Acceptance) -> bytes:
    """Return the item as a line. Its date comes first, so that sorting the lines keeps them in order."""
    data = {_FORMAT_KEY: HISTORY_FORMAT, "date": item.date} | asdict(item)
    return json.dumps(data, separators=(",", ":")).encode() + b"\n"


def check_writable(path: Path) -> None:
    """Raise UserError if nothing could be appended. Makes no folder, since a gate's --out must start empty."""
    nearest = next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
    if not os.access(nearest, os.W_OK) or nearest.is_dir() == (nearest == path.absolute()):
        raise UserError(f"cannot write a history at {path}. Give --history a file in a folder that you can write to.")


def append(path: Path, item: Entry | Acceptance) -> None:
    """Add a line in one write, which the system keeps apart from those of other jobs."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _alone_with(path), open(path, "a+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 1))
            is_cut_short = file.read(1) not in (b"", b"\n")
            line = b"\n" * is_cut_short + line_of(item)
            if file.write(line) < len(line):
                raise UserError(f"cannot add to {path}: its disk is full. Its earlier lines are intact.")
    except OSError as error:
        raise UserError(f"cannot add to {path}: {error.strerror}. Its earlier lines are intact.") from None


def _alone_with(path: Path) -> AbstractContextManager[object]:
    """Windows appends in two steps, so there it takes a lock."""
    from filelock import FileLock

    return FileLock(f"{path}.lock") if os.name == "nt" else nullcontext()


def _parts_of(line: str) -> list[str]:
    """Return the objects on a line. Files that were joined without a line break between them have two."""
    first, *others = line.strip().split(_OPENING)
    parts = [first, *(_OPENING + rest for rest in others)]
    return [stripped for part in parts if (stripped := part.strip("\ufeff \t\r"))]


def _item(text: str) -> Entry | Acceptance:
    if _MERGE_MARKER.match(text):
        raise Damaged("a merge left its markers. Both sides were read: delete the markers, and keep all other lines.")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        raise Damaged("cut short by a killed job, or damaged, and left out. Restore it or delete it.") from None
    version = data.get(_FORMAT_KEY) if isinstance(data, dict) else None
    if type(version) is int and version > HISTORY_FORMAT:
        raise Damaged(f"written in format {version} by a newer perfdoctor, and left out. Upgrade to read it.")
    item: Entry | Acceptance | None = None
    if version == HISTORY_FORMAT:
        try:
            item = validated(Acceptance if "accepted" in data else Entry, data, "")
        except Damaged:
            item = None
    if item is None or (isinstance(item, Entry) and not _has_sound_figures(item)):
        raise Damaged("not an entry as perfdoctor writes it, and left out. Restore it or delete it.")
    return item


def _has_sound_figures(entry: Entry) -> bool:
    sides = [side for side in (entry.baseline, entry.candidate) if side]
    values = [value for side in sides for value in side.figures.values()]
    values += [end for each in entry.changes for end in (each.ratio, each.low, each.high) if end is not None]
    values += [each.freedom for each in entry.spreads]
    values += [math.fabs(each.deviation) + _SMALLEST for each in entry.spreads]
    return all(_SMALLEST <= value <= _LARGEST for value in values)


def _lines(numbers: list[int]) -> str:
    named = ", ".join(map(str, numbers[:_LINES_NAMED]))
    more = len(numbers) - _LINES_NAMED
    if len(numbers) == 1:
        return f"line {named}"
    return f"lines {named} and {more} more" if more > 0 else f"lines {named}"
