"""A profile from what a real client sent."""

from collections.abc import Mapping
from typing import Any

from perfdoctor.record.errors import UserError
from perfdoctor.record.profile import Profile
from perfdoctor.settings.dialects.request import KNOWN_FIELDS, NUMBER_FIELDS
from perfdoctor.settings.dialects.values import number
from perfdoctor.settings.parsing.documents import checked
from perfdoctor.settings.table import GRAMMAR_FIELDS

_LENGTHS = ("n_predict", "max_tokens", "max_completion_tokens", "num_predict", "max_length")
# A client's limit is a ceiling that answers seldom reach; a measurement generates every token of it.
_LONGEST_ANSWER = 512
_STRUCTURES = (*GRAMMAR_FIELDS, "samplers", "dry_sequence_breakers", "logit_bias")
_MESSAGE_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content")
_SPELLINGS = {"repetition_penalty": "repeat_penalty", "rep_pen": "repeat_penalty", "mirostat_mode": "mirostat"}


def profile_from_request(body: Mapping[str, Any], name: str) -> Profile:
    """From a request body, a slot of /slots, or /props. Only fields that bear on speed are kept."""
    if not isinstance(body, Mapping):
        raise UserError("A request body is a JSON object. Copy the request that asks for the completion.")
    fields = dict(checked(dict(body), "request"))
    for holder in ("default_generation_settings", "params", "options", "extra_body"):
        if isinstance(fields.get(holder), dict):
            fields |= fields.pop(holder)
    profile = Profile(name=name, description="Captured from a client's request.")
    messages = fields.get("messages")
    profile.chat = isinstance(messages, list)
    texts = [_text(m.get("content")) for m in messages if isinstance(m, dict)] if isinstance(messages, list) else []
    profile.prompt = "\n\n".join(filter(None, texts)) or _text(fields.get("prompt")) or None
    said = (
        [each for each in messages if isinstance(each, dict) and "role" in each] if isinstance(messages, list) else []
    )
    if len(said) > 1:
        profile.messages = [{key: each[key] for key in _MESSAGE_KEYS if each.get(key) is not None} for each in said]
    # Without the field, OpenAI's interface does not stream; Ollama's own does.
    profile.stream = bool(fields.get("stream", "options" in body or profile.prompt is None))
    lengths = [int(length) for key in _LENGTHS if (length := number(fields.get(key)) or 0) >= 2]
    profile.gen_tokens = min(lengths[0], _LONGEST_ANSWER) if lengths else profile.gen_tokens

    for key, value in fields.items():
        key = _SPELLINGS.get(key, key)
        if key not in KNOWN_FIELDS or key == "seed" or value in (None, "", []):
            continue
        if key in NUMBER_FIELDS and (found := number(value)) is not None:
            # llama-server keeps 32-bit floats, and reports 0.8 as 0.800000011920929.
            whole = found == int(found) and not isinstance(value, float)
            profile.request[key] = int(found) if whole else float(f"{found:.6g}")
        elif key not in NUMBER_FIELDS or isinstance(value, str | float):  # what is no number is refused when loaded
            profile.request[key] = value
    if fields.get("format") == "json":
        profile.request["response_format"] = {"type": "json_object"}
    elif isinstance(fields.get("format"), dict):
        profile.request["json_schema"] = fields["format"]
    if fields.get("grammar_lazy"):
        profile.request.pop("grammar", None)  # it waits for a tool call; sent plainly, it would bind every token
    return profile


def wordless_profile(body: Mapping[str, Any], name: str) -> Profile:
    """The settings alone. A schema or a grammar holds its author's words, so JSON mode stands in for either."""
    options = body.get("options")
    fields = {**body, **(options if isinstance(options, dict) else {})}
    numbers = {key: value for key, value in fields.items() if type(value) in (int, float, bool)}
    if isinstance(fields.get("max_output_tokens"), int):
        numbers["max_tokens"] = fields["max_output_tokens"]
    known = {
        key: numbers[key] for key in (*KNOWN_FIELDS, *_SPELLINGS, *_LENGTHS) if number(numbers.get(key)) is not None
    }
    profile = profile_from_request({key: known[key] for key in sorted(known) if key not in _STRUCTURES}, name)
    profile.description = "The settings of a client that went through the relay."
    profile.chat = "messages" in body or "input" in body
    mode = fields.get("response_format")
    bound = isinstance(mode, dict) and mode.get("type") != "text"
    if (
        bound
        or fields.get("format")
        or fields.get("json_schema")
        or (fields.get("grammar") and not fields.get("grammar_lazy"))
    ):
        profile.request["response_format"] = {"type": "json_object"}
    return profile


def _text(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))
