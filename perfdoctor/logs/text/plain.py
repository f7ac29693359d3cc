"""A stream to blocks of plain text, in bounded memory."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import BinaryIO

from perfdoctor.logs.text.frames import last_break
from perfdoctor.logs.text.sift import without_junk
from perfdoctor.record.decoding import decoded

BLOCK = 1 << 18

# The second form is what is left when a clipboard or a journal drops or spells out the escape byte.
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)|[()][0-9A-B]|)")
_DEAD_ESCAPE = re.compile(r"\[\d{1,3}(?:;\d{1,3}){0,5}m")
_ESCAPE_SPELLINGS = ("\\x1b[", "\\033[", "\\e[", "^[[", "#033[", "←[", "␛[", "\ufffd[")
_BLANKS = ("\xc2\xa0", "\xa0", "\u202f", "\u2007", "\u2009", "\u2002", "\u2003", "\u3000")
_ODD = dict.fromkeys(_BLANKS, " ") | dict.fromkeys("\ufeff\u200b\u200e\u200f", "") | dict.fromkeys("\x85\u2028", "\n")
_ODD |= {"“": '"', "”": '"', "‘": "'", "’": "'", " —": " --", " –": " -", "−": "-"}
_ENTITIES = {"&nbsp;": " ", "&quot;": '"', "&gt;": ">", "&lt;": "<", "<br>": "\n", "<br/>": "\n", "<br />": "\n"}
_QUOTE_MARKS = re.compile(r"\n {0,3}>(?: ?>){0,5} ?")


def blocks(stream: BinaryIO) -> Iterator[str]:
    """The text in pieces that end between two lines, or between two messages where there are no lines."""
    rest = ""
    for piece, more in pairwise(chain(decoded(iter(lambda: stream.read(BLOCK), b"")), [None])):
        text = rest + (piece or "")
        cut = len(text) if more is None else last_break(text)
        rest = text[cut:]
        yield without_junk(text[:cut])


def plain(text: str) -> str:
    """Without colours, NULs, carriage returns, odd blanks and Markdown's quote marks."""
    return without_quote_marks(without_controls(text))


def without_controls(text: str) -> str:
    text = text.replace("\0", "").replace("\b", "")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "[0m" in text:
        for spelling in _ESCAPE_SPELLINGS:
            text = text.replace(spelling, "\x1b[")
    if "\x1b" in text:
        text = _ESCAPE.sub("", text)
    if "[0m" in text:
        text = _DEAD_ESCAPE.sub("", text)
    if not text.isascii():
        for odd, usual in _ODD.items():
            text = text.replace(odd, usual)
    if "&" in text or "<br" in text:
        for entity, character in _ENTITIES.items():
            text = text.replace(entity, character)
    return text


def without_quote_marks(text: str) -> str:
    return _QUOTE_MARKS.sub("\n", "\n" + text)[1:] if ">" in text else text
