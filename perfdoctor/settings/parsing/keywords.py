"""A `Llama(...)` call, or its keywords alone. The text is parsed and never evaluated."""

import ast
import re
import warnings
from typing import Any

from perfdoctor.record.errors import UserError
from perfdoctor.settings.dialects.values import ENUMS

CALL = re.compile(r"(?<![\w.])(?:llama_cpp\.)?Llama(\.from_pretrained)?\(")
KEYWORD = re.compile(r"(?<!\S)[a-z_][a-z0-9_]*[ \t]{0,4}=")
# Stands among the keywords for `**options`, which may set anything.
UNPACKED = "**"

_MAX_CHARACTERS = 20_000
_MAX_NESTING = 20
_PIECE = re.compile(r"""\#[^\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[^\s"'()\[\]{},\#]+|\s+|.""", re.S)
_CONSTANTS: dict[str, Any] = {"true": True, "false": False, "null": None, "GGML_NUMA_STRATEGY_DISABLED": 0}
for _prefix, _name in (
    ("GGML_TYPE", "cache_type_k"),
    ("LLAMA_SPLIT_MODE", "split_mode"),
    ("GGML_NUMA_STRATEGY", "numa"),
):
    _CONSTANTS |= {f"{_prefix}_{word.upper()}": code for word, code in ENUMS[_name].items()}


def parse_keywords(text: str, bare: bool = False) -> tuple[dict[str, Any], list[str]]:
    """The keywords in what follows `Llama(`, and why any of them cannot be run.

    A bare line may part them with spaces, and leave the quotes off a path.
    """
    keywords: dict[str, Any] = {}
    obstacles = []
    for place, argument in enumerate(_arguments(text[:_MAX_CHARACTERS], bare)):
        named = re.match(r"([A-Za-z_]\w*)\s*=(?!=)\s*(.*)", argument, re.S)
        if not named and (place or bare) and not argument.startswith("*"):
            raise UserError(f"{argument[:60]!r} is no keyword of Llama(). Write each one as name=value.")
        name, source = (named[1], named[2]) if named else ("model_path", argument)
        try:
            keywords[name] = _value(name, source)
        except ValueError:
            keywords[UNPACKED if argument.startswith("*") else name] = source
            if not bare or not source or re.search(r"""[*("'\[{]""", source):
                obstacles.append(
                    f"Llama() is given {argument[:60]}, and perfdoctor evaluates no Python. "
                    "Write the value itself, or let your script run: --run 'python app.py'"
                )
    return keywords, obstacles


def _arguments(text: str, bare: bool) -> list[str]:
    arguments: list[list[str]] = [[]]
    depth = 0
    for match in _PIECE.finditer(text):
        piece = match[0]
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if depth < 0 and not bare:
            break
        if piece in ('"', "'") or not 0 <= depth <= _MAX_NESTING:
            raise UserError("The quotes or brackets of Llama() do not match. Check that it was pasted whole.")
        if not depth and (piece == "," or (bare and piece.isspace() and KEYWORD.match(text, match.end()))):
            arguments.append([])
        elif not piece.startswith("#") and piece != "\\":
            arguments[-1].append(piece)
    else:
        if depth or not bare or len(text) == _MAX_CHARACTERS:
            raise UserError(
                f"Llama( is not closed within {_MAX_CHARACTERS} characters. Check that it was pasted whole."
            )
    return [argument for pieces in arguments if (argument := "".join(pieces).strip())]


def _value(name: str, source: str) -> Any:
    if name.endswith("path") and re.fullmatch(r"""(["'])(?:[A-Za-z]:|\.{1,2})\\[^\\"'][^"']*\1""", source):
        return source[1:-1]  # the \n of "C:\new.gguf" was never meant as an escape
    constant = source.rpartition(".")[2]
    if constant in _CONSTANTS and re.fullmatch(r"[\w.]+", source):
        return _CONSTANTS[constant]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _plain(ast.literal_eval(source))
    except (SyntaxError, TypeError, RecursionError, MemoryError, OverflowError) as error:
        raise ValueError(source) from error


def _plain(value: Any) -> Any:
    """Only what JSON holds can be handed to the user's interpreter and recorded."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if value is None or isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 1e30):
        return value
    raise ValueError("not a plain value")
