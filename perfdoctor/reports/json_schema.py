"""The JSON Schema of every command. `python -m perfdoctor.reports.json_schema > docs/schema.json` writes it."""

import json
import re
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from perfdoctor.reports.json_keys import DOCUMENTS, KEYS, attributes
from perfdoctor.reports.json_output import SCHEMA

# Any float can come out as null, since JSON has no infinity.
_SIMPLE = {str: ["string"], int: ["integer"], float: ["number", "null"], bool: ["boolean"], NoneType: ["null"]}


def key_types(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    if is_typeddict(kind):
        return hints
    return {
        key: hints[name] if name in hints else get_type_hints(getattr(kind, name).fget)["return"]
        for key, name in attributes(kind).items()
    }


def schema_text() -> str:
    shared: dict[str, Any] = {}
    commands = {name: _object(parts, shared, schema={"const": SCHEMA}) for name, parts in DOCUMENTS.items()}
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "perfdoctor --json",
        "description": "Each command's object is under $defs, by its name. Later versions add keys.",
        "anyOf": [{"$ref": f"#/$defs/{name}"} for name in commands],
        "$defs": commands | dict(sorted(shared.items())),
    }
    # One line a key, so that a diff shows what was added.
    return re.sub(r"\n {5,}|\n {4}(?=})", " ", json.dumps(schema, indent=1)) + "\n"


def _object(parts: tuple[type, ...], shared: dict[str, Any], **keys: Any) -> dict[str, Any]:
    keys |= {key: _schema(hint, shared) for part in parts for key, hint in key_types(part).items()}
    return {"type": "object", "properties": keys, "required": list(keys)}


def _schema(hint: Any, shared: dict[str, Any]) -> dict[str, Any]:
    origin, inner = get_origin(hint), get_args(hint)
    if hint in KEYS or is_typeddict(hint):
        shared[hint.__name__] = _object((hint,), shared)
        return {"$ref": f"#/$defs/{hint.__name__}"}
    if origin is Literal:
        return {"enum": list(inner)}
    if origin is list:
        return {"type": "array", "items": _schema(inner[0], shared)}
    if origin is tuple:
        return {"type": "array", "prefixItems": [_schema(each, shared) for each in inner], "items": False}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(inner[1], shared)}
    if origin in (Union, UnionType) and not all(each in _SIMPLE for each in inner):
        return {"anyOf": [_schema(each, shared) for each in inner]}
    if hint is Any:
        return {}
    names = list(dict.fromkeys(name for each in inner or [hint] for name in _SIMPLE[each]))
    return {"type": names if len(names) > 1 else names[0]}


if __name__ == "__main__":
    print(schema_text(), end="")
