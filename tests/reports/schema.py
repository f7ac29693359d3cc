"""docs/schema.json, made strict: a key that it does not name is an error too."""

import json
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator

PATH = Path(__file__).parents[2] / "docs/schema.json"


@cache
def definitions():
    published = json.loads(PATH.read_text(encoding="utf-8"))["$defs"]
    return {name: each | {"additionalProperties": False} for name, each in published.items()}


def valid(command, document):
    Draft202012Validator({"$ref": f"#/$defs/{command}", "$defs": definitions()}).validate(document)
    return document
