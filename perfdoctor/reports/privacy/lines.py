"""The lines of an engine's log. What a rule read of one stays, and TEXT stands for the rest."""

import re
from collections.abc import Collection, Iterator, Mapping

from perfdoctor.logs.commands import find_command
from perfdoctor.logs.layout import LONGEST, user_text_start
from perfdoctor.logs.rules.wordings import FIGURE_NAMES, FIGURES
from perfdoctor.logs.said import tidy
from perfdoctor.logs.text.frames import STRONG_HEAD, frame_end
from perfdoctor.logs.text.plain import without_controls
from perfdoctor.logs.text.user_text import without_user_text
from perfdoctor.logs.understood import understood_in
from perfdoctor.reports.privacy.commands import Commands
from perfdoctor.reports.privacy.kinds import kind_of
from perfdoctor.reports.privacy.own_text import is_own_name
from perfdoctor.reports.privacy.tables import Tables

_CLOCK = re.compile(r"(?:\[ ?\d{4,5}\] )?\d{1,6}\.\d\d\.\d{3}\.\d{3} (?:[IWED] )?$|time=[\d:.TZ+-]{19,35} $")
# A value is only looked ahead to, since it may hold further pairs.
_PAIR = re.compile(
    r"(?<![\w.])(?P<name>[A-Za-z_][\w.]{0,60})(?: ?= ?|:|(?<=[A-Z]): )"
    r"""(?=(?:"(?P<quoted>(?:\\.|[^"\\])*)"|'(?P<single>[^']*)'|(?P<bare>(?:[^\s,"'()\[\]{}|]|,(?=\w))+)))"""
)
_FLAG = re.compile(r"(?<![^\s\"'])--?[a-z][\w-]{0,40}")
# Any stretch of hidden characters, less the punctuation at its ends.
_HIDDEN = re.compile(r"\0(?:[\0 -/:-@\[-^`{-~]*\0)?")
_PUNCTUATION = re.compile(r"[ -/:-@\[-^`{-~±]")
_OWN_NOTE = re.compile(r"\[[\d,]{1,12} (?:lines|bytes|characters) (?:left out|removed for privacy)\]")
_STRUCTURED_HEAD = re.compile(r"level=\S+ source=\S+ msg=")
_SLOT = re.compile(r"id \d+ \| task -?\d+ \||- kv \d+:")
_LEAST_WORDS = 3


class Lines:
    def __init__(self, commands: Commands, known: Mapping[str, str], features: Collection[str]) -> None:
        """`known` maps text that the report shows anyway, such as a card's name, to how it is shown.

        `features` are the names on the builds' feature lines.
        """
        self._features = features
        self._commands, self._values = commands, commands.values
        self._known = sorted(known.items(), key=lambda item: len(item[0]))
        self._tables = Tables(commands.values, known)
        self._seen: dict[str, str | None] = {}
        self.has_removed = False

    def log(self, text: str) -> str:
        lines = [self.line(line) for line in without_user_text(without_controls(text)).split("\n")]
        kept = [line for line in lines if line and _tells_something(line)]
        removed = max(0, sum(bool(line.strip()) for line in text.split("\n")) - len(kept))
        self.has_removed |= bool(removed)
        kept += [f"[{removed:,} lines removed for privacy]"] if removed else []
        return "\n".join(kept) + "\n" * text.endswith("\n")

    def line(self, line: str) -> str | None:
        """Return None for a line of which nothing is understood."""
        if line not in self._seen:
            start = frame_end(line)
            message = tidy(line[start : start + LONGEST], commas=True)
            shown = self._message(message) if message else None
            self.has_removed |= (shown or "") != message
            clock = _CLOCK.search(line[:start].rstrip() + " ")
            as_printed = line[start:] if shown == message and len(line) <= LONGEST else shown
            self._seen[line] = as_printed and (clock[0] if clock else "") + as_printed
        return self._seen[line]

    def _message(self, text: str) -> str | None:
        if _OWN_NOTE.fullmatch(text):
            return text
        if user_text_start(text) is not None:
            return None
        if command := find_command(text, 0, len(text)):
            before = self._read(text[: command[0]].rstrip()) if text[: command[0]].strip() else None
            return (f"{before} " if before else "") + self._commands.line(text[slice(*command)])
        return self._tables.line(text) or self._read(text)

    def _read(self, text: str) -> str | None:
        understood = understood_in(text)
        if not understood:
            return None
        shown = [each if at in understood or _PUNCTUATION.match(each) else "\0" for at, each in enumerate(text)]
        for start, end, piece in self._known_pieces(text):
            shown[start:end] = piece if piece == text[start:end] else [piece, *[""] * (end - start - 1)]
        return _hidden_as_text(shown, understood)

    def _known_pieces(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Yield each stretch that is known for another reason, as it is shown. A later one goes over an earlier."""
        if (head := STRONG_HEAD.match(text)) and is_own_name(head[0]):
            yield *head.span(), head[0]
        for flag in _FLAG.finditer(text):
            if is_own_name(flag[0]):
                yield *flag.span(), flag[0]
        for original, shown in self._known:
            if original in text:
                for found in re.finditer(rf"(?<!\w){re.escape(original)}(?!\w)", text):
                    yield *found.span(), shown
        done = 0
        for pair in _PAIR.finditer(text):
            value = pair.lastgroup or ""
            if pair.start() >= done and (shown_value := self._value(pair["name"], pair[value])):
                done = pair.end(value)
                yield pair.start(), done, text[pair.start() : pair.start(value)] + shown_value

    def _value(self, name: str, value: str) -> str | None:
        """Return None unless both the name and its value are understood."""
        name = re.sub(r"^(?:CPU|CUDA|ROCm|Metal)\.\d\d?\.", "", name)
        if name in self._features or (FIGURE_NAMES.fullmatch(name) and is_own_name(name)):
            return value if FIGURES.fullmatch(value) else None
        kind = kind_of(name) if len(name) > 3 or name == "cmd" else None
        if kind == "line":
            return self._commands.line(value)
        if kind == "gpus":
            return self._values.text(kind, value)
        is_typed = isinstance(kind, re.Pattern) and kind.fullmatch(value)
        return value if is_typed and self._values.name(name) == name else None


def _hidden_as_text(pieces: list[str], understood: frozenset[int]) -> str:
    """Join the pieces, with TEXT for each hidden stretch. Punctuation that a rule needs parts two stretches."""
    parted = (f"\1{piece}" if at in understood and piece != " " else piece for at, piece in enumerate(pieces))
    return _HIDDEN.sub("TEXT", "".join(parted)).replace("\1", "")


def _tells_something(line: str) -> bool:
    """False for a line of which little more is left than the way that it begins."""
    message = line[frame_end(line) :]
    head = _STRUCTURED_HEAD.match(message) or STRONG_HEAD.match(message)
    rest = _SLOT.sub("", message[head.end() if head else 0 :])
    return "TEXT" not in rest or len(re.findall(r"[^\W_]+", rest.replace("TEXT", ""))) >= _LEAST_WORDS
