"""Placeholders for private values."""

import re

KINDS = {
    "USER": "user names and home folders",
    "FOLDER": "names of other folders",
    "HOST": "host names",
    "ADDRESS": "network addresses",
    "EMAIL": "e-mail addresses",
    "UUID": "GPU and other UUIDs",
    "TEXT": "prompts, and other words and values that are not known to be harmless",
}
_ALIAS = re.compile(rf"(?:{'|'.join(KINDS)}|REDACTED)\d*")


class Aliases:
    """HOST, HOST2, HOST3: values that differed still differ, so no difference between runs is lost or made up."""

    def __init__(self) -> None:
        self.given: dict[str, dict[str, str]] = {kind: {} for kind in KINDS}

    def of(self, kind: str, value: str) -> str:
        if is_alias(value):
            return value
        given = self.given[kind]
        return given.setdefault(
            value if kind in ("TEXT", "FOLDER") else value.lower(), f"{kind}{len(given) + 1 if given else ''}"
        )

    def summary(self) -> list[str]:
        return [f"{KINDS[kind]} ({len(given)}, shown as {kind})" for kind, given in self.given.items() if given]


def is_alias(text: str) -> bool:
    return bool(_ALIAS.fullmatch(text))
