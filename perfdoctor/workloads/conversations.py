"""What each client of a round says, and when."""

import json
import random
from bisect import bisect_right
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from itertools import accumulate, cycle
from typing import Any

from perfdoctor.record.profile import Profile
from perfdoctor.record.scale import Scale
from perfdoctor.workloads.filler import Phrase, text_from, tokens_in
from perfdoctor.workloads.prompts import FILLER, ONE_EACH, filler, filler_of, prompt_for, taken_by_engine, text_of

Message = dict[str, Any]
BATCHES = (1, 8, 32)  # texts in a request to embed or rank
_QUERY_TOKENS = 8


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


def of_first_request(profile: Profile) -> Profile:
    """Return the profile with the lengths of its first request, which replayed traffic gives in its first call."""
    if not profile.calls:
        return profile
    return Profile(prompt_tokens=min(profile.calls[0].prompt_tokens, profile.prompt_tokens), chat=profile.chat)


def opening(profile: Profile, serial: int, seed: int, tokens: int, scale: Scale = ONE_EACH) -> Turn:
    """A client's first request."""
    if profile.calls:
        return Turn(prompt_for(of_first_request(profile), serial, seed, scale), tokens)
    prompt = prompt_for(profile, serial, seed, scale)
    if profile.task != "generate":
        return Turn(filler(_QUERY_TOKENS, serial, seed, scale), tokens, inputs=[prompt])
    own = _marked(profile, serial, seed, scale) if profile.messages else [{"role": "user", "content": prompt}]
    messages = _system(profile, seed, scale) + own
    return Turn(text_of(messages), tokens, messages) if len(messages) > 1 else Turn(prompt, tokens)


def probe(profile: Profile, texts: list[str]) -> Turn:
    """Return a request that holds only these texts, to have them counted. Several are the turns of a conversation."""
    if profile.task != "generate":
        return Turn("word", 1, inputs=texts)
    if len(texts) == 1:
        return Turn(texts[0], 1)
    messages = [{"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), texts)]
    return Turn(text_of(messages), 1, messages)


def clients_of(
    profile: Profile, serial: int, seed: int, tokens: int, steady: bool = False, scale: Scale = ONE_EACH
) -> list[Client]:
    """No two serials share a prompt beyond the system's. `steady` replays clients as if they kept their history."""
    if profile.calls:
        turns = _replayed(profile, serial, seed, steady, scale)
        names = dict.fromkeys(call.client for call in profile.calls)
        return [_fixed([t for t, c in zip(turns, profile.calls, strict=True) if c.client == name]) for name in names]
    each = profile.turns if profile.task == "generate" else sum(BATCHES)
    firsts = [1 + (serial * profile.clients + client) * each for client in range(profile.clients)]
    if profile.task != "generate":
        return [_fixed(_batches(profile, first, seed, scale)) for first in firsts]
    return [_conversation(profile, first, seed, tokens, scale) for first in firsts]


def _fixed(turns: list[Turn]) -> Client:
    for turn in turns:  # noqa: UP028 (a list cannot be sent the answers)
        yield turn


def _conversation(profile: Profile, first: int, seed: int, tokens: int, scale: Scale) -> Client:
    turn = opening(profile, first, seed, tokens, scale)
    length = profile.prompt_tokens - min(max(0, scale.turn), profile.prompt_tokens // 2)
    for serial in range(first + 1, first + profile.turns):
        said = yield turn
        messages = [
            *(turn.messages or [{"role": "user", "content": turn.prompt}]),
            {"role": "assistant", "content": said},
            {"role": "user", "content": filler(length, serial, seed, scale)},
        ]
        shared = len(turn.prompt.split()) / len(text_of(messages).split())
        turn = Turn(text_of(messages), tokens, messages, shared=shared, steady=shared)
    yield turn


def _batches(profile: Profile, first: int, seed: int, scale: Scale) -> list[Turn]:
    texts = (prompt_for(profile, first + index, seed, scale) for index in range(sum(BATCHES)))
    query = filler(_QUERY_TOKENS, first, seed, scale)
    return [Turn(query, 1, inputs=[next(texts) for _ in range(size)]) for size in BATCHES]


def _replayed(profile: Profile, serial: int, seed: int, steady: bool, scale: Scale) -> list[Turn]:
    """A call's counts are the engine's, so they include what it added to the client's text."""
    prompts: list[list[Phrase]] = []
    turns = []
    for index, call in enumerate(profile.calls):
        length = max(1, call.prompt_tokens)
        added = taken_by_engine(replace(profile, prompt_tokens=length), scale)
        earlier = prompts[call.follows] if call.follows is not None and 0 <= call.follows < index else []
        could = _beginning(earlier, min(max(call.steady_tokens, call.shared_tokens), length - 1) - added)
        kept = could if steady else _beginning(could, call.shared_tokens - added)
        own_serial = 1 + serial * len(profile.calls) + index
        prompts.append(kept + filler_of(scale).story(length - added - tokens_in(kept), own_serial, seed))
        shared, could_share = ((tokens_in(part) + added) / length if part else 0.0 for part in (kept, could))
        text = text_from(prompts[-1])
        turns.append(Turn(text, max(2, call.gen_tokens), at=call.at, shared=shared, steady=could_share))
    return turns


def _beginning(phrases: list[Phrase], tokens: int) -> list[Phrase]:
    """Return as many of the first phrases as fit in so many tokens."""
    return phrases[: bisect_right(list(accumulate(phrase.tokens for phrase in phrases)), tokens)]


def _marked(profile: Profile, serial: int, seed: int, scale: Scale) -> list[Message]:
    """The user's messages, made new. In a conversation the system prompt stays, as it would in theirs."""
    mark = prompt_for(replace(profile, prompt=""), serial, seed, scale)
    kept = ("system", "developer") if profile.turns > 1 else ()
    place = next((at for at, message in enumerate(profile.messages) if message.get("role") not in kept), 0)
    messages = [dict(message) for message in profile.messages]
    content = messages[place].get("content") or ""
    messages[place]["content"] = (
        [{"type": "text", "text": mark}, *content] if isinstance(content, list) else f"{mark}{content}"
    )
    return messages


def _system(profile: Profile, seed: int, scale: Scale) -> list[Message]:
    """Tools are written into it, as a chat template does, so that every front end reads the same text."""
    rng = random.Random(f"system {seed}")
    text = text_from(filler_of(scale).drawn(profile.system_tokens, rng)).lstrip()
    lines = [text] if text else []
    for _ in range(profile.tools):
        name, argument, *words = rng.choices(FILLER, k=18)
        lines.append(json.dumps({"name": name, "description": " ".join(words), "parameters": {argument: "string"}}))
    return [{"role": "system", "content": "\n".join(lines)}] if lines else []
