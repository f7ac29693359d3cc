"""Prompts of a set length that no engine has in its cache."""

import json
import random
from typing import Any

from perfdoctor.record.profile import Profile

_FILLER = """
    time year people way day man thing woman life child world school state family student group country problem hand
    part place case week company system program question work night point home water room mother area money fact month
    book eye job word business side kind head house service friend father power hour game line end member law car city
    name team minute idea body back parent face level office door health person art war history party result change
    morning reason girl moment air teacher force foot boy age music market sense plan college interest death class
    care field role effort rate heart show leader light voice wife mind price report son view town road arm value
    building action season position player record paper space ground form event matter center table court oil cost
    figure street image phone picture piece land product doctor wall news test movie north love support step baby type
    film tree source hair window sound fire future bank west sport board subject rest top goal bed order author blood
    page language article east sea river garden island stone bird fish horse winter summer wind rain snow star sun moon
    good new first last great little old big high small large next early young few public able white black red green
    blue dark cold hot open short free full clear hard simple strong deep wide quiet warm
"""
# A list of words alone invites the end of the text; a story that has only begun does not.
_ENDING = "now write a very long story with all of these words once upon a time there was a"

FILLER: tuple[str, ...] = tuple(_FILLER.split())
ENDING: tuple[str, ...] = tuple(_ENDING.split())
WORDS: tuple[str, ...] = tuple(dict.fromkeys(FILLER + ENDING))

_MARK_WORDS = 3


def prompt_for(profile: Profile, serial: int, seed: int = 0) -> str:
    """The fixed filler of `depth`, then a part whose first word differs from that of neighbouring serials."""
    words = random.Random(f"depth {seed}").choices(FILLER, k=profile.depth)
    mark = _mark(serial, seed)
    if profile.prompt is not None:
        return _spaced(words + mark) + "\n\n" + profile.prompt
    length = max(profile.prompt_tokens, 1)
    ending = list(ENDING[max(len(ENDING) + _MARK_WORDS - length, 0) :])
    middle = random.Random(f"{seed} {serial}").choices(FILLER, k=max(length - _MARK_WORDS - len(ending), 0))
    return _spaced(words + (mark + middle + ending)[:length])


def filler(tokens: int, serial: int, seed: int) -> str:
    return prompt_for(Profile(prompt_tokens=tokens), serial, seed)


def text_of(messages: list[dict[str, Any]]) -> str:
    contents = (message.get("content") or "" for message in messages)
    return "\n\n".join(each if isinstance(each, str) else json.dumps(each, default=str) for each in contents)


def _mark(serial: int, seed: int) -> list[str]:
    """The serial written in words, least significant first."""
    number = serial + random.Random(seed).randrange(len(FILLER))
    return [FILLER[number // len(FILLER) ** place % len(FILLER)] for place in range(_MARK_WORDS)]


def _spaced(words: list[str]) -> str:
    # The first word gets its space too: without one, some words take two tokens and the count would vary.
    return "".join(f" {word}" for word in words)
