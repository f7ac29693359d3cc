"""Placeholders for private values."""

import re
from collections.abc import Iterator
from itertools import count

KINDS = {
    "USER": "user names and home folders",
    "FOLDER": "names of other folders",
    "HOST": "host names",
    "ADDRESS": "network addresses",
    "UUID": "GPU UUIDs",
    "TEXT": "prompts, names, and values that perfdoctor does not understand",
}
_ALIAS = re.compile(rf"\b(?:{'|'.join(KINDS)}|EMAIL|REDACTED)\d{{0,4}}\b")


class Aliases:
    """HOST, HOST2, HOST3: values that differed still differ, so no difference between runs is lost or made up."""

    def __init__(self, text: str = "") -> None:
        """The placeholders that `text` already holds, as an attachment does, are not given out again."""
        self._given: dict[str, dict[str, str]] = {kind: {} for kind in KINDS}
        taken = set(_ALIAS.findall(text))
        self._unused = {kind: _names(kind, taken) for kind in KINDS}

    def of(self, kind: str, value: str) -> str:
        if not value or is_alias(value):
            return value
        given = self._given[kind]
        if value not in given:
            given[value] = next(self._unused[kind])
        return given[value]

    def summary(self) -> list[str]:
        return [f"{KINDS[kind]} ({len(given)}, shown as {kind})" for kind, given in self._given.items() if given]


def is_alias(text: str) -> bool:
    return bool(_ALIAS.fullmatch(text))


def _names(kind: str, taken: set[str]) -> Iterator[str]:
    for number in count(1):
        name = kind if number == 1 else f"{kind}{number}"
        if name not in taken:
            yield name
