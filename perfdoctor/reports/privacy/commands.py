"""Command lines, calls and configs, changed in place wherever something has to go."""

import json
import re
import shlex
from contextlib import suppress
from typing import Any

from perfdoctor.reports.privacy.kinds import CPUS, Kind, key_of, kind_of
from perfdoctor.reports.privacy.values import Values
from perfdoctor.settings.parsing.container import RUNTIMES
from perfdoctor.settings.programs import LAUNCHERS, Prefix, is_program, stem, take_prefix

# Of shells and the binding, and of the comments and fixes that perfdoctor writes around a command.
_SYNTAX = """
    env export set unset exec time nohup serve start llama_cpp.server Llama LlamaCpp LlamaCPP ChatLlamaCpp Namespace
    Llama.from_pretrained LlamaPromptLookupDecoding LlamaRAMCache set_cache True False None lowvram rowsplit mmq PROGRAM
    the first in each call on it leave out of and remove under without or front n_probs logprobs grammar json_schema
    response_format
"""
_SYNTAX_WORDS = frozenset([*_SYNTAX.split(), *LAUNCHERS])
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_ESCAPED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_TOKEN = re.compile(
    r"(?<![^\s`(])(?P<flag>--?[A-Za-z][\w.-]*)(?P<takes>=|(?:[ \t]|[\\`^]\n)+(?!--?[A-Za-z]|[\s#|;&]|\\\s))?"
    r"""|(?P<quote>["'])(?P<key>[\w. -]{1,60})(?P=quote)(?P<colon>:\s*|=)"""
    r"|(?:\$env:)?(?P<name>[A-Za-z_][\w.-]{0,200})(?P<sign>=| = |(?<=[a-z]): (?=[\w\"'/])(?![\w.]+=))"
    r"""|(?P<string>(?=["']))"""
    r"""|(?P<word>(?:[a-z]{2,8}://[^\s'"]+|[^\s'"`,;()\[\]{}<>|&=^#]+))"""
)
_REST_OF_A_TEXT = re.compile(r"(?:[ \t]+(?!--?[A-Za-z]|#)\S+)*")
_MORE_NUMBERS = re.compile(r"(?: [\d.]+(?!\S))*")
_MASK = re.compile(r"(?:0x)?[\da-fA-F]{1,16}")
_DEEPEST = 8


class Commands:
    def __init__(self, values: Values) -> None:
        self.values = values

    def line(self, text: str, depth: int = 0) -> str:
        """`depth` counts the quotes and brackets that `text` stands in."""
        if depth > _DEEPEST:
            return self.values.removed(text)
        shown: list[str] = []
        at, program = 0, ""
        while token := _TOKEN.search(text, at):
            shown.append(text[at : token.start()])
            at = token.end()
            group = next((each for each in ("flag", "key", "name") if token[each]), None)
            name = token[group] if group else ""
            if group:
                shown += [text[token.start() : token.start(group)], self.values.name(name), text[token.end(group) : at]]
                if group == "flag" and not token["takes"]:
                    continue
            kind = kind_of(name, program) if name else None
            in_shell = group == "flag" or name.isupper() or not name
            end = at if token["word"] else _end_of_value(text, at, in_shell)
            value = token["word"] or text[at:end]
            # What follows a switch is no value of that flag's.
            if not group or (group == "flag" and self._stands_alone(value.strip("'\""), kind, program)):
                shown.append(self._word(value, program))
                program = _program_after(value.strip("'\""), program)
            else:
                if group == "flag" and (kind is None or key_of(name) == "tensor_split"):
                    end = _end_of_rest(text, end, _MORE_NUMBERS if kind else None if program else _REST_OF_A_TEXT)
                shown.append(self._value(kind, text[at:end], depth))
            at = end
        return "".join([*shown, text[at:]])

    def entries(self, data: dict[Any, Any]) -> dict[Any, Any]:
        """Settings, variables or request fields, by name."""
        return {self.values.name(str(name)): self._entry(str(name), value) for name, value in data.items()}

    def _entry(self, name: str, value: Any) -> Any:
        if kind_of(name) == "line" and isinstance(value, str):
            return self.line(value)
        return self.values.data(name, value)

    def _stands_alone(self, word: str, kind: Kind | None, program: str) -> bool:
        """Whether the word after a flag is a program, an image or a model."""
        if word == "llama_cpp.server" or (program == "ollama" and self.values.places.is_model(word)):
            return True
        if kind is not None or not re.fullmatch(r"[\w./\\:~-]+", word):
            return False
        is_image = program == "container" and "/" in word
        return is_image or self.values.places.is_model(word) or (is_program(word) and not word.endswith(".py"))

    def _word(self, typed: str, program: str) -> str:
        word, places = typed.strip("'\""), self.values.places
        is_cpus = program == "wrapper" and (CPUS.fullmatch(word) or _MASK.fullmatch(word))
        if is_cpus or word in _SYNTAX_WORDS or _is_wrapper(word) or re.fullmatch(r"[$%\\.:-]*", word):
            return typed
        if program == "wrapper" and re.fullmatch(r"--[a-z]+=[^'\"]*", word):
            flag, _, value = word.partition("=")
            return _requoted(typed, word, f"{self.values.name(flag)}={self.values.text(kind_of(flag, program), value)}")
        if program == "ollama":
            return _requoted(typed, word, places.model(word))
        if " " in word and not re.search(r"[/\\]", word):
            return _requoted(typed, word, self.values.removed(word))
        return _requoted(typed, word, places.named_model(word) if places.is_model(word) else places.path(word))

    def _value(self, kind: Kind | None, typed: str, depth: int) -> str:
        """A value with its quotes or brackets."""
        if not typed:
            return typed
        if kind == "mapping" or (kind == "draft" and typed.startswith(("{", "LlamaPrompt"))):
            return self.line(typed, depth + 1)
        inner = _unquoted(typed)
        if kind == "line":
            shown = self.line(inner, depth + 1)
            return typed if shown == inner else f'"{shown}"' if typed[0] == '"' else shlex.quote(shown)
        if isinstance(kind, re.Pattern):
            inner = re.sub("['\"]", "", inner.strip("[]")) if typed[0] == "[" else inner
        if inner == "None":
            return typed
        shown = self.values.text(kind, inner)
        if kind == "schema" and typed[0] == "{" and shown.startswith("{"):
            return shown
        if kind in ("grammar", "schema") and shown != inner and not shown.isalnum():
            return json.dumps(shown) if typed[0] == '"' else shlex.quote(shown)
        return _requoted(typed, inner, shown)


def _unquoted(typed: str) -> str:
    with suppress(ValueError):
        if typed[0] == "'":
            (inner,) = shlex.split(typed)
            return inner
        if typed[0] == '"' and "::=" in typed:
            return str(json.loads(typed))
    return typed[1:-1] if typed[0] == typed[-1] == '"' else typed


def _requoted(typed: str, inner: str, shown: str) -> str:
    if shown == inner:
        return typed
    quote = typed[0] if typed[0] in "'\"" else '"' if typed[0] in "[{" else ""
    return quote + shown + quote


def _is_wrapper(word: str) -> bool:
    prefix = Prefix()
    take_prefix([word], prefix)
    return bool(prefix.wrapper) and word == stem(word)


def _program_after(word: str, program: str) -> str:
    """Return whose flags follow this word, as `kind_of` names it."""
    name = stem(word)
    if name in RUNTIMES:
        return "container"
    if word == "run" and program in ("container", "ollama serving"):
        return "container" if program == "container" else "ollama"
    if name == "ollama" and program != "container":
        return "ollama serving"
    if _is_wrapper(name):
        return "wrapper"
    if name.endswith("bench"):
        return "bench"
    return program if program == "wrapper" and not is_program(word) else ""


def _end_of_rest(text: str, at: int, rest: re.Pattern[str] | None) -> int:
    found = rest.match(text, at) if rest else None
    return found.end() if found else at


def _end_of_value(text: str, at: int, in_shell: bool) -> int:
    """Past its quotes and brackets. One that is never closed takes the rest of the text."""
    pieces = re.compile(rf"{_QUOTED if in_shell else _ESCAPED}|\\.|[\w./=:+-]+|.", re.S)
    depth = 0
    for piece in pieces.finditer(text, at):
        mark = piece[0]
        depth += (mark in ("(", "[", "{")) - (mark in (")", "]", "}"))
        if mark in ("'", '"'):
            break
        parts = mark == ";" or (mark == "," and not in_shell and not text[piece.end() : piece.end() + 1].isdecimal())
        if depth < 0 or (depth == 0 and (mark.isspace() or parts)):
            return piece.start()
    return len(text)
