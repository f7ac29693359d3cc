"""What each client of a round says, and when."""

import json
import random
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from typing import Any

from perfdoctor.record.profile import Call, Profile
from perfdoctor.workloads.prompts import FILLER, filler, prompt_for, text_of

Message = dict[str, Any]
BATCHES = (1, 8, 32)  # texts in a request to embed or rank
_QUERY_WORDS = 8


@dataclass
class Turn:
    prompt: str  # with messages, all of their text
    tokens: int
    messages: list[Message] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    at: float = 0.0
    shared: float = 0.0
    steady: float = 0.0


# It is sent the text of each answer, as a real client is.
Client = Generator[Turn, str, None]


def opening(profile: Profile, serial: int, seed: int, tokens: int) -> Turn:
    """A client's first request."""
    if profile.calls:
        return Turn(filler(min(profile.calls[0].prompt_tokens, profile.prompt_tokens), serial, seed), tokens)
    prompt = prompt_for(profile, serial, seed)
    if profile.task != "generate":
        return Turn(filler(_QUERY_WORDS, serial, seed), tokens, inputs=[prompt])
    own = _marked(profile, serial, seed) if profile.messages else [{"role": "user", "content": prompt}]
    messages = _system(profile, seed) + own
    return Turn(text_of(messages), tokens, messages) if len(messages) > 1 else Turn(prompt, tokens)


def clients_of(profile: Profile, serial: int, seed: int, tokens: int, steady: bool = False) -> list[Client]:
    """No two serials share a prompt beyond the system's. `steady` replays clients as if they kept their history."""
    if profile.calls:
        turns = _replayed(profile.calls, serial, seed, steady)
        names = dict.fromkeys(call.client for call in profile.calls)
        return [_fixed([t for t, c in zip(turns, profile.calls, strict=True) if c.client == name]) for name in names]
    each = profile.turns if profile.task == "generate" else sum(BATCHES)
    firsts = [1 + (serial * profile.clients + client) * each for client in range(profile.clients)]
    if profile.task != "generate":
        return [_fixed(_batches(profile, first, seed)) for first in firsts]
    return [_conversation(profile, first, seed, tokens) for first in firsts]


def _fixed(turns: list[Turn]) -> Client:
    for turn in turns:  # noqa: UP028 (a list cannot be sent the answers)
        yield turn


def _conversation(profile: Profile, first: int, seed: int, tokens: int) -> Client:
    turn = opening(profile, first, seed, tokens)
    for serial in range(first + 1, first + profile.turns):
        said = yield turn
        messages = [
            *(turn.messages or [{"role": "user", "content": turn.prompt}]),
            {"role": "assistant", "content": said},
            {"role": "user", "content": filler(profile.prompt_tokens, serial, seed)},
        ]
        shared = len(turn.prompt.split()) / len(text_of(messages).split())
        turn = Turn(text_of(messages), tokens, messages, shared=shared, steady=shared)
    yield turn


def _batches(profile: Profile, first: int, seed: int) -> list[Turn]:
    texts = (prompt_for(profile, first + index, seed) for index in range(sum(BATCHES)))
    query = filler(_QUERY_WORDS, first, seed)
    return [Turn(query, 1, inputs=[next(texts) for _ in range(size)]) for size in BATCHES]


def _replayed(calls: list[Call], serial: int, seed: int, steady: bool) -> list[Turn]:
    prompts: list[list[str]] = []
    turns = []
    for index, call in enumerate(calls):
        length = max(1, call.prompt_tokens)
        earlier = prompts[call.follows] if call.follows is not None and 0 <= call.follows < index else []
        could = min(max(call.steady_tokens, call.shared_tokens), len(earlier), length - 1)
        kept = earlier[: could if steady else max(0, min(call.shared_tokens, could))]
        prompts.append(kept + filler(length - len(kept), 1 + serial * len(calls) + index, seed).split())
        text = "".join(f" {word}" for word in prompts[-1])
        turns.append(Turn(text, max(2, call.gen_tokens), at=call.at, shared=len(kept) / length, steady=could / length))
    return turns


def _marked(profile: Profile, serial: int, seed: int) -> list[Message]:
    """The user's messages, made new. In a conversation the system prompt stays, as it would in theirs."""
    mark = prompt_for(replace(profile, prompt=""), serial, seed)
    kept = ("system", "developer") if profile.turns > 1 else ()
    place = next((at for at, message in enumerate(profile.messages) if message.get("role") not in kept), 0)
    messages = [dict(message) for message in profile.messages]
    content = messages[place].get("content") or ""
    messages[place]["content"] = (
        [{"type": "text", "text": mark}, *content] if isinstance(content, list) else f"{mark}{content}"
    )
    return messages


def _system(profile: Profile, seed: int) -> list[Message]:
    """Tools are written into it, as a chat template does, so that every front end reads the same text."""
    rng = random.Random(f"system {seed}")
    lines = [" ".join(rng.choices(FILLER, k=profile.system_tokens))] if profile.system_tokens else []
    for _ in range(profile.tools):
        name, argument, *words = rng.choices(FILLER, k=18)
        lines.append(json.dumps({"name": name, "description": " ".join(words), "parameters": {argument: "string"}}))
    return [{"role": "system", "content": "\n".join(lines)}] if lines else []
