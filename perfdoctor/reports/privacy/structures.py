"""Grammars and JSON schemas. Their structure is what costs time, so it stays, and their wording goes."""

import re
from typing import Any

from perfdoctor.reports.privacy.aliases import Aliases

_PIECE = re.compile(
    r'(?P<literal>"(?:\\.|[^"\\])*")|(?P<set>\[(?:\\.|[^\]\\])*\])|(?P<comment>#.*)'
    r"|(?P<syntax>\{\d{0,4},?\d{0,4}\}|::=|\broot\b|[\s()|*+?.])|[\w-]+|."
)
_WORDLESS_LITERAL = re.compile(r'"(?:\\[nrt"\\/]|[ !#-/:-@\[\]-`{-~])*"|"(?:true|false|null|\d)"')
_WORDLESS_SET = re.compile(r"\[(?:[a-zA-Z]-[a-zA-Z]|\d-\d|\\x[01][\da-fA-F]|\\[^xuU]|[ -/:-@\[^-`{-~]|eE|bfnrt)*\]")

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null", "json_object", "json_schema", "text")
_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties", "schema", "json_schema")
_SIZES = ("minItems", "maxItems", "minLength", "maxLength")
_WORDINGS = ("name", "title", "description", "required", "enum", "const", "strict")


def shown_grammar(text: str, aliases: Aliases) -> str:
    def shown(piece: re.Match[str]) -> str:
        if piece["syntax"] or _WORDLESS_LITERAL.fullmatch(piece[0]) or _WORDLESS_SET.fullmatch(piece[0]):
            return piece[0]
        alias = aliases.of("TEXT", piece[0].strip('"[]') or piece[0])
        if piece["comment"]:
            return ""
        return f'"{alias}"' if piece["literal"] else f"[{alias}]" if piece["set"] else alias

    return _PIECE.sub(shown, text)


def shown_schema(schema: Any, aliases: Aliases) -> Any:
    """Keywords that are not listed here, such as `default` and `pattern`, are left out."""
    if isinstance(schema, list):
        return [shown_schema(each, aliases) for each in schema]
    if not isinstance(schema, dict):
        return schema if schema in _TYPES else _without_wording(schema, aliases)
    shown: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            shown[key] = {aliases.of("TEXT", name): shown_schema(each, aliases) for name, each in value.items()}
        elif key in _SCHEMAS or key == "type":
            shown[key] = shown_schema(value, aliases)
        elif key in _SIZES and isinstance(value, int) and value < 100_000:
            shown[key] = value
        elif key in _WORDINGS:
            shown[key] = _without_wording(value, aliases)
        elif key == "$ref":
            parts = str(value).split("/")
            shown[key] = "/".join(
                part if part in ("#", *_NAMED_SCHEMAS) else aliases.of("TEXT", part) for part in parts
            )
        else:
            aliases.of("TEXT", f"{key}: {value}")  # so that it is counted as removed
    return shown


def _without_wording(value: Any, aliases: Aliases) -> Any:
    if isinstance(value, list):
        return [_without_wording(each, aliases) for each in value]
    return value if value is None or isinstance(value, bool) else aliases.of("TEXT", str(value))
