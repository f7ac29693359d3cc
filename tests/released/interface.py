"""The commands, JSON keys and Python names that a release promises to keep, as data.

To take a new release's snapshot: python -m tests.released.interface > tests/released/interface-VERSION.json
"""

import inspect
import json
import re
from pathlib import Path

from typer.main import get_command

from perfdoctor import api
from perfdoctor.cli.main import build_app
from tests.reports.schema import definitions

GATE = Path(__file__).with_name("gate-0.1.0.zip")  # its candidate is a fifth slower than its baseline
FRAMES = ("runs_frame", "findings_frame", "tokens_frame", "samples_frame")
_MARKS = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}


def commands():
    """Return each command's flags, and its arguments by position."""
    root = get_command(build_app([]))
    found = {}
    for name, command in {"": root, **root.commands}.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            spellings = [f"#{arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts
            traits = [trait for trait in ("required", "multiple", "is_flag") if getattr(each, trait, False)]
            described = " ".join([*traits, f"nargs={each.nargs}", f"default={each.default!r}"])
            found |= {f"{name} {spelling}".strip(): described for spelling in spellings}
    return found


def api_names():
    """Return the parameters of each function and method in `api`, and None for each other name."""
    found = {}
    for name in api.__all__:
        value = getattr(api, name)
        found[name] = _parameters(value)
        if inspect.isclass(value):
            members = [*getattr(value, "__dataclass_fields__", []), *vars(value)]
            public = [member for member in members if not member.startswith("_")]
            found |= {f"{name}.{member}": _parameters(getattr(value, member, None)) for member in public}
    return found


def _parameters(value):
    """Return a function's parameters, with `*` before each that is keyword-only."""
    if not inspect.isfunction(value):
        return None
    words = []
    for each in inspect.signature(value).parameters.values():
        default = "" if each.default is each.empty else f"={each.default!r}"
        words.append(_MARKS.get(each.kind.name, "") + each.name + default)
    return words


def frame_columns():
    result = api.diagnose(GATE)
    return {frame: list(getattr(result, frame)().columns) for frame in FRAMES}


def json_keys():
    """Return the keys of every object that a command prints. A key that holds an object is followed by its name."""
    found = {}
    waiting = [name for name in definitions() if name.islower()]  # the commands
    while waiting:
        name = waiting.pop(0)
        properties = definitions()[name].get("properties", {})
        found[name] = {key: list(_objects_in(schema)) for key, schema in properties.items()}
        inner = {each for objects in found[name].values() for each in objects}
        waiting += sorted(inner - set(found) - set(waiting))
    return {name: [":".join([key, *objects]) for key, objects in keys.items()] for name, keys in found.items()}


def _objects_in(schema):
    if "$ref" in schema:
        yield schema["$ref"].rpartition("/")[2]
    for inner in (*schema.get("anyOf", []), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from _objects_in(inner)


def key_paths(objects, name):
    """Yield every key under one of `json_keys()`, as in `runs.facts.n_threads`. The objects' names are not promised."""
    for entry in objects[name]:
        key, *inner_names = entry.split(":")
        yield key
        for inner in inner_names:
            yield from (f"{key}.{path}" for path in key_paths(objects, inner))


if __name__ == "__main__":
    snapshot = {"commands": commands(), "api": api_names(), "frames": frame_columns(), "json": json_keys()}
    print(re.sub(r"\n {3,}|\n {2}(?=\])", " ", json.dumps(snapshot, indent=1)))
