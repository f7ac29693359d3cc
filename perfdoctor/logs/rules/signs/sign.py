"""A sign is a rule that is applied to the lines which a run keeps, so it also serves recordings older than itself."""

from collections.abc import Callable
from typing import Generic, TypeVar

from perfdoctor.logs.rules.rule import RULES, Match, Rule, nothing

T = TypeVar("T")


class LogLines:
    def __init__(self, *lines: str) -> None:
        self.lines = lines
        self.matches: dict[str, list[Match]] = {}


class Sign(Rule, Generic[T]):
    def __init__(self, pattern: str, value: Callable[[Match], T], says: Callable[[Match], object], words: str) -> None:
        super().__init__(words, pattern, nothing, once=True)
        self.value = value
        self.says = says  # the value, without the line that it was read from
        if words:
            RULES.append(self)

    def __get__(self, log: LogLines, owner: object = None) -> list[T]:
        if self.pattern not in log.matches:
            log.matches[self.pattern] = list(filter(None, map(self.regex.search, log.lines)))
        return [self.value(found) for found in log.matches[self.pattern]]


def sign(pattern: str, words: str = "") -> Sign[str]:
    """The lines that match. With `words`, as in a rule, the reader keeps them even if they look like no engine's."""
    return Sign(pattern, lambda found: found.string, lambda found: None, words)


def valued(pattern: str, value: Callable[[Match], T], words: str = "") -> Sign[tuple[T, str]]:
    """What each line that matches says, and the line."""
    return Sign(pattern, lambda found: (value(found), found.string), value, words)


def whole(found: Match) -> int:
    return int(found[1])


def pair(found: Match) -> tuple[int, int]:
    return int(found[1]), int(found[2])
