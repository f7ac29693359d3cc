"""A fix for an engine that would ignore it as plain flags or variables: a server with a config, or a container."""

import json
import re
from dataclasses import replace

from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import EngineKind, Facts
from perfdoctor.settings.command import Command
from perfdoctor.settings.descriptions import PYTHON_SERVER
from perfdoctor.settings.dialects.binding import as_variable, first_model
from perfdoctor.settings.edit import with_change
from perfdoctor.settings.parsing import shell
from perfdoctor.settings.render import spell
from perfdoctor.settings.table import OTHER_BY_FLAG, TABLE


def in_its_place(change: Change, facts: Facts, engine: EngineKind) -> str:
    """Empty where the change is spelt as for any other run."""
    keys = _as_keys(change) if facts.config_file or facts.reads_flags is False else {}
    env, rest = dict(change.env), {name: value for name, value in change.settings.items() if name not in keys}
    parts = []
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
