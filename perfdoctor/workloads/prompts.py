"""Prompts of a set number of tokens that no engine has in its cache."""

import json
import random
from functools import lru_cache
from typing import Any

from perfdoctor.record.profile import Profile
from perfdoctor.record.scale import Scale
from perfdoctor.workloads.filler import Filler, phrases_of, text_from

# Recordings count these words' tokens by position, and saved baselines were measured on them: never change the lists.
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

ONE_EACH = Scale(((len(FILLER), len(FILLER)),), ((len(ENDING), len(ENDING)),))


def prompt_for(profile: Profile, serial: int, seed: int = 0, scale: Scale = ONE_EACH) -> str:
    """Return the fixed filler of `depth`, then a part whose first word differs from that of neighbouring serials.

    With what the engine adds to it, the text comes to `depth` and `prompt_tokens` together.
    """
    added = taken_by_engine(profile, scale)
    from_depth = min(added, profile.depth)
    fixed = _fixed_text(profile.depth - from_depth, seed, scale)
    if profile.prompt is not None:
        return fixed + text_from(filler_of(scale).mark(serial, seed)) + "\n\n" + profile.prompt
    return fixed + filler(profile.prompt_tokens - (added - from_depth), serial, seed, scale)


def filler(tokens: int, serial: int, seed: int, scale: Scale = ONE_EACH) -> str:
    """Return a text of so many tokens by itself."""
    return text_from(filler_of(scale).story(tokens, serial, seed))


def taken_by_engine(profile: Profile, scale: Scale) -> int:
    """Return how many tokens of a prompt's length are left for the engine to add.

    Half of `prompt_tokens` is always text: under a longer template, nothing new would be left to read and to time.
    """
    added = scale.added + (scale.template if profile.is_templated else 0)
    return max(0, min(added, profile.depth + profile.prompt_tokens // 2))


@lru_cache(maxsize=16)
def filler_of(scale: Scale) -> Filler:
    phrases = list(phrases_of(FILLER, scale.filler))
    return Filler(phrases, list(phrases_of(ENDING, scale.ending))) if phrases else filler_of(ONE_EACH)


def text_of(messages: list[dict[str, Any]]) -> str:
    contents = (message.get("content") or "" for message in messages)
    return "\n\n".join(each if isinstance(each, str) else json.dumps(each, default=str) for each in contents)


@lru_cache(maxsize=4)
def _fixed_text(tokens: int, seed: int, scale: Scale) -> str:
    return text_from(filler_of(scale).drawn(tokens, random.Random(f"depth {seed}")))
