"""The copy of a recording that may be shown to strangers: the same figures and findings, and nothing of its owner.

Names are replaced first, since one can also be an ordinary word. Of the rest, only what is known to be harmless stays.
"""

import re
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from functools import cache
from pathlib import PurePath
from typing import Any

from perfdoctor.record.files import from_header_data, header_data
from perfdoctor.record.recording import Recording
from perfdoctor.record.scrub import REDACTED, data_without_secrets, map_text, without_secrets
from perfdoctor.reports.privacy.aliases import Aliases
from perfdoctor.reports.privacy.fields import Fields, text_fields
from perfdoctor.reports.privacy.folders import folders_pattern, telling_folders
from perfdoctor.reports.privacy.marks import PROMPT_KEYS, without_marked
from perfdoctor.reports.privacy.names import names_pattern, own_home, prompt_pieces, telling_names

# Fields whose words are perfdoctor's or llama.cpp's own. The analysis depends on them.
_VOCABULARY = {
    *("stage", "cause", "system", "host_app", "backend", "backends", "vendor", "cpu_flags", "features", "origin"),
    *("shares", "storage", "setting", "keep", "allow"),
}
# A user's name that is also part of one of these is a coincidence.
_PRODUCTS = {"model_name", "architecture", "quantisation", "cpu_name", "flags"}
_PROMPT_KEY = re.compile(rf"-*(?:{PROMPT_KEYS}|p|sys|r|stop|in_(?:prefix|suffix)|\w+_prompt)")
_HOST_KEY = re.compile(r"(?i)-*(?:\w*host(?:name)?|computername|rpc(?:_servers)?)")
_USER_KEY = re.compile(r"(?i)user(?:name)?|logname")
_MOST_FOLDERS = 200


def private(recording: Recording) -> tuple[Recording, list[str]]:
    """The private copy, and a line for each kind of thing that was removed."""
    aliases = Aliases()
    header = data_without_secrets(header_data(recording))
    marked = _walk(from_header_data(header), _marked(aliases), aliases)
    names = telling_names(aliases)
    folders: set[str] = set()

    def note_folders(text: str, _: str) -> str:
        folders.update(telling_folders(text))
        return text

    _walk(marked, note_folders, aliases)
    names |= _folder_names(folders, names)
    kept: list[str] = []

    def without(sought: list[str]) -> Recording:
        unmarked = _unmarked(aliases, {name: names[name] for name in sought})
        return _with_data_of(recording, _walk(marked, unmarked, aliases))

    shown, control = without(list(names)), without([])
    # No list of ordinary words is complete, so a name that turns out to be a word that a cause reads is left in.
    if shown.runs != control.runs and _findings(shown) != (expected := _findings(control)):
        kept = [name for name in names if _findings(without([name])) != expected]
        shown = without([name for name in names if name not in kept])

    fields = Fields(shown, aliases)
    shown = fields.shown(shown)

    removed = [f"keys, tokens and passwords (shown as {REDACTED})"] if REDACTED in repr(header) else []
    removed += aliases.summary()
    if fields.lines.removed:
        removed.append(f"log lines that are not known to be harmless ({fields.lines.removed:,})")
    if kept:
        removed.append(f"not everywhere: {len(kept)} of the names, which the engine's log also uses as words")
    return shown, removed


def private_text(text: str, keep_folders: bool = False) -> str:
    aliases = Aliases()
    text = _marked(aliases)(without_secrets(text), "")
    names = telling_names(aliases)
    names |= {} if keep_folders else _folder_names(telling_folders(text), names)
    return _unmarked(aliases, names)(text, "")


def _folder_names(folders: set[str], known: dict[str, str]) -> dict[str, str]:
    return {folder: "FOLDER" for folder in sorted(folders)[:_MOST_FOLDERS] if folder.lower() not in known}


_Change = Callable[[str, str], str]  # a text and the field that holds it, to the new text


def _marked(aliases: Aliases) -> _Change:
    home = own_home()

    @cache
    def change(text: str, field: str) -> str:
        if field in ("release", "driver", "version", "binding_version") and re.fullmatch(r"[\d.]+", text):
            return text
        if home:
            text = home.sub(lambda found: f"/home/{aliases.of('USER', PurePath(found[0]).name)}", text)
        return without_marked(text, aliases)

    return change


def _unmarked(aliases: Aliases, names: dict[str, str]) -> _Change:
    pattern = names_pattern([name for name, kind in names.items() if kind != "FOLDER"])
    folders = folders_pattern([name for name, kind in names.items() if kind == "FOLDER"])
    prompts = prompt_pieces(aliases)

    def alias(match: re.Match[str]) -> str:
        return aliases.of(names.get(match[0].lower(), "USER"), match[0])

    def change(text: str, field: str) -> str:
        for piece, stand_in in prompts:
            text = text.replace(piece, stand_in)
        if folders:
            text = folders.sub(lambda found: aliases.of("FOLDER", found[0]), text)
        return pattern.sub(alias, text) if pattern and field not in _PRODUCTS else text

    return change


def _walk(value: Any, change: _Change, aliases: Aliases, field: str = "") -> Any:
    if field in _VOCABULARY:
        return value
    if isinstance(value, str):
        return aliases.of("TEXT", value) if field == "prompt" and value else change(value, field)
    if isinstance(value, list):
        return [_walk(each, change, aliases, field) for each in value]
    if isinstance(value, dict):
        return {change(key, field): _entry(key, each, change, aliases) for key, each in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        held = text_fields(type(value))
        return replace(value, **{name: _walk(getattr(value, name), change, aliases, name) for name in held})
    return value


def _entry(key: str, value: Any, change: _Change, aliases: Aliases) -> Any:
    """In settings, variables and requests, the key says what the value is."""
    if _PROMPT_KEY.fullmatch(key.replace("-", "_").lstrip("_")) and not isinstance(value, dict):
        return map_text(value, lambda text: aliases.of("TEXT", text) if text else text)
    if isinstance(value, str) and _USER_KEY.fullmatch(key):
        return aliases.of("USER", value)
    if isinstance(value, str) and _HOST_KEY.fullmatch(key):
        return ",".join(change(f"HOST={each}", "").partition("=")[2] for each in value.split(","))
    return _walk(value, change, aliases)


def _with_data_of(original: Recording, header: Recording) -> Recording:
    """The slices and samples of `original`, under the names that its runs have in `header`."""
    names: dict[str | None, str] = {}
    for old, new in zip(original.runs, header.runs, strict=True):
        while new.name in names.values():  # they differed only in a secret
            new.name += "+"
        names[old.name] = new.name
    slices = [each if names[each.run] == each.run else replace(each, run=names[each.run]) for each in original.slices]
    samples = [
        each if names.get(each.run) == each.run else replace(each, run=names.get(each.run)) for each in original.samples
    ]
    return replace(header, slices=slices, samples=samples)


def _findings(recording: Recording) -> list[tuple[str, str, float]]:
    from perfdoctor.analysis.diagnosis import diagnose

    return [(finding.cause, finding.status, finding.cost) for finding in diagnose(recording).findings]
