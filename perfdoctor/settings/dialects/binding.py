"""Settings in the dialect of llama-cpp-python: keywords of Llama(), and its server's flags, variables and config."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import Command
from perfdoctor.settings.descriptions import PYTHON, PYTHON_SERVER
from perfdoctor.settings.dialects.values import as_word, for_binding, from_binding, truth
from perfdoctor.settings.environment import is_secret, with_env, without_env
from perfdoctor.settings.parsing.flags import options_of, replaced
from perfdoctor.settings.parsing.keywords import UNPACKED
from perfdoctor.settings.table import TABLE, Setting
from perfdoctor.settings.workload_flags import WORKLOAD_KEYS

# Stands among the keywords of Llama() for a call of set_cache().
STATE_CACHE = "cache"

_SHARED = """
    vocab_only kv_overrides rpc_servers seed rope_scaling_type rope_freq_base rope_freq_scale yarn_ext_factor
    yarn_attn_factor yarn_beta_fast yarn_beta_slow yarn_orig_ctx mul_mat_q embedding last_n_tokens_size lora_base
    lora_path chat_format verbose
"""
_LLAMA_ONLY = "model_path pooling_type attention_type no_perf lora_scale chat_handler tokenizer spm_infill"
_SERVER_ONLY = """
    model model_alias chat_template_kwargs clip_model_path cache_type cache_size hf_tokenizer_config_path
    hf_pretrained_model_name_or_path hf_model_repo_id draft_model_num_pred_tokens
"""
# These stand at the top of a config, not under a model.
_OF_THE_SERVER = ("interrupt_requests", "disable_ping_events", "api_key", *WORKLOAD_KEYS)
_NO_SETTING = {"model", "model_path", "model_alias", "models", "verbose", "config_file", UNPACKED, *WORKLOAD_KEYS}


def _known(engine: str, own: str) -> frozenset[str]:
    return frozenset((_SHARED + own).split()) | {row.keyword for row in TABLE.values() if row.keyword_in(engine)}


# Llama() swallows any other keyword without a word.
LLAMA_KEYWORDS = _known(PYTHON.kind, _LLAMA_ONLY)
SERVER_KEYS = _known(PYTHON_SERVER.kind, _SERVER_ONLY) | {"config_file", *_OF_THE_SERVER}


def given_keywords(command: Command, env: Mapping[str, str]) -> dict[str, Any]:
    """The server reads a config in place of its flags, and variables for whatever is left unsaid."""
    if command.about.dialect == "keywords":
        return command.keywords
    given: dict[str, Any] = {
        key: _from_word(value) for name, value in env.items() if (key := name.lower()) in SERVER_KEYS
    }
    if command.config is not None:
        return given | command.config | first_model(command.config)
    if command.config_path:
        return given
    for option in options_of(command.args):
        if option.flag:
            key = _unabbreviated(option.flag.lstrip("-").replace("-", "_"))
            values = option.values if key == "model" else [_from_word(value) for value in option.values]
            given[key] = values[0] if len(values) == 1 else values
    return given


def first_model(config: Mapping[str, Any]) -> dict[str, Any]:
    """The one that the server loads at its start, and uses when a request names none."""
    models = config.get("models")
    return models[0] if isinstance(models, list) and models and isinstance(models[0], dict) else {}


def read_keywords(command: Command, env: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that the user chose, and the keywords that Facts has no field for."""
    rows = {row.keyword: row for row in TABLE.values() if row.keyword_in(command.engine)}
    chosen: dict[str, Any] = {}
    other: dict[str, Any] = {}
    for key, value in given_keywords(command, env).items():
        if value is None:
            continue
        if key == STATE_CACHE and command.about.dialect == "keywords":
            chosen["state_cache"] = bool(value)
        elif key == "draft_model" and isinstance(value, dict):
            chosen["draft_model"] = "prompt-lookup-decoding"
        elif key in rows:
            chosen[rows[key].name] = from_binding(rows[key], value)
        elif key not in _NO_SETTING and (key in SERVER_KEYS - {"api_key"} or not is_secret(key)):
            other[key] = value
    return chosen, other


def with_setting(command: Command, setting: Setting, value: Any) -> Command:
    if setting.name == "state_cache" and command.about.dialect == "keywords":
        return with_keyword(command, STATE_CACHE, value)
    if (setting.name, value) == ("draft_model", "prompt-lookup-decoding") and command.about.dialect == "keywords":
        return with_keyword(command, setting.keyword, {"prompt_lookup": {}})
    keyword = setting.keyword_in(command.engine)
    is_draft_file = setting.name == "draft_model" and value is not None
    if command.about.dialect == "keys" and value == "prompt-lookup-decoding":
        is_draft_file = False
    if not keyword or is_draft_file:
        raise UserError(f"{command.engine} has no setting {setting.name}.")
    value = None if value is None else for_binding(setting, value)
    if (
        keyword == "numa"
        and value not in (None, True)
        and command.about.dialect != "keywords"
        and command.config is None
    ):
        raise UserError("The Python server's --numa takes only true, which means distribute. Use a config file.")
    return with_keyword(command, keyword, value)


def with_keyword(command: Command, key: str, value: Any) -> Command:
    if command.about.dialect == "keywords":
        return replace(command, keywords=_updated(command.keywords, key, value))
    if value is not None and key not in SERVER_KEYS and key not in given_keywords(command, {}):
        raise UserError(f"The Python server has no setting {key}.")
    command = without_env(command, [key.upper(), key])
    if command.config is not None:
        if key in _OF_THE_SERVER or key in command.config:
            command = replace(command, config=_updated(command.config, key, value))
        if key in _OF_THE_SERVER or command.config is None:
            return command
        models = [_updated(first_model(command.config), key, value), *command.config.get("models", [])[1:]]
        return replace(command, config={**command.config, "models": models})
    if command.config_path:
        raise UserError(f"The server ignores its flags when it has a config, and {command.config_path} was not read.")
    if not reads_flags(command):
        return command if value is None else with_env(command, {key.upper(): as_variable(value)})
    values = value if isinstance(value, list) else [json.dumps(value) if isinstance(value, dict) else value]
    words = [] if value is None else [f"--{key}", *map(as_word, values)]
    typed = [o.flag for o in options_of(command.args) if _unabbreviated(o.flag[2:].replace("-", "_")) == key]
    return replace(command, args=replaced(command.args, typed, words))


def reads_flags(command: Command) -> bool:
    """An image may start uvicorn or a script, which pass no flags on."""
    return not command.container or bool({"llama_cpp.server", "--model"} & {*command.program, *command.args})


def as_variable(value: Any) -> str | None:
    return None if value is None else json.dumps(value) if isinstance(value, list | dict) else as_word(value)


def _updated(mapping: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    return {name: item for name, item in {**mapping, key: value}.items() if name != key or value is not None}


def _unabbreviated(key: str) -> str:
    """argparse takes any prefix that fits one flag."""
    matches = [] if key in SERVER_KEYS else [known for known in SERVER_KEYS if known.startswith(key)]
    return matches[0] if len(matches) == 1 else key


def _from_word(word: str) -> Any:
    """Typed as in a config, so that the two compare equal."""
    if word.lower() in ("true", "false"):
        return truth(word)
    digits = word.removeprefix("-").replace(".", "", 1)
    if digits.isascii() and digits.isdigit() and len(digits) < 20:
        return float(word) if "." in word else int(word)
    return word
