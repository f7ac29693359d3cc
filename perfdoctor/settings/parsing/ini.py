"""The syntax of llama.cpp's config.ini.

configparser is no help here. It accepts files that llama.cpp refuses, and reads others differently: llama.cpp starts
a comment at any # or ;, knows no continued lines, and empties a section whose header comes again.
"""

import re

from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import IniEntry

MAX_BYTES = 256 * 1024
# The sections that every program applies, in order. Keys before the first header belong to the second.
SECTIONS = ("*", "default")

_BLANKS = " \t"
_COMMENT_START = re.compile("[;#]")
_HEADER = re.compile(r"\[(?P<name>[^\]]+)\][ \t]*(?:[;#].*)?")
_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")


def parse_ini(data: bytes, path: str) -> tuple[IniEntry, ...]:
    """Return the entries that llama.cpp applies, the weakest first. Raise UserError where it would refuse the file."""
    sections: dict[str, dict[str, str]] = {name: {} for name in SECTIONS}
    current = sections["default"]
    for number, line in enumerate(re.split("\r\n|\r|\n", _as_text(data, path)), 1):
        content = _COMMENT_START.split(line, maxsplit=1)[0].rstrip(_BLANKS)
        key, equals, value = content.partition("=")
        key = key.rstrip(_BLANKS)
        if header := _HEADER.fullmatch(line):
            current = sections[header["name"].lstrip(_BLANKS)] = {}
        elif equals and _KEY.fullmatch(key):
            current[key] = value.lstrip(_BLANKS)
        elif content:
            # The line is not quoted, since it may hold a secret.
            raise UserError(
                f"llama.cpp cannot read line {number} of {path}. Write it as `key = value` or `[section]`, "
                "with no blank or hyphen in front."
            )
    return tuple(IniEntry(name, key, value) for name in SECTIONS for key, value in sorted(sections[name].items()))


def ini_text(entries: list[IniEntry]) -> str:
    """Return a file that holds these entries."""
    lines = []
    for section in SECTIONS:
        if given := [f"{entry.key} = {entry.value}\n" for entry in entries if entry.section == section]:
            lines += [f"[{section}]\n", *given]
    return "".join(lines)


def _as_text(data: bytes, path: str) -> str:
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES >> 10} KiB, too large for settings. Check what was written to it.")
    not_plain = UserError(f"llama.cpp cannot read {path}. Save it as UTF-8 without a byte order mark.")
    try:
        text = data.decode("utf-8")
    except UnicodeDecodeError:
        raise not_plain from None
    if text.startswith("\ufeff"):
        raise not_plain
    return text
