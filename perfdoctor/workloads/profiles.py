"""Workloads as TOML files."""

import difflib
import json
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

from perfdoctor.record.errors import UserError
from perfdoctor.record.profile import Profile, Task
from perfdoctor.record.store import is_recording, or_latest
from perfdoctor.settings.dialects.request import KNOWN_FIELDS, NUMBER_FIELDS
from perfdoctor.settings.dialects.values import number
from perfdoctor.settings.parsing.documents import checked, parse_json, read_text, too_deep
from perfdoctor.workloads.captured import profile_from_request
from perfdoctor.workloads.curl import profile_from_curl
from perfdoctor.workloads.prompts import text_of
from perfdoctor.workloads.replay import profile_from_recording

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

__all__ = ["dump_profile", "load_profile", "parse_profile", "profile_from_request", "shipped_profiles"]

MAX_TOKENS = 2_000_000
MOST_CLIENTS, MOST_TURNS = 256, 200

_KEYS: dict[str, type] = {"name": str, "description": str, "prompt": str, "body": str, "request": dict}
_KEYS |= {"prompt_tokens": int, "gen_tokens": int, "depth": int, "chat": bool, "stream": bool}
_KEYS |= {"clients": int, "turns": int, "system_tokens": int, "tools": int, "task": str, "messages": list}
_LEAST = {"prompt_tokens": 1, "gen_tokens": 2, "depth": 0, "clients": 1, "turns": 1, "system_tokens": 0, "tools": 0}
_MOST = {"clients": MOST_CLIENTS, "turns": MOST_TURNS, "tools": 200}
_LATER_KEYS = ("clients", "turns", "system_tokens", "tools", "task", "messages", "calls")
_TYPE_NAMES = {str: "text in quotes", int: "a whole number", bool: "true or false", dict: "a table", list: "a list"}
_FIELD_TYPES: dict[str, tuple[type, ...]] = {
    "grammar": (str,),
    "json_schema": (dict,),
    "response_format": (dict,),
    "samplers": (list, str),
    "dry_sequence_breakers": (list,),
    "logit_bias": (list, dict),
    "cache_prompt": (bool,),
}
_SET_BY_PROFILE = {"n_predict": "gen_tokens", "max_tokens": "gen_tokens"}


def shipped_profiles() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    folder = package / "profiles" if (package / "profiles").is_dir() else package.parent / "profiles"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_profile(name_or_path: str) -> Profile:
    """A shipped profile, relayed traffic, or a file that holds TOML, a request's JSON body, or a curl command."""
    shipped = shipped_profiles()
    path = shipped.get(name_or_path) or Path(or_latest(name_or_path))
    if is_recording(path):
        return profile_from_recording(path)
    if re.fullmatch(r"[\w-]{0,100}", name_or_path) and not path.is_file():
        hint = _suggestion(name_or_path, shipped)
        raise UserError(f"There is no profile {name_or_path!r}.{hint} Give a file, or one of: {', '.join(shipped)}.")
    text = read_text(path, "profile")
    try:
        return parse_profile(text, path.stem)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def adjusted(profile: Profile, depth: int | None, clients: int | None, turns: int | None) -> Profile:
    """With the flags that go over a profile's keys."""
    if profile.calls and (depth or clients or turns):
        raise UserError("Replayed traffic has its own clients and turns. Leave out --clients, --turns and --depth.")
    flags = {"depth": depth, "clients": clients, "turns": turns}
    given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    for name, value in given.items():
        if value > (most := _MOST.get(name, MAX_TOKENS)):
            raise UserError(f"--{name} {value} is more than the limit of {most}.")
    profile = replace(profile, **given)
    return replace(profile, chat=True) if profile.turns > 1 or profile.system_tokens or profile.tools else profile


def parse_profile(text: str, name: str) -> Profile:
    if fenced := re.fullmatch(r"```[\w-]*\n(.*)\n```", text.strip(), re.DOTALL):
        text = fenced[1]
    if text.lstrip().startswith("//"):
        raise UserError("Neither TOML nor JSON has // comments. Remove them.")
    if not text.strip():
        raise UserError("The profile is empty. Set at least one key, such as gen_tokens = 128.")
    if text.lstrip().startswith("{"):
        profile = profile_from_request(parse_json(text, "request"), name)
    elif re.match(r"(\$ )?curl(\.exe)?\s", text.lstrip()):
        profile = profile_from_curl(text, name)
    else:
        profile = _from_table(_toml(text), name)
    return replace(profile, request={key: _field(key, value) for key, value in profile.request.items()})


def dump_profile(profile: Profile) -> str:
    usual = asdict(Profile())
    table = {key: value for key, value in asdict(profile).items() if key not in _LATER_KEYS or value != usual[key]}
    request = table.pop("request")
    lines = [f"{key} = {_toml_value(value)}" for key, value in table.items() if value is not None]
    if request:
        lines += ["", "[request]"]
        for key, value in request.items():
            if value is not None:
                lines.append(f"{key if re.fullmatch('[a-z_]+', key) else _toml_value(key)} = {_toml_value(value)}")
    return "\n".join(lines) + "\n"


def _toml(text: str) -> dict[str, Any]:
    # The parser takes quadratic time over a dotted key.
    if re.search(r"""(?m)^[ \t\[]{0,40}(?:[\w"' -]{1,80}\.){100}""", text):
        raise too_deep("profile")
    try:
        return dict(checked(tomllib.loads(text), "profile"))
    except RecursionError:
        raise too_deep("profile") from None
    except ValueError as error:
        hint = " It holds non-breaking spaces, as text from a web page may: type them again." * ("\xa0" in text)
        raise UserError(f"The profile is not valid TOML: {error}.{hint}") from None


def _from_table(table: dict[str, Any], name: str) -> Profile:
    for key, value in table.items():
        if key not in _KEYS:
            hint = " It belongs under [request]." if key in KNOWN_FIELDS else _suggestion(key, _KEYS)
            hint = f" Did you mean {_SET_BY_PROFILE[key]}?" if key in _SET_BY_PROFILE else hint
            raise UserError(f"A profile has no key {key[:60]!r}.{hint or ' Its keys: ' + ', '.join(_KEYS) + '.'}")
        if type(value) is not _KEYS[key]:
            raise UserError(f"{key} must be {_TYPE_NAMES[_KEYS[key]]}, not {str(value)[:60]!r}.")
        if key in _LEAST and not _LEAST[key] <= table[key] <= _MOST.get(key, MAX_TOKENS):
            raise UserError(f"{key} must be from {_LEAST[key]} to {_MOST.get(key, MAX_TOKENS)}.")
    if table.get("task", "generate") not in get_args(Task):
        raise UserError(f"task must be one of {', '.join(get_args(Task))}, not {table['task'][:60]!r}.")
    if "messages" in table:
        if not all(isinstance(each, dict) and "role" in each for each in table["messages"]):
            raise UserError('Each of messages needs a role, as in {role = "user", content = "Hello"}.')
        table.setdefault("chat", True)
        table.setdefault("prompt", text_of(table["messages"]))
    body = table.pop("body", None)
    base = Profile(name) if body is None else profile_from_request(parse_json(body, "body"), name)
    return replace(base, **{**table, "request": base.request | table.get("request", {})})


def _field(key: str, value: Any) -> Any:
    if key in _KEYS or key in _SET_BY_PROFILE:
        raise UserError(f"{key} does not belong under [request]. Set {_SET_BY_PROFILE.get(key, key)} above it.")
    # Servers gain fields all the time, so an unknown one is refused only if it is close to a known one.
    if key not in KNOWN_FIELDS and (hint := _suggestion(key, KNOWN_FIELDS | set(_KEYS), cutoff=0.78)):
        raise UserError(f"[request] has no field {key[:60]!r}.{hint}")
    if key in NUMBER_FIELDS and (type(value) not in (int, float) or number(value) is None):
        raise UserError(f"request.{key} must be a number, not {str(value)[:60]!r}.")
    if key in ("json_schema", "response_format", "logit_bias") and isinstance(value, str):
        value = parse_json(value, f"text of request.{key}")
    if not isinstance(value, _FIELD_TYPES.get(key, object)):
        raise UserError(f"request.{key} must be {_TYPE_NAMES[_FIELD_TYPES[key][0]]}, not {str(value)[:60]!r}.")
    return value


def _suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(word[:60].lower().replace("-", "_"), sorted(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]}?" if close else ""


def _toml_value(value: Any) -> str:
    if _holds_null(value):
        value = json.dumps(value)  # TOML has no null, and a schema may
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml_value(str(key))} = {_toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    if isinstance(value, float):
        return repr(value)
    # JSON's escapes are TOML's too, but for DEL and for half a surrogate pair.
    return re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False)).replace("\x7f", "\\u007f")


def _holds_null(value: Any) -> bool:
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else []
    return any(item is None or _holds_null(item) for item in items)
