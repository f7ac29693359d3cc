"""Moving the point from which a gate adds up its losses."""

from pathlib import Path

from perfdoctor.history.file import append, is_history, joined, now, open_history, text_of
from perfdoctor.history.labels import checked_label
from perfdoctor.record.errors import UserError
from perfdoctor.record.history import Acceptance, History

_LABELS_SHOWN = 3
_SHORTEST_COMMIT = 7


def accept_in(paths: list[Path], text: str) -> Acceptance:
    """Accept the label in each of these files that holds it, unless its latest job there is accepted already."""
    histories = {path: open_history(path) for path in paths if path.is_file() and is_history(text_of(path))}
    if not histories:
        raise UserError("--accept writes into a gate's history. Give the file that you give to `gate --history`.")
    acceptance = Acceptance(_label_in(joined(histories.values()), checked_label(text, "--accept")), now())
    for path, history in histories.items():
        since = next((each.date for each in history.acceptances[-1:] if each.accepted == acceptance.accepted), "")
        if any(entry.label == acceptance.accepted and entry.date > since for entry in history.entries):
            append(path, acceptance)
    return acceptance


def _label_in(history: History, text: str) -> str:
    """Return the label that the text names. A commit may be spelt longer or shorter than it was stored."""
    labels = list(dict.fromkeys(entry.label for entry in reversed(history.entries)))
    if text in labels:
        return text
    alike = [label for label in labels if _is_same_commit(label.lower(), text.lower())]
    if len(alike) == 1:
        return alike[0]
    latest = f"Its latest labels are {', '.join(labels[:_LABELS_SHOWN])}." if labels else "It has no entry yet."
    raise UserError(f"--accept {text} is not a label of this history. {latest}")


def _is_same_commit(one: str, other: str) -> bool:
    shorter, longer = sorted((one, other), key=len)
    is_hex = set(longer) <= set("0123456789abcdef")
    return is_hex and len(shorter) >= _SHORTEST_COMMIT and longer.startswith(shorter)
