"""A command's JSON object, as json_keys.py declares it."""

import json
import math
from typing import Any

from perfdoctor.reports.json_keys import KEYS, attributes

SCHEMA = 1


def as_json(*parts: object) -> dict[str, Any]:
    """The parts are those of one row of DOCUMENTS."""
    return {"schema": SCHEMA} | {key: value for part in parts for key, value in json_value(part).items()}


def json_value(value: Any) -> Any:
    """As a reader of the JSON gets it. JSON has no infinity, and unknown is null."""
    if type(value) in KEYS:
        return {key: json_value(getattr(value, name)) for key, name in attributes(value.__class__).items()}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key if isinstance(key, str) else json.dumps(key): json_value(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(inner) for inner in value]
    return value
