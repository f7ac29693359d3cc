"""A running Ollama's settings: variables of its server, and options of a request or a Modelfile.

Command.keywords holds the options that force a load. Like a variable, they are given only to a server of our own.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import Command
from perfdoctor.settings.dialects.binaries import ALL_LAYERS
from perfdoctor.settings.dialects.values import typed
from perfdoctor.settings.environment import with_env
from perfdoctor.settings.table import OTHER_BY_FLAG, TABLE, Setting

DEFAULT_ADDRESS = "http://127.0.0.1:11434"
# From this release it runs llama-server, which inherits LLAMA_ARG_ variables, and overrides none of these.
RUNS_LLAMA_SERVER = (0, 30)
INHERITED = ("fit_target", "n_cpu_moe", "override_tensor", "swa_full", "cache_ram", "ctx_checkpoints")
LOAD_OPTIONS = frozenset(
    row.ollama for row in (*TABLE.values(), *OTHER_BY_FLAG.values()) if row.ollama.islower() and not row.request
)


def release(version: str | None) -> tuple[int, ...]:
    parts = (version or "").partition("-")[0].rstrip("+").split(".")[:3]
    return tuple(int(part) for part in parts if part.isdecimal() and len(part) < 9)


def as_variable(value: Any) -> str | None:
    return None if value is None else str(int(value) if isinstance(value, bool) else value)


def read_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of Facts that these options or variables decide. `n_ctx` is that of one slot."""
    found = {row.name: typed(row, options.get(row.ollama)) for row in TABLE.values() if row.ollama in options}
    if found.get("gpu_layers") == -1:
        del found["gpu_layers"]
    if found.get("n_threads"):
        found["n_threads_batch"] = found["n_threads"]
    automatic = {name for name in ("n_threads", "n_ctx", "n_parallel") if (found.get(name) or 0) <= 0}
    return {name: value for name, value in found.items() if value not in (None, "") and name not in automatic}


def as_private(command: Command) -> Command:
    """The same model and variables in a server that perfdoctor starts. The user's own is never reconfigured."""
    if not command.url or not command.hosted or not command.hosted.server:
        return command
    if not command.program:
        raise UserError(f"This takes an Ollama of perfdoctor's own, but {command.hosted.server.no_copy}.")
    env = {**command.hosted.server.variables, **command.env}
    return replace(command, url=None, api_key=None, pid=None, log_path=None, env=env, recorded_as=None)


def with_option(command: Command, name: str, value: Any) -> Command:
    setting = TABLE.get(name) or OTHER_BY_FLAG.get(name)
    has_server = release(command.hosted.version if command.hosted else None) >= RUNS_LLAMA_SERVER
    if setting and setting.name in INHERITED and has_server:
        value = ALL_LAYERS if (setting.name, value) == ("n_cpu_moe", -1) else value
        return with_env(as_private(command), {setting.variables[0]: as_variable(value)})
    if name == "n_threads_batch" and value is not None and command.keywords.get("num_thread") == value:
        return command  # one count serves both
    if not setting or not setting.ollama:
        raise UserError(f"Ollama has no setting {name}.")
    command = as_private(command)
    if setting.ollama.isupper():
        return with_env(command, _variables(setting, value, has_server))
    value = ALL_LAYERS if (name, value) == ("gpu_layers", -1) else value
    options = {**command.keywords, setting.ollama: value}
    return replace(command, keywords={key: each for key, each in options.items() if each is not None})


def _variables(setting: Setting, value: Any, has_server: bool) -> dict[str, str | None]:
    needs_flash = setting.name.startswith("cache_type") and value not in (None, "f16") and not has_server
    return {setting.ollama: as_variable(value)} | ({TABLE["flash_attn"].ollama: "1"} if needs_flash else {})


def as_typed(command: Command) -> tuple[Command, list[str]]:
    """The line that its user would type, and comments for what that line cannot hold."""
    assert command.hosted
    name, server = command.hosted.name or "", command.hosted.server
    notes = [f'"options": {json.dumps(command.keywords)} in each request'] if command.keywords else []
    if server and (command.url or (command.env == server.variables and not command.wrapper)):
        if server.url == DEFAULT_ADDRESS:
            return Command(command.engine, ["ollama", "run", name]), notes
        if command.url:
            return Command(command.engine, [server.url, "--model", name]), notes
        return Command(command.engine, ["ollama", "run", name], env={"OLLAMA_HOST": server.url}), notes
    if command.program[1:] == ["run"]:
        return replace(command, program=[*command.program, *filter(None, [name])]), notes
    return command, [f"the model: {name}"] * bool(name) + notes
