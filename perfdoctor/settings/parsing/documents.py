"""Small files that users write by hand: their encoding, and limits on their size and nesting."""

import json
from pathlib import Path
from typing import Any

from perfdoctor.record.decoding import decoded
from perfdoctor.record.errors import UserError

MAX_BYTES = 4 * 1024 * 1024
MAX_NESTING = 32
MAX_VALUES = 200_000


def read_text(path: Path, what: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read the {what} {path}: {reason}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise UserError(
            f"{path} is over {MAX_BYTES >> 20} MiB, too large for a {what}. Check that it is the right file."
        )
    text = "".join(decoded(iter([data])))
    if "\0" in text or "\ufffd" in text:
        raise UserError(f"The {what} {path} is not text in UTF-8 or UTF-16. Check the path, or save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, what: str) -> Any:
    try:
        return checked(json.loads(text), what)
    except RecursionError:
        raise too_deep(what) from None
    except ValueError as error:
        raise UserError(f"The {what} is not valid JSON: {error}.") from None


def checked(document: Any, what: str) -> Any:
    """Counts values as they are met, so YAML aliases that multiply or loop are refused too."""
    pending = [(document, 0)]
    count = 0
    while pending:
        value, depth = pending.pop()
        if depth > MAX_NESTING:
            raise too_deep(what)
        if isinstance(value, dict | list):
            count += len(value)
            if count > MAX_VALUES:
                raise UserError(f"The {what} holds over {MAX_VALUES} values. Check that it is the right file.")
            if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
                raise UserError(f"The {what} has a key that is not text. Put it in quotes.")
            pending += [(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)]
        elif value is not None and not isinstance(value, str | int | float):
            raise UserError(f"The {what} holds {str(value)[:40]}, which JSON cannot. Put it in quotes.")
    return document


def too_deep(what: str) -> UserError:
    return UserError(f"The {what} is nested more than {MAX_NESTING} levels deep. Check that it is the right file.")
