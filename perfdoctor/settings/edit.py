"""A command with one thing altered. The command that is passed in stays as it is."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import Command, Hosted
from perfdoctor.settings.dialects import binaries, binding, ollama_options
from perfdoctor.settings.dialects.config_ini import ini_options, without_keys
from perfdoctor.settings.dialects.request import LOGPROBS_FIELDS, takes_field
from perfdoctor.settings.environment import environment_of, with_env, without_env
from perfdoctor.settings.parsing import shell
from perfdoctor.settings.parsing.flags import MODEL, REMOTE_MODEL, last_of, last_value, options_of, replaced
from perfdoctor.settings.table import GRAMMAR_FIELDS, REQUEST_PREFIX, TABLE, WRAPPER, Setting
from perfdoctor.settings.workload_flags import WORKLOAD_FLAGS, WORKLOAD_KEYS

_REMOTE_VARIABLES = ("LLAMA_ARG_HF_REPO", "LLAMA_ARG_HF_FILE", "LLAMA_ARG_MODEL_URL", "LLAMA_ARG_DOCKER_REPO")


def with_change(command: Command, change: Change, flags: Collection[str] = ()) -> Command:
    """`flags` is Facts.flags, and picks the spelling of that version."""
    # A sampler that the front end lacks is already off, and must not block the rest of the change.
    needed = {name: value for name, value in change.settings.items() if not _lacks_sampler(command, name, value)}
    for name, value in (needed or change.settings).items():
        command = _with_setting(command, name, value, flags)
    if change.env:
        command = with_env(ollama_options.as_private(_ours(command, "variables")), change.env)
    if change.wrapper is not None:
        command = _with_wrapper(command, change.wrapper)
    return command


def can_change(command: Command, change: Change, flags: Collection[str] = ()) -> bool:
    try:
        with_change(command, change, flags)
    except UserError:
        return False
    return True


def with_model(command: Command, model: str) -> Command:
    if command.about.is_binary:
        args = replaced(command.args, [*MODEL, *REMOTE_MODEL], ["-m", model])
        command = without_keys(command, REMOTE_MODEL)  # a model to download wins over -m
        return replace(without_env(command, ["LLAMA_ARG_MODEL", *_REMOTE_VARIABLES]), args=args)
    if command.about.dialect == "keywords":
        return replace(command, keywords={"model_path": model} | command.keywords | {"model_path": model})
    if command.about.dialect == "keys":
        return binding.with_keyword(binding.with_keyword(command, "hf_model_repo_id", None), "model", model)
    if command.about.dialect == "options":
        return replace(command, hosted=Hosted(model))
    return command


def model_of(command: Command) -> str | None:
    """The model's file. None when the line names none, or has the engine download it."""
    env = environment_of(command, {})
    if command.about.dialect == "options":
        return command.hosted.weights if command.hosted else None
    if command.about.is_binary:
        if flag_value(command, *REMOTE_MODEL) is not None or any(name in env for name in _REMOTE_VARIABLES):
            return None
        return last_value(command.args, MODEL) or env.get("LLAMA_ARG_MODEL") or flag_value(command, *MODEL) or None
    given = binding.given_keywords(command, env)
    model = given.get(command.about.model_key)
    return model if isinstance(model, str) and not given.get("hf_model_repo_id") else None


def without_flags(command: Command, *names: str) -> Command:
    return replace(command, args=replaced(command.args, names, []))


def flag_value(command: Command, *names: str) -> str | None:
    """The last one wins, as in the engines, and config.ini comes first. Empty for a flag without a value."""
    return last_of(ini_options(command) + options_of(command.args), names)


def without_workload(command: Command) -> Command:
    # To the entrypoint of llama.cpp's full image, a leading -r means "run".
    lead = 1 if command.container and command.args[:1] == ["-r"] else 0
    command = replace(command, args=command.args[:lead] + replaced(command.args[lead:], WORKLOAD_FLAGS, []))
    if command.config is not None:
        command = replace(command, config={k: v for k, v in command.config.items() if k not in WORKLOAD_KEYS})
    return without_env(command, command.about.workload_variables)


def _lacks_sampler(command: Command, name: str, value: Any) -> bool:
    setting = TABLE.get(name)
    if setting is None or not setting.sampler:
        return False
    return value in (None, setting.neutral) and not takes_field(command.engine, setting.request)


def _with_setting(command: Command, name: str, value: Any, flags: Collection[str]) -> Command:
    if name == WRAPPER:
        return _with_wrapper(command, [word for words in shell.split(value or "", {}).commands for word in words])
    if name.startswith(REQUEST_PREFIX):
        return replace(command, request={**command.request, name.removeprefix(REQUEST_PREFIX): value})
    setting = TABLE.get(name)
    if setting and setting.request:
        return _with_request_setting(command, setting, value, flags)
    command = _ours(command, name)
    if command.about.dialect == "options":
        return ollama_options.with_option(command, name, value)
    if command.about.is_binary:
        if setting:
            return binaries.with_flag(command, setting, value, flags)
        if name.startswith("-"):
            return binaries.with_other_flag(command, name, value, flags)
    elif setting:
        return binding.with_setting(command, setting, value)
    elif name.isidentifier():
        return binding.with_keyword(command, name, value)
    raise UserError(f"{command.engine} has no setting {name}.")


def _with_request_setting(command: Command, setting: Setting, value: Any, flags: Collection[str]) -> Command:
    """Set in the request as well as by flag, since a profile's field would otherwise win over the flag."""
    if not takes_field(command.engine, setting.request):
        raise UserError(f"{command.engine} has no setting {setting.name}.")
    fields: dict[str, Any] = {setting.request: value}
    if setting.name == "grammar":
        if value:
            raise UserError("A grammar cannot be switched on without its text. Put it in a profile's [request].")
        fields = dict.fromkeys(GRAMMAR_FIELDS)
    elif setting.name == "n_probs":
        fields = dict.fromkeys(LOGPROBS_FIELDS)
        fields["n_probs" if command.about.is_binary else "logprobs"] = value or None
    if command.about.is_binary and setting.flags:
        # Older servers take cache_prompt only in the request.
        by_flag = None if setting.name == "cache_prompt" and "--no-cache-prompt" not in flags else value
        command = binaries.with_flag(command, setting, by_flag, flags)
    return replace(command, request={**command.request, **fields})


def _with_wrapper(command: Command, wrapper: list[str]) -> Command:
    command = _ours(command, "wrapper")
    if command.container and wrapper:
        raise UserError(f"{wrapper[0]} would bind the container's client and not the engine. Use --cpuset-cpus.")
    return replace(ollama_options.as_private(command), wrapper=list(wrapper))


def _ours(command: Command, what: str) -> Command:
    """Return a line that perfdoctor starts itself. A server that the user runs is never changed."""
    command = command.as_copy()
    if command.about.source != "started":
        raise UserError(f"perfdoctor did not start this server, so it cannot change its {what}. Give its command line.")
    return command
