"""A fix for an engine that would ignore it as plain flags or variables: a server with a config, a container, a script.

A fix also names llama.cpp's config.ini, where that holds the value that is to change.
"""

import json
import re
from dataclasses import replace
from typing import Any

from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import ConfigIni, EngineKind, Facts
from perfdoctor.record.user_script import CALL, LOAD, UserScript
from perfdoctor.settings.command import Command, IniEntry, IniFile
from perfdoctor.settings.descriptions import LLAMA_SERVER, PYTHON, PYTHON_SERVER
from perfdoctor.settings.dialects.binaries import flags_of
from perfdoctor.settings.dialects.binding import as_variable, first_model
from perfdoctor.settings.dialects.config_ini import is_key_for
from perfdoctor.settings.edit import can_change, with_change
from perfdoctor.settings.parsing import shell
from perfdoctor.settings.render import spell
from perfdoctor.settings.table import LOAD_MODE, OTHER_BY_FLAG, REQUEST_PREFIX, TABLE


def in_its_place(change: Change, facts: Facts, engine: EngineKind) -> str:
    """Empty where the change is spelt as for any other run."""
    if facts.script and facts.script.places:
        return _in_the_script(change, facts.script)
    keys = _as_keys(change) if facts.config_file or facts.reads_flags is False else {}
    env, rest = dict(change.env), {name: value for name, value in change.settings.items() if name not in keys}
    parts, rest = _against_config_ini(rest, facts)
    if facts.config_file and keys:
        parts.append(_in_the_config({key: value for each in keys.values() for key, value in each.items()}, facts))
    else:
        env |= {key.upper(): as_variable(value) for each in keys.values() for key, value in each.items()}
    # A flag can be left out only where a flag has set it.
    for name, value in change.settings.items():
        setting = TABLE.get(name) or OTHER_BY_FLAG.get(name)
        if setting and value in (None, setting.neutral) and (given := facts.env.keys() & set(setting.variables)):
            env |= dict.fromkeys(sorted(given))
            rest.pop(name, None)
    in_container = facts.launcher == "docker" and facts.host_app is None
    if env and in_container:
        parts.append(_for_the_container(env))
    elif not parts and env == change.env:
        return ""
    others = replace(change, settings=rest, env={} if in_container else env)
    parts += [spell(others, engine, facts.flags, origin=facts.origin)] if others != Change() else []
    return "; ".join(parts)


def _in_the_script(change: Change, script: UserScript) -> str:
    """Return each setting with the line that sets it, or else with the call that it is to be added to."""
    callbacks = {REQUEST_PREFIX + each.name: each for each in script.callbacks}
    steps = []
    for name, value in change.settings.items():
        if callback := callbacks.get(name):
            steps.append(f"leave out {callback.name} at {callback.place}, or make it cheaper")
            continue
        alone = Change({name: value})
        spelt = spell(alone, PYTHON.kind).removesuffix(" in each call")
        changed = with_change(Command(PYTHON.kind), alone) if can_change(Command(PYTHON.kind), alone) else None
        keywords = [*changed.keywords, *changed.request] if changed else []
        keywords.append(TABLE[name].keyword if name in TABLE else name)
        call = CALL if changed and changed.request else LOAD
        if place := next((script.places[each] for each in keywords if each in script.places), None):
            steps.append(f"{spelt} at {place}")
        elif changed and call in script.places and "=" in spelt:
            steps.append(f"add {spelt} to {call} at {script.places[call]}")
        else:
            steps.append(spelt)
    others = replace(change, settings={})
    return "; ".join(steps + ([spell(others, PYTHON.kind)] if others != Change() else []))


def _against_config_ini(settings: dict[str, Any], facts: Facts) -> tuple[list[str], dict[str, Any]]:
    """Return the steps that change what config.ini sets, and the settings that are left to spell."""
    flags: list[str] = []
    overridden: dict[str, list[str]] = {}  # keys by file
    removed: dict[str, list[str]] = {}
    rest = dict(settings)
    for name, value in settings.items():
        held = {file.path: keys for file in facts.config_ini if (keys := _keys_in(file, name))}
        if not held or facts.origin.get(name) == "request" or not (changed := _over_a_file(name, value, facts)):
            continue
        must_be_removed = any(file.removed for file in changed.ini_files or ())
        is_on_the_line = any(_is_on_the_line(name, file, facts) for file in facts.config_ini)
        if must_be_removed or not is_on_the_line:
            for path, keys in held.items():
                (removed if must_be_removed else overridden).setdefault(path, []).extend(keys)
        if changed.args or not is_on_the_line:
            flags += changed.args
            del rest[name]
    steps = [shell.join(flags)] if flags else []
    if overridden:
        steps[0] += ", to override " + " and ".join(f"{_listed(keys)} in {path}" for path, keys in overridden.items())
    return steps + [f"remove {_listed(keys)} from {path}" for path, keys in removed.items()], rest


def _keys_in(file: ConfigIni, name: str) -> list[str]:
    """Return the keys by which a file sets a setting. Of a file that only a log names, any key may be there."""
    if file.keys is not None:
        return [key for key in file.keys if is_key_for(key, flags_of(name))]
    long_flags = [flag for flag in flags_of(name) if flag.startswith("--")]
    return [f"any {flag[2:]}" for flag in long_flags[:1]]


def _is_on_the_line(name: str, file: ConfigIni, facts: Facts) -> bool:
    if file.keys is None:
        return facts.origin.get(name) == "flag" or name in facts.other
    return any(is_key_for(key, flags_of(name)) for key in file.also_on_the_line)


def _over_a_file(name: str, value: Any, facts: Facts) -> Command | None:
    """Make the change to an empty line whose file sets the setting. The result shows what that takes."""
    flag = flags_of(name)[0]
    is_known = all(file.keys is not None for file in facts.config_ini)
    now = getattr(facts, name, facts.other.get(name)) if is_known else None
    file = IniFile("", (IniEntry("*", flag.lstrip("-"), "" if now is None else str(now), flag),))
    # A log lists no flags, but a build that reads the file has a load mode.
    offered = facts.flags or (LOAD_MODE if name in ("mmap", "mlock") else ())
    try:
        return with_change(Command(LLAMA_SERVER.kind, ini_files=(file,)), Change({name: value}), offered)
    except UserError:
        return None


def _listed(keys: list[str]) -> str:
    return ", ".join(dict.fromkeys(keys))


def _as_keys(change: Change) -> dict[str, dict[str, object]]:
    """By setting, the Python server's key and its value. What goes with a request, or has no key, is left out."""
    found: dict[str, dict[str, object]] = {}
    for name, value in change.settings.items():
        try:
            changed = with_change(Command(PYTHON_SERVER.kind, config={"models": [{}]}), Change({name: value}))
        except UserError:
            continue
        if not changed.request and not changed.wrapper and name != "wrapper":
            config = changed.config or {}
            given = {key: each for key, each in {**config, **first_model(config)}.items() if key != "models"}
            found[name] = given or {TABLE[name].keyword if name in TABLE else name: None}
    return found


def _in_the_config(keys: dict[str, object], facts: Facts) -> str:
    file = facts.config_file or ""
    spelt = str if re.search(r"(?i)\.ya?ml\b", file) else json.dumps
    given = ", ".join(f"{spelt(key)}: {json.dumps(value)}" for key, value in keys.items() if value is not None)
    removed = ", ".join(spelt(key) for key, value in keys.items() if value is None)
    what = " and ".join(filter(None, [given, removed and f"remove {removed}"]))
    model = (facts.model_path or "").replace("\\", "/").rpartition("/")[2]
    entry = f"the entry of {model}" if model else "the model's entry"
    return f"{what} in {entry} under models in {file}, and restart the server, which ignores flags beside a config"


def _for_the_container(env: dict[str, str | None]) -> str:
    given = [word for name, value in env.items() if value is not None for word in ("-e", f"{name}={value}")]
    removed = " and ".join(f"-e {name}" for name, value in env.items() if value is None)
    added = f"{shell.join(given)} before the image" if given else ""
    return ", ".join(filter(None, [added, removed and f"remove {removed}"]))
