"""The settings in effect for a command, before its engine has said anything."""

import shlex
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from perfdoctor.record.facts import ConfigIni, Facts, Origin
from perfdoctor.settings.command import Command, IniFile
from perfdoctor.settings.defaults import load_defaults, sampler_defaults
from perfdoctor.settings.dialects.binaries import flags_of, read_flags
from perfdoctor.settings.dialects.binding import read_keywords, reads_flags
from perfdoctor.settings.dialects.config_ini import ini_options, keys_for
from perfdoctor.settings.dialects.ollama_options import read_options
from perfdoctor.settings.dialects.request import KNOWN_FIELDS, LOGPROBS_FIELDS, settings_in
from perfdoctor.settings.edit import model_of
from perfdoctor.settings.environment import bearing_on_speed, environment_of, of_ollama
from perfdoctor.settings.parsing.container import host_path
from perfdoctor.settings.parsing.keywords import UNPACKED
from perfdoctor.settings.table import GRAMMAR_FIELDS, REQUEST_PREFIX, TABLE, WRAPPER


def facts_of(
    command: Command,
    *,
    logical_cpus: int | None = None,
    physical_cores: int | None = None,
    environ: Mapping[str, str] | None = None,
    request: Mapping[str, Any] | None = None,
    offered: Collection[str] = (),
) -> Facts:
    """`environ` is what the engine inherits, `request` the profile's fields, and `offered` Facts.flags.

    Without `request` nobody knows what clients send, so only llama-cli is given its sampler defaults.
    """
    if command.behind:
        sent = facts_of(replace(command, behind=None), request=request)
        seen = deepcopy(command.behind.facts)
        return replace(sent.over(seen), front_end=seen.front_end or sent.front_end)
    env = {} if command.about.source == "url" else environment_of(command, environ or {})
    facts = Facts(front_end=command.engine, env=bearing_on_speed(env), model_path=model_of(command))
    facts.script = command.captured.told if command.captured else None
    chosen: dict[str, Any] = {}
    if command.about.is_binary:
        chosen, facts.other = read_flags(command.args, _read_by_the_build(env, offered), ini_options(command))
        applied = [file for file in command.ini_files or () if any(entry.flag for entry in file.entries)]
        facts.config_ini = [_told_of(file, command, [*chosen, *facts.other]) for file in applied]
        facts.model_path = facts.model_path or env.get("LLAMA_ARG_MODEL")
    elif command.about.dialect == "options":
        server = command.hosted.server if command.hosted else None
        # A copy of the user's server has that server's variables, not those of this shell.
        env = environment_of(command, server.variables) if server else env
        facts.host_app, facts.env, facts.host_settings = "ollama", bearing_on_speed(env), of_ollama(env)
        chosen = read_options({**env, **command.keywords})
        if "n_ctx" in chosen:
            chosen["n_ctx"] *= chosen.get("n_parallel", 1)
    elif command.about.source != "url" or command.config is not None:
        chosen, facts.other = read_keywords(command, env)
    facts.config_file, facts.launcher = _config_file(command), "docker" if command.container else None
    facts.reads_flags = False if command.about.dialect == "keys" and not reads_flags(command) else None

    if _all_is_known(command):
        _fill(facts, load_defaults(command, logical_cpus, physical_cores), "default")
        if not command.about.changes_per_request or request is not None:
            _fill(facts, sampler_defaults(command), "default")
    _fill(facts, _resolved(chosen, command, logical_cpus, facts), "flag")
    if command.about.is_binary and "n_threads_batch" not in chosen and facts.n_threads:
        _fill(facts, {"n_threads_batch": facts.n_threads}, "default")

    _fill(facts, settings_in(command.engine, {**(request or {}), **command.request}), "request")
    facts.origin = {
        n: origin for n, origin in facts.origin.items() if origin != "default" or getattr(facts, n) is not None
    }
    for name, value in command.request.items():
        if value is not None and name in KNOWN_FIELDS and name not in (*TABLE, *GRAMMAR_FIELDS, *LOGPROBS_FIELDS):
            facts.other[REQUEST_PREFIX + name] = value
    if command.wrapper:
        facts.other[WRAPPER] = shlex.join(command.wrapper)
    return facts


def _config_file(command: Command) -> str | None:
    if not (path := command.config_path):
        return None if command.config is None else "the config file"
    if not command.container:
        return path
    return host_path(command.container, path) or f"a copy of the image's {path}, mounted over it with -v"


def _told_of(file: IniFile, command: Command, settings: list[str]) -> ConfigIni:
    """Return which of the run's settings the file has a say in."""
    chosen, other = read_flags(command.args, {})

    def keys_of(names: list[str]) -> list[str]:
        return keys_for(file, [flag for name in names for flag in flags_of(name)])

    return ConfigIni(file.path, keys_of(settings), keys_of([*chosen, *other]))


def _read_by_the_build(env: dict[str, str], offered: Collection[str]) -> dict[str, str]:
    """Variables come and go with their flags. Where --help names any, those that it leaves out do nothing."""
    named = {name.replace("_ARG_NO_", "_ARG_") for name in offered if name.startswith("LLAMA_ARG_")}
    return {name: value for name, value in env.items() if not named or name.replace("_ARG_NO_", "_ARG_") in named}


def _all_is_known(command: Command) -> bool:
    """A script that has not been captured, or a config that has not been read, may set anything."""
    if command.about.source == "url":
        return command.config is not None
    if command.about.dialect == "options":
        return False  # its Modelfile has a say
    if command.about.dialect == "keywords":
        return not command.script and UNPACKED not in command.keywords
    return command.about.source != "log" and (command.config is not None or not command.config_path)


def _resolved(chosen: dict[str, Any], command: Command, logical_cpus: int | None, defaults: Facts) -> dict[str, Any]:
    """Zero and -1 stand for "work it out", and are no counts."""
    chosen = dict(chosen)
    for name in ("n_threads", "n_threads_batch"):
        if chosen.get(name) is not None and chosen[name] <= 0:
            means_default = chosen[name] == 0 and not command.about.is_binary
            is_left_to_ggml = command.about.dialect == "keywords"
            chosen[name] = getattr(defaults, name) if means_default else None if is_left_to_ggml else logical_cpus
    for name in ("n_ctx", "n_parallel"):
        if chosen.get(name) is not None and chosen[name] <= 0:
            chosen[name] = None
    return chosen


def _fill(facts: Facts, values: Mapping[str, Any], origin: Origin) -> None:
    for name, value in values.items():
        setattr(facts, name, value)
        facts.origin[name] = origin
