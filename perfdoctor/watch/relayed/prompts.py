"""A request's prompt as one text, in the order in which a chat template lays it out, whichever protocol it came in."""

import hashlib
import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["system", "tools", "reasoning", "history", "prompt"]

_THOUGHT = re.compile(r"\s*<think>.*?</think>\s*", re.DOTALL)
_TEXTS = ("text", "content", "output", "summary", "refusal")
_CALLS = ("function", "name", "arguments", "input")
_MEDIA = ("image_url", "input_audio", "source", "file", "images")


@dataclass
class Prompt:
    text: str = field(default="", repr=False)
    starts: list[int] = field(default_factory=list)  # of each part
    kinds: list[Kind] = field(default_factory=list)
    tools: list[str] = field(default_factory=list, repr=False)  # each in one spelling, and sorted
    tokens: int | None = None  # where the client sent token ids
    has_media: bool = False  # whose tokens the text does not show

    @property
    def is_chat(self) -> bool:
        return "prompt" not in self.kinds[-1:]

    def kind_at(self, offset: int) -> Kind | None:
        return self.kinds[bisect_right(self.starts, offset) - 1] if offset < len(self.text) else None

    def length_of(self, *kinds: Kind) -> int:
        parts = zip(self.kinds, self.starts, [*self.starts[1:], len(self.text)], strict=False)
        return sum(end - start for kind, start, end in parts if kind in kinds)


def prompt_of(body: dict[str, Any]) -> Prompt:
    """Empty where the body holds none."""
    prompt, texts, length = Prompt(), [], 0
    try:
        parts = list(_parts(body))
        prompt.tools = sorted(_spelt(tool, sort_keys=True) for tool in _listed(body.get("tools")))
    except RecursionError:
        return Prompt()
    for kind, text in parts:
        if text:
            prompt.starts.append(length)
            prompt.kinds.append(kind)
            texts.append(text)
            length += len(text)
    prompt.text = "".join(texts)
    prompt.has_media = "\0media " in prompt.text
    if isinstance(ids := body.get("prompt"), list) and ids and all(type(each) is int for each in ids):
        prompt.tokens = len(ids)
    return prompt


def _parts(body: dict[str, Any]) -> Iterator[tuple[Kind, str]]:
    given = body.get("messages", body.get("input"))
    messages = [each if isinstance(each, dict) else {"role": "user", "content": each} for each in _listed(given)]
    opening = next((at for at, each in enumerate(messages) if each.get("role") not in ("system", "developer")), None)
    opening = len(messages) if opening is None else opening
    for system in (body.get("system"), body.get("instructions"), *messages[:opening]):
        yield "system", (text := _text(system)) and text + "\n"
    for tool in _listed(body.get("tools")):
        yield "tools", _spelt(tool) + "\n"
    for message in messages[opening:]:
        yield from _message(message)
    for key in ("context", "input_extra", "input_prefix", "images", "prompt", "input_suffix", "suffix"):
        yield "prompt", _media(body.get(key)) if key in _MEDIA else _text(body.get(key))


def _message(message: dict[str, Any]) -> Iterator[tuple[Kind, str]]:
    if message.get("type") == "reasoning":
        yield "history", "assistant: "
        yield "reasoning", _text(message)
        return
    yield "history", f"{_text(message.get('role')) or 'tool'}: "
    for key in ("reasoning_content", "reasoning", "thinking"):
        yield "reasoning", _text(message.get(key))
    for block in _listed(message.get("content")):
        if isinstance(block, dict) and block.get("type") in ("thinking", "redacted_thinking"):
            yield "reasoning", _text(block.get("thinking"))
        elif (thought := _THOUGHT.match(text := _text(block))) and message.get("role") == "assistant":
            yield "reasoning", thought[0]
            yield "history", text[thought.end() :]
        else:
            yield "history", text
    yield "history", _text({**message, "content": message.get("tool_calls")}) + "\n"


def _text(value: Any) -> str:
    """Ids and marks such as cache_control are left out, as they are by a template."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "".join(map(_text, value))
    if not isinstance(value, dict):
        return f"{value} " if type(value) is int else ""
    calls = (value.get(key) for key in _CALLS)
    return "".join(
        [
            *(_text(value.get(key)) for key in _TEXTS),
            *(each if isinstance(each, str) else _spelt(each) for each in calls if each),
            *(_media(value.get(key)) for key in _MEDIA),
        ]
    )


def _media(value: Any) -> str:
    return f"\0media {hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]} " if value else ""


def _spelt(value: Any, sort_keys: bool = False) -> str:
    if isinstance(value, dict):
        value = {key: inner for key, inner in value.items() if key != "cache_control"}
    return json.dumps(value, ensure_ascii=False, sort_keys=sort_keys)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
