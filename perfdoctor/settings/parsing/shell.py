"""A line as bash, PowerShell or cmd would split it. shlex knows one of the three, and takes quadratic time."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from perfdoctor.record.errors import UserError

_WINDOWS = re.compile(
    r"""(?:^|[\s"'=])(?:[A-Za-z]:|\.{1,2}|\\)\\\w|\$env:|\s[`^][ \t]*\r?\n|^[\w.-]+\\[\w.]|\.exe\b|^set "?\w+=""", re.I
)
_VARIABLE = r"""\$env:\w+|\$\{\w+\}|\$[A-Za-z_]\w*|\$\([^()\n]{0,200}\)"""
_COMMON = rf"""
    (?P<end>\r?\n|&&|\|\||;)|(?P<blank>[^\S\n]+)|(?P<redirect>&>>?|\*>>?(?:&\d)?|>>?&[\d-]|>>?|<{{1,3}})|(?P<pipe>\|&?)
    |(?P<background>&)|(?P<curly>“[^“”]*”|‘[^‘’]*’)|(?P<ansi>\$'(?:[^'\\]|\\.)*')|(?P<variable>{_VARIABLE})
"""
_POSIX_PIECE = re.compile(
    rf"""(?P<join>\\[ \t]*(?:\r?\n|\Z)|(?<!\S)\\[ \t]+(?=-))|{_COMMON}|(?P<single>'[^']*')
    |(?P<double>"(?:[^"\\]|\\.)*")|(?P<escape>\\.)|(?P<backticks>`[^`]*`)|(?P<plain>[\w/.:=,+-]+|.)""",
    re.X | re.S,
)
_WINDOWS_PIECE = re.compile(
    rf"""(?P<join>(?:[`^]|(?<!\S)\\)[ \t]*(?:\r?\n|\Z)|(?<!\S)[`^\\][ \t]+(?=-))|{_COMMON}
    |(?P<single>(?<!\w)'(?:[^']|'')*')|(?P<double>"(?:[^"`\\]|`.|\\"(?!\s|\Z)|\\(?!"(?!\s|\Z)))*")
    |(?P<escape>[`\\]")|(?P<percent>%[A-Za-z_]\w*%)|(?P<plain>[\w/.:=,+-]+|.)""",
    re.X | re.S,
)
_POSIX_QUOTED = re.compile(rf"""\\(?P<escaped>["\\$`\n])|(?P<variable>{_VARIABLE})""")
_WINDOWS_QUOTED = re.compile(rf"""(?:`|\\(?="))(?P<escaped>.)|(?P<variable>{_VARIABLE}|%[A-Za-z_]\w*%)""", re.S)
_ANSI_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|[0-7]{1,3}|.)", re.S)
_ASSIGNMENT = re.compile(r"(?:\$env:)?([A-Za-z_]\w*)=(.*)", re.S | re.A)


@dataclass
class Script:
    """The commands of a line, each as its words. Redirections, and what output is piped into, are gone."""

    commands: list[list[str]] = field(default_factory=list)
    unexpanded: list[str] = field(default_factory=list)  # variables and $(commands), left in the words as typed


def looks_like_windows(line: str) -> bool:
    return _WINDOWS.search(line) is not None


def assignment(word: str) -> tuple[str, str] | None:
    match = _ASSIGNMENT.fullmatch(word)
    return (match[1], match[2]) if match else None


def split(line: str, variables: Mapping[str, str], windows: bool | None = None) -> Script:
    return _Splitter(variables, looks_like_windows(line) if windows is None else windows).split(line)


def join(words: list[str], windows: bool = False) -> str:
    """For bash, or for PowerShell."""
    if not windows:
        return shlex.join(words)
    return " ".join(w if re.fullmatch(r"[\w/.:=+\\-]*[\w/.]", w) else "'" + w.replace("'", "''") + "'" for w in words)


def on_windows(words: list[str]) -> bool:
    return os.name == "nt" or any(looks_like_windows(word) for word in words[:1])


class _Splitter:
    def __init__(self, variables: Mapping[str, str], windows: bool) -> None:
        self.variables = dict(variables)
        self.windows = windows
        self.script = Script()
        self.words: list[str] = []
        self.pieces: list[str] = []
        self.is_target = False  # the word being read is where output is sent
        self.piped = False

    def split(self, line: str) -> Script:
        pattern = _WINDOWS_PIECE if self.windows else _POSIX_PIECE
        at = 0
        while match := pattern.match(line, at):
            kind, text, at = match.lastgroup or "", match[0], match.end()
            if text == "#" and not self.pieces:
                at = end if (end := line.find("\n", at)) >= 0 else len(line)
            elif kind == "join":
                if self.windows or line[at : at + 1] == "-":
                    self._end_word()
            elif kind == "blank":
                self._end_word()
            elif kind == "redirect":
                if self.pieces in (["1"], ["2"]):
                    self.pieces = []
                self._end_word()
                self.is_target = "&" not in text[1:]
            elif kind in ("end", "pipe", "background"):
                self._end_command(piped=kind == "pipe")
            elif text == "~" and self._starts_value() and line[at : at + 1] in ("", "/", "\\", " "):
                self.pieces.append(self.variables.get("HOME", "~"))
            elif kind == "variable" and text.startswith("$env:") and line[at : at + 8].lstrip().startswith("="):
                self.pieces.append(text[len("$env:") :] + "=")
                at = line.index("=", at) + 1
                at += line[at : at + 1] == " "
            else:
                self.pieces.append(self._piece(kind, text))
        self._end_command(piped=False)
        return self.script

    def _starts_value(self) -> bool:
        return not self.pieces or (len(self.pieces) == 1 and self.pieces[0].endswith("="))

    def _piece(self, kind: str, text: str) -> str:
        if kind == "single":
            return text[1:-1].replace("''", "'")
        if kind == "curly":
            return text[1:-1]
        if kind == "double":
            quoted = _WINDOWS_QUOTED if self.windows else _POSIX_QUOTED
            return quoted.sub(self._inside_quotes, text[1:-1])
        if kind == "ansi":
            return _ANSI_ESCAPE.sub(_unescaped, text[2:-1])
        if kind == "escape":
            return text[1]
        if kind in ("variable", "percent", "backticks"):
            return self._expanded(text)
        if text == '"' or (text == "'" and not (self.windows and self.pieces)):
            raise UserError(f"The line opens a quote ({text}) and never closes it. Check that it was pasted whole.")
        # Word processors and forums turn a flag's two hyphens into a dash.
        return "--" if text in "–—" and not self.pieces else text

    def _inside_quotes(self, match: re.Match[str]) -> str:
        if match["variable"]:
            return self._expanded(match["variable"])
        return "" if match["escaped"] == "\n" else match["escaped"]

    def _expanded(self, text: str) -> str:
        name = (
            "PWD" if text.lower() in ("$(pwd)", "`pwd`", "%cd%", "$pwd") else text.removeprefix("$env:").strip("${}%")
        )
        if name in self.variables:
            return self.variables[name]
        self.script.unexpanded.append(text)
        return text

    def _end_word(self) -> None:
        if self.pieces:
            if not self.is_target:
                self.words.append("".join(self.pieces))
            self.pieces, self.is_target = [], False

    def _end_command(self, piped: bool) -> None:
        self._end_word()
        words, commands = self.words, self.script.commands
        self.words, self.is_target = [], False
        if not words:
            return
        if self.piped or (piped and words[0] in ("echo", "cat", "printf", "type", "yes")):
            self.piped = self.piped and piped
            return
        self.piped = piped
        if commands and words[0].startswith("-"):
            commands[-1] += words  # a continuation mark was lost in the paste
            return
        commands.append(words)
        pairs = [assignment(word) for word in words[words[0] in ("export", "set") :]]
        if all(pairs):
            # Bounded, since A=$A$A doubles with each command.
            self.variables.update(pair for pair in pairs if pair and len(pair[1]) <= 1024)


def _unescaped(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) > 1 and code[0] in "xu":
        return chr(int(code[1:], 16))
    if code[0] in "01234567":
        return chr(int(code, 8))
    return {"n": "\n", "t": "\t", "r": "\r"}.get(code, code if code in "\\'\"" else match[0])
