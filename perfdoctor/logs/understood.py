"""Which characters of a message the rules and signs understand.

A character is understood if a rule needs it: with another in its place, the rule would not match, or would read
something else. What a rule passes over or takes as free text, as `.*` and `\\w+` do, could be anything, and is not.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from perfdoctor.logs.layout import words_of
from perfdoctor.logs.rules import Signs, rules_for
from perfdoctor.logs.rules.rule import NUMBER, Rule
from perfdoctor.logs.rules.signs.sign import Sign
from perfdoctor.logs.rules.wordings import MESSAGES, PHRASES

_NUMBER = re.compile(NUMBER)
_LATER_DIGIT = re.compile(r"(?<=\d)\d")
_NONZERO = str.maketrans("23456789", "1" * 8)
_FILLERS = ("jqx", "JQX")

_known: dict[str, frozenset[int]] = {}
_MOST_KNOWN = 20_000


def understood_in(message: str) -> frozenset[int]:
    """Return the places of the understood characters in a tidied message. There are none if nothing reads it."""
    # Messages that differ only in their numbers are read alike, unless one has a zero.
    shape = _LATER_DIGIT.sub("0", message).translate(_NONZERO)
    if shape not in _known:
        if len(_known) > _MOST_KNOWN:
            _known.clear()
        _known[shape] = frozenset(_understood_in(message))
    return _known[shape]


def _understood_in(message: str) -> set[int]:
    places = {at for found in MESSAGES.finditer(message) for at in range(*found.span())}
    for rule, start in _readers(message):
        places.update(_needed_by(rule, start, message))
    if not places:
        return places
    for found in (found for phrase in PHRASES for found in phrase.finditer(message)):
        places.update(range(*found.span()))
    # A rule may stop at a number's first digit.
    for found in _NUMBER.finditer(message):
        if found.start() in places:
            places.update(range(*found.span()))
    return places


def _readers(message: str) -> Iterator[tuple[Rule, int]]:
    """Yield each rule and sign that matches, and where."""
    for rule in rules_for(words_of(message)):
        yield from ((rule, found.start()) for found in rule.regex.finditer(message))
    for sign in _signs():
        if found := sign.regex.search(message):
            yield sign, found.start()


def _needed_by(rule: Rule, start: int, message: str) -> list[int]:
    """Overwrite ever smaller parts of the message, and return the places of the characters that cannot be."""
    needed: list[int] = []
    parts = [(0, len(message))]
    while parts:
        low, high = parts.pop()
        if (overwritten := _overwritten(rule, start, message, low, high)) is not None:
            message = overwritten
        elif high - low == 1:
            needed.append(low)
        else:
            middle = (low + high) // 2
            parts += [(low, middle), (middle, high)]
    return needed


def _overwritten(rule: Rule, start: int, message: str, low: int, high: int) -> str | None:
    """Return the message with filler from `low` to `high`, or None if the rule needs what stands there."""
    places, value = _reading(rule, start, message)
    for letters in _FILLERS:
        fillers = [letter for letter in letters if letter.lower() != message[low].lower()][:2]
        one, other = (message[:low] + filler * (high - low) + message[high:] for filler in fillers)
        new_places, new_value = _reading(rule, start, one)
        # A value that changes from one filler to the next is free text.
        if new_places == places and (new_value == value or new_value != _reading(rule, start, other)[1]):
            return one
    return None


@lru_cache(maxsize=8)
def _reading(rule: Rule, start: int, message: str) -> tuple[object, object]:
    """Return where the rule and its groups match, and what a sign says."""
    found = rule.regex.match(message, start)
    if not found:
        return None, None
    return found.regs, rule.says(found) if isinstance(rule, Sign) else None


@cache
def _signs() -> list[Rule]:
    return [sign for family in Signs.__mro__ for sign in vars(family).values() if isinstance(sign, Sign)]
