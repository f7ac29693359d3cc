"""Request fields, from llama-server's spelling into each front end's."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from perfdoctor.record.facts import EngineKind
from perfdoctor.settings.descriptions import about
from perfdoctor.settings.dialects.values import as_word, number, typed
from perfdoctor.settings.table import GRAMMAR_FIELDS, TABLE

_BINDING_FIELDS = {"temperature", "top_k", "top_p", "min_p", "seed", "stop", "grammar", "model"}
_BINDING_FIELDS |= {"repeat_penalty", "presence_penalty", "frequency_penalty", "mirostat_tau", "mirostat_eta"}
_CHAT_FIELDS = {"response_format", "tools", "tool_choice"}
_OLLAMA_OPTIONS = {row.ollama for row in TABLE.values() if row.ollama.islower()}
_OLLAMA_OPTIONS |= {"seed", "stop", "typical_p", "repeat_last_n", "num_keep"}
_MOST_OLLAMA_LOGPROBS = 20
LOGPROBS_FIELDS = ("n_probs", "logprobs", "top_logprobs")

_FLAGS = {row.request: row.spellings[0] for row in TABLE.values() if row.sampler and row.flags}
_FLAGS |= {"typical_p": "--typical", "top_n_sigma": "--top-nsigma", "dynatemp_exponent": "--dynatemp-exp"}
_FLAGS |= {"mirostat_tau": "--mirostat-ent", "mirostat_eta": "--mirostat-lr"}
for _field in (
    *("seed", "mirostat", "repeat_last_n", "dynatemp_range", "xtc_probability", "xtc_threshold"),
    *("dry_base", "dry_allowed_length", "dry_penalty_last_n", "adaptive_target", "adaptive_decay"),
):
    _FLAGS[_field] = "--" + _field.replace("_", "-")

NUMBER_FIELDS = frozenset(_FLAGS) - {"grammar"} | {"n_probs", "min_keep", "top_logprobs"}
KNOWN_FIELDS = NUMBER_FIELDS | {*GRAMMAR_FIELDS, "samplers", "dry_sequence_breakers", "logit_bias", "logprobs"}
KNOWN_FIELDS |= {"cache_prompt", "post_sampling_probs", "timings_per_token", "backend_sampling"}

# The binding's completions take a grammar but no response_format.
_JSON_OBJECT = r"""root ::= object
object ::= "{" gap (pair ("," gap pair)*)? "}"
pair ::= text ":" gap item gap
item ::= object | "[" gap (item gap ("," gap item gap)*)? "]" | text | figure | "true" | "false" | "null"
text ::= "\"" ([^"\\\x00-\x1f] | "\\" ["\\/bfnrt])* "\""
figure ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)?
gap ::= [ \n]?
"""


def request_for(engine: EngineKind, fields: Mapping[str, Any], chat: bool = False) -> dict[str, Any]:
    """What this front end has no field for is left out, as is a field that is None."""
    fields = {name: value for name, value in fields.items() if value is not None}
    if about(engine).request_dialect == "llama.cpp":
        return fields
    if about(engine).request_dialect == "options":
        return _for_ollama(fields, chat)
    if about(engine).request_dialect == "binding":
        request = _for_binding(engine, fields, chat)
    else:
        request = {name: value for name, value in fields.items() if name not in LOGPROBS_FIELDS}
        if "json_schema" in fields and "response_format" not in fields:
            wrapped = {"name": "answer", "schema": request.pop("json_schema")}
            request["response_format"] = {"type": "json_schema", "json_schema": wrapped}
    if count := _logprobs(fields):
        request |= {"logprobs": True, "top_logprobs": count} if chat else {"logprobs": count}
    return request


def flags_for(fields: Mapping[str, Any], flags: Collection[str] = ()) -> list[str]:
    """The fields as llama-cli's flags, but for those that `flags`, its --help, does not offer."""
    pairs = [
        (_FLAGS[name], as_word(value)) for name, value in fields.items() if name in _FLAGS and value not in (None, "")
    ]
    if (schema := _schema(fields)) is not None and not fields.get("grammar"):
        pairs.append(("--json-schema", json.dumps(schema)))
    if isinstance(samplers := fields.get("samplers"), list):
        pairs.append(("--samplers", ";".join(map(str, samplers))))
    pairs += [("--dry-sequence-breaker", str(text)) for text in fields.get("dry_sequence_breakers") or []]
    pairs += [("--logit-bias", f"{token}{bias:+g}") for token, bias in _biases(fields).items()]
    return [word for pair in pairs if not flags or pair[0] in flags for word in pair]


def settings_in(engine: EngineKind, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of Facts that these fields decide in this front end."""
    found = {
        row.name: typed(row, fields[row.request])
        for row in TABLE.values()
        if fields.get(row.request) is not None and row.name != "grammar" and takes_field(engine, row.request)
    }
    if fields.get("grammar") or _schema(fields) is not None:
        found["grammar"] = True
    if _logprobs(fields) and takes_field(engine, "n_probs"):
        found["n_probs"] = _logprobs(fields)
    return found


def takes_field(engine: EngineKind, name: str) -> bool:
    if about(engine).asked_by == "flags":
        return name in _FLAGS
    if about(engine).request_dialect == "options":
        return name in (*_OLLAMA_OPTIONS, "grammar", "n_probs")
    return about(engine).request_dialect != "binding" or name in _BINDING_FIELDS or name == "n_probs"


def _for_binding(engine: EngineKind, fields: Mapping[str, Any], chat: bool) -> dict[str, Any]:
    known = _BINDING_FIELDS | {*about(engine).own_fields, "mirostat_mode"}
    request = {name: value for name, value in fields.items() if name in known or (chat and name in _CHAT_FIELDS)}
    if "mirostat" in fields:
        request["mirostat_mode"] = fields["mirostat"]
    if request.get("top_k", 0) < 0:
        request["top_k"] = 0  # its server rejects -1, llama.cpp's other way to say "off"
    if biases := _biases(fields):
        request["logit_bias"] = {str(token): max(bias, -100.0) for token, bias in biases.items()}
    if not request.get("grammar"):
        request.pop("grammar", None)
        if (schema := _schema(fields)) is not None and chat:
            request["response_format"] = {"type": "json_object", "schema": schema}
        elif schema is not None:
            request["grammar"] = _JSON_OBJECT
    return request


def _for_ollama(fields: Mapping[str, Any], chat: bool) -> dict[str, Any]:
    """Its native API. A client's own `options`, `keep_alive` and `think` pass as they are."""
    request = {name: fields[name] for name in ("keep_alive", "think", "format", *["tools"] * chat) if name in fields}
    options = dict(fields["options"]) if isinstance(fields.get("options"), dict) else {}
    options |= {name: value for name, value in fields.items() if name in _OLLAMA_OPTIONS}
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    if (schema := _schema(fields)) is not None:
        request["format"] = "json" if schema == {"type": "object"} else schema
    if count := _logprobs(fields):
        request |= {"logprobs": True, "top_logprobs": min(count, _MOST_OLLAMA_LOGPROBS)}
    return request | ({"options": options} if options else {})


def _logprobs(fields: Mapping[str, Any]) -> int:
    asked = fields.get("logprobs")
    return int(number(fields.get("n_probs") or (asked is True and fields.get("top_logprobs")) or asked) or 0)


def _schema(fields: Mapping[str, Any]) -> Any:
    """The schema that the answer must follow, or None."""
    if fields.get("json_schema") is not None:
        return fields["json_schema"]
    wanted = fields.get("response_format")
    if not isinstance(wanted, dict) or wanted.get("type") not in ("json_object", "json_schema"):
        return None
    holder = wanted["json_schema"] if isinstance(wanted.get("json_schema"), dict) else wanted
    return holder.get("schema") or {"type": "object"}


def _biases(fields: Mapping[str, Any]) -> dict[int, float]:
    """By token id. llama-server also takes text in place of an id, which the others cannot."""
    given = fields.get("logit_bias") or []
    entries = list(given.items()) if isinstance(given, dict) else given
    biases = {}
    for entry in entries:
        pair = (entry.get("token"), entry.get("bias")) if isinstance(entry, dict) else entry
        if isinstance(pair, list | tuple) and len(pair) == 2 and str(pair[0]).isdecimal():
            biases[int(pair[0])] = float("-inf") if pair[1] is False else number(pair[1]) or 0.0
    return biases
