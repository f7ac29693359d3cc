"""A command, or a change alone, as the user would type it."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import EngineKind, Facts, Origin
from perfdoctor.settings.command import Command
from perfdoctor.settings.descriptions import LLAMA_SERVER, PYTHON, about
from perfdoctor.settings.dialects import ollama, ollama_options
from perfdoctor.settings.dialects.binding import STATE_CACHE, first_model
from perfdoctor.settings.dialects.host_apps import spell_for_app
from perfdoctor.settings.dialects.request import request_for
from perfdoctor.settings.dialects.values import as_word
from perfdoctor.settings.edit import with_change
from perfdoctor.settings.hosts import NO_HOST, HostApp
from perfdoctor.settings.parsing import shell
from perfdoctor.settings.table import CPU_MOE, LOAD_MODE, REQUEST_PREFIX, TABLE, WRAPPER

_SET_CACHE = "call set_cache(LlamaRAMCache()) on it"
_REMOVED_AS = {"n_probs": "n_probs and logprobs", "grammar": "grammar, json_schema and response_format"}


def render(command: Command) -> str:
    """What a line cannot hold, config keys and request fields, follows it in comments."""
    typed, notes = ollama_options.as_typed(command) if command.hosted else (command, [])
    lines = [_line(typed), *(f"# {note}" for note in notes)]
    if command.config is not None and command.about.source != "url":
        model = {key: value for key, value in first_model(command.config).items() if key != "model"}
        lines.append(f"# the first model in {command.config_path or 'the config'}: {_json(model)}")
    lines += [
        f"# remove {', '.join(file.removed)} from {file.path}" for file in command.ini_files or () if file.removed
    ]
    if command.about.dialect == "keywords" and command.keywords.get(STATE_CACHE):
        lines.append(f"# {_SET_CACHE}")
    if command.about.changes_per_request and (request := _request(command.engine, command.request)):
        lines.append(f"# {request}")
    return "\n".join(lines)


def spell(
    change: Change,
    engine: EngineKind,
    flags: Collection[str] = (),
    app: HostApp = NO_HOST,
    origin: Mapping[str, Origin] | None = None,
) -> str:
    """The fix alone. Where the front end is unknown or lacks the setting, llama.cpp's own flag stands in.

    `origin` is Facts.origin: a setting that the client sends is mended there, since its request wins over a flag.
    """
    if about(engine).dialect == "options":
        return ollama.in_short(change)
    if app.schedules:
        return ollama.steps(change, Facts())
    settings = dict(change.settings)
    parts = [
        f"unset {name}" if value is None else f"{name}={shell.join([value])}" for name, value in change.env.items()
    ]
    wrapper = settings.pop(WRAPPER) or "" if WRAPPER in settings else None
    wrapper = wrapper if change.wrapper is None else shell.join(change.wrapper)
    if wrapper is not None:
        parts.append(f"start it under {wrapper}" if wrapper else "start it without the numactl or taskset in front")
    named = []
    for name, value in settings.items():
        if app.dialect != "flags" and (own_words := spell_for_app(app, name, value)):
            named.append(own_words)
        elif app.dialect == "flags" or app.flags_go:
            sent = (origin or {}).get(name) == "request"
            parts.append(
                _spell_setting(name, value, LLAMA_SERVER.kind if about(engine).source == "log" else engine, flags, sent)
            )
        else:
            parts.append(_elsewhere(app.title, name, value))
    has_flags = any(part.startswith(("-", "remove -")) for part in parts)
    return ", ".join(filter(None, (_joined(named, app.names_go), _joined(parts, app.flags_go * has_flags))))


def _joined(parts: list[str], place: str) -> str:
    """Return flags with blanks between them and other steps with commas, and then the place where they go."""
    text = ""
    for last, part in zip(["", *dict.fromkeys(parts)], dict.fromkeys(parts), strict=False):
        both_flags = last.startswith("-") and part.startswith("-")
        text += ("" if not last else " " if both_flags else ", ") + part
    return f"{text} {place}" if text and place else text


def _line(command: Command) -> str:
    if command.url:
        return command.url
    words = command.program + command.script + command.args
    if container := command.container:
        words = [*container.runtime, *container.options, container.image, *command.args]
    windows = shell.on_windows(words)
    is_call = command.about.dialect == "keywords" and not command.script and not container
    line = shell.join(command.wrapper + ([] if is_call else words), windows)
    if is_call:
        keywords = {name: value for name, value in command.keywords.items() if name != STATE_CACHE}
        line = f"{line} Llama({_keywords(keywords)})".lstrip()
    if windows:
        values = {name: (value or "").replace("'", "''") for name, value in command.env.items()}
        line = f"& {line}" if line.startswith("'") else line
        return "".join(f"$env:{name}='{value}'; " for name, value in values.items()) + line
    unset = "".join(f"-u {shell.join([name])} " for name, value in command.env.items() if value is None)
    assigned = "".join(f"{name}={shell.join([value])} " for name, value in command.env.items() if value is not None)
    return (f"env {unset}" if unset else "") + assigned + line


def _spell_setting(name: str, value: Any, engine: EngineKind, flags: Collection[str], sent: bool = False) -> str:
    described = about(engine)
    if name == "state_cache" and described.dialect == "keywords":
        return _SET_CACHE if value else "remove the call of set_cache()"
    try:
        changed = with_change(Command(engine), Change({name: value}), flags)
    except UserError:
        return _elsewhere("this version" if flags and described.is_binary else engine, name, value)
    if changed.request and described.changes_per_request and (sent or not changed.args):
        return _request(engine, changed.request)
    if changed.args:
        return shell.join(changed.args)
    if changed.keywords:
        return _keywords(changed.keywords)
    if name not in TABLE:
        return f"remove {name.removeprefix(REQUEST_PREFIX)}"
    setting = TABLE[name]
    if not described.is_binary:
        return f"remove {'--' if described.dialect == 'keys' else ''}{setting.keyword}"
    if name in ("mmap", "mlock") and LOAD_MODE[0] in flags:
        return f"{LOAD_MODE[0]} mmap"
    also = {"n_cpu_moe": f" and {CPU_MOE[0]}", "grammar": " and --json-schema"}.get(name, "")
    return f"remove {(setting.off or setting.flags).split()[0]}{also}"


def _elsewhere(front_end: str, name: str, value: Any) -> str:
    """For a setting that this front end does not offer: how the one that has it says it."""
    for engine, whose in ((LLAMA_SERVER.kind, "llama.cpp"), (PYTHON.kind, PYTHON.title)):
        try:
            with_change(Command(engine), Change({name: value}))
        except UserError:
            continue
        spelt = _spell_setting(name, value, engine, ())
        if about(front_end).source == "url":
            return f"restart the server with its equivalent of: {spelt}"
        return f"{spelt} (in {whose}; no equivalent is known in {front_end})"
    return f"remove {name}" if value is None else f"set {name} to {as_word(value)}"


def _request(engine: EngineKind, fields: Mapping[str, Any]) -> str:
    sent = request_for(engine, fields)
    removed = [name for name, value in fields.items() if value is None]
    for first, names in _REMOVED_AS.items():
        removed = [names if name == first else name for name in removed if name == first or name not in names]
    removed = [name for name in removed if name != "top_logprobs"]
    by_call = about(engine).asked_by == "call"
    place = "each call" if by_call else "each request"
    parts = [f"{_keywords(sent) if by_call else _json(sent)[1:-1]} in {place}"] if sent else []
    return "; ".join(parts + ([f"leave {', '.join(removed)} out of {place}"] if removed else []))


def _keywords(keywords: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_source(name, value)}" for name, value in keywords.items())


def _source(name: str, value: Any) -> str:
    if name == "draft_model" and isinstance(value, dict) and isinstance(value.get("prompt_lookup"), dict):
        return f"LlamaPromptLookupDecoding({_keywords(value['prompt_lookup'])})"
    return repr(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
