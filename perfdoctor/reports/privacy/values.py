"""The values of flags, variables, keywords and request fields. One stays only if it is known to be harmless."""

import json
import re
import shlex
from contextlib import suppress
from typing import Any

from perfdoctor.record.facts import SETTINGS
from perfdoctor.reports.privacy.aliases import is_alias
from perfdoctor.reports.privacy.marks import PROMPT_KEYS
from perfdoctor.reports.privacy.words import Words
from perfdoctor.settings.environment import bearing_on_speed
from perfdoctor.settings.table import OTHER_BY_FLAG, TABLE


def _key(name: str) -> str:
    return name.lstrip("-").replace("-", "_").removeprefix("request.").removeprefix("LLAMA_ARG_").lower()


_ROWS = [row for row in (*TABLE.values(), *OTHER_BY_FLAG.values()) if row.name != "grammar"]
_SETTINGS = {_key(name) for row in _ROWS for name in (row.name, row.keyword, row.variable, *row.spellings)} - {""}
_OTHERS = """
    m model model_path hf hf_repo hff hf_file samplers wrapper mount v volume gpus device entrypoint cmake_args
    logit_bias msg description driver total available free size libdirs compiler
"""
# Whatever their shape, these hold settings, paths or names of hardware.
_HARMLESS = _SETTINGS | {*SETTINGS, *_OTHERS.split()} - {"grammar"}
_TEXT = re.compile(rf"{PROMPT_KEYS}|p|sys|r|stop|in_(?:prefix|suffix)|\w+_prompt|messages|string|raw|thinking|ids|user")
# These hold further names and values.
_LINES = {"run", "baseline", "candidate", "cmd", "e", "env", "request", "models", "model_kwargs", "options"}
# A stand-in for one of these would cost nothing, so their structure stays and their wording goes.
_SHAPES = {"grammar", "json_schema", "j", "response_format"}
_VARIABLES = re.compile(r"OLLAMA_\w+|CMAKE_ARGS|FORCE_CMAKE|GPU_DEVICE_ORDINAL|MODEL|CONFIG_FILE|HOST|PORT")
_AMOUNTS = re.compile(r"(?:-?\d[\d.,:]{0,19}(?:/tcp| ?[KMGT]?i?B)? ?){1,16}")
_ONE_WORD = re.compile(r"[\w.,:+@%/\\~*$-]{0,300}")
_PATH = re.compile(r"[.~]{0,2}[/\\]|[A-Za-z]:[/\\]")
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_ESCAPED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_NAMED = re.compile(
    r"(?<![^\s`])(?P<flag>--?[A-Za-z][\w.-]*)(?:=|(?:[ \t]|[\\`^]\n)+(?!--?[A-Za-z]|[\s\\]))"
    r"""|(?P<quote>["'])(?P<key>[\w. -]{1,60})(?P=quote)(?::\s*|=)"""
    r"|(?<![\w.-])(?P<name>[A-Za-z_][\w.]*)(?:=| = |(?<=[a-z]): (?=[\w\"'])(?![\w.]+=))"
    r"""|(?<!\w)(?=["'])"""
)
_REST_OF_A_PROMPT = re.compile(r"(?:[ \t]+(?!--?[A-Za-z])\S+)*")


class Values:
    def __init__(self, words: Words) -> None:
        self._words = words

    def line(self, text: str) -> str:
        """A command, a call, a config or a structured log line, changed only where something has to go."""
        shown, at = [], 0
        while found := _NAMED.search(text, at):
            name = found["flag"] or found["key"] or found["name"] or ""
            in_shell = bool(found["flag"]) or name.isupper() or not name
            end = _end_of_value(text, found.end(), in_shell)
            if found["flag"] and _TEXT.fullmatch(_key(name)) and not _AMOUNTS.fullmatch(text, found.end(), end):
                end = _REST_OF_A_PROMPT.match(text, end).end()  # type: ignore[union-attr]
            shown += [self._words.masked(text[at : found.end()]), self._typed(name, text[found.end() : end])]
            at = end
        return "".join([*shown, self._words.masked(text[at:])])

    def entries(self, data: dict[Any, Any]) -> dict[Any, Any]:
        return {self._words.masked(k) if isinstance(k, str) else k: self._entry(str(k), v) for k, v in data.items()}

    def _entry(self, name: str, value: Any) -> Any:
        if _key(name) in _SHAPES:
            return self._grammar(value) if isinstance(value, str) else self._schema(value)
        if isinstance(value, list):
            return [self._entry(name, each) for each in value]
        if isinstance(value, dict):
            return self.entries(value) if _key(name) in _HARMLESS | _LINES else self._removed(json.dumps(value))
        if not isinstance(value, str):
            return value
        return self._words.masked(value) if self._is_harmless(name, value) else self._removed(value)

    def _typed(self, name: str, typed: str) -> str:
        """A value with its quotes or brackets."""
        inner, key = typed.strip("'\"[]"), _key(name)
        if key in _LINES and not _ONE_WORD.fullmatch(inner):
            return self._nested(typed)
        if key in _SHAPES and self._grammar(inner) == inner:
            return typed
        if self._is_harmless(name, inner):
            return self._words.masked(typed)
        quote = typed[0] if typed[0] in "'\"" else '"' if typed[0] in "[{" else ""
        return quote + self._removed(inner) + quote

    def _nested(self, typed: str) -> str:
        if typed.startswith('"map['):  # Go's way to print one
            pairs = re.findall(r"(\w+):(.*?)(?= \w+:(?!//)|\]?\"?$)", typed[5:])
            return '"map[' + " ".join(f"{k}:{v}" for k, v in self.entries(dict(pairs)).items()) + ']"'
        if typed.startswith("'"):
            with suppress(ValueError):
                (inner,) = shlex.split(typed)
                return typed if (shown := self.line(inner)) == inner else shlex.quote(shown)
        if typed[0] == typed[-1] == '"':
            return f'"{self.line(typed[1:-1])}"'
        return self.line(typed)

    def _is_harmless(self, name: str, value: str) -> bool:
        key = _key(name)
        if not value or is_alias(value):
            return True
        if re.fullmatch(r"[A-Z][A-Z\d_]+|\w+_proxy", name) and not (
            bearing_on_speed({name: value}) or _VARIABLES.fullmatch(name) or key in _SETTINGS
        ):
            return False
        if _TEXT.fullmatch(key):
            return bool(_AMOUNTS.fullmatch(value)) and " " not in value and self._words.knows(value)
        if key in _HARMLESS or _PATH.match(value):
            return True
        return bool(_ONE_WORD.fullmatch(value) or _AMOUNTS.fullmatch(value)) and (
            self._words.knows(value) or "/" in value
        )

    def _grammar(self, text: str) -> str:
        def shown(piece: re.Match[str]) -> str:
            if piece[0].startswith("#"):
                return ""
            words = re.sub(r"\\.", " ", piece[0][1:-1])
            is_wording = piece[0][0] == '"' and re.search(r"\w\s+\w", words)
            return f'"{self._removed(words)}"' if is_wording else piece[0]

        return self._words.masked(re.sub(r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|#.*', shown, text))

    def _schema(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._schema(key): self._schema(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._schema(each) for each in value]
        if isinstance(value, str):
            return self._removed(value) if " " in value else self._words.masked(value)
        return value

    def _removed(self, text: str) -> str:
        return self._words.aliases.of("TEXT", text)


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
