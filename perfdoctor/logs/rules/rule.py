"""A rule reads one kind of message."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.settings.hosts import HostApp

Match = re.Match[str]
Read = Callable[[ModelLoad, Match], None]

INT = r"\d{1,12}"
NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
SIZE = rf"(?P<size>{NUMBER}) ?(?P<unit>[KMGT]i?B|B)\b"
DURATION = r"\d[\d.hmsµμun]{1,30}"  # as Go prints one: 1m28s, 870.3ms

_SECONDS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "µs": 1e-6, "μs": 1e-6, "us": 1e-6, "ns": 1e-9}
_FIELD = re.compile(r'(?<![\w.])([\w.]{1,60})=(?:"((?:[^"\\]|\\.){0,2000})"|(\S{0,400}))')
_INTEGER = re.compile(r"-?[0-9]{1,12}")
_AMOUNT = re.compile(rf"({NUMBER})([mµμun]s|[hms])")
# llama.cpp wrote MB and GB for the binary units until late 2023.
_MIB = {"B": 2.0**-20, "K": 2.0**-10, "M": 1.0, "G": 2.0**10, "T": 2.0**20}

RULES: list["Rule"] = []


@dataclass(eq=False)
class Rule:
    words: str  # the pattern is tried only on messages that have one of these words
    pattern: str  # blanks are single, and it must match whichever digits stand in a number
    read: Read
    stage: LoadStage | None = None
    key: str | None = None  # a load prints this once, so a second belongs to another load
    differs: Callable[[ModelLoad, Match], bool] | None = None  # ... but only if this holds
    own: bool = True  # a match shows that the text is llama.cpp's
    once: bool = False  # reading such a line again tells the load nothing new
    is_label: bool = False  # a person's heading for the figures below it: after others, it begins a run

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)


def rule(
    words: str,
    pattern: str,
    stage: LoadStage | None = None,
    key: str | None = None,
    *,
    differs: Callable[[ModelLoad, Match], bool] | None = None,
    own: bool = True,
    once: bool = False,
    is_label: bool = False,
) -> Callable[[Read], Read]:
    def register(read: Read) -> Read:
        RULES.append(Rule(words, pattern, read, stage, key, differs, own, once, is_label))
        return read

    return register


def counts(load: ModelLoad, found: Match) -> None:
    """Sets the facts that the pattern's groups are named for."""
    for name, value in found.groupdict().items():
        if value is not None:
            load.set(name, int(value))


def count_hints(load: ModelLoad, found: Match) -> None:
    for name, value in found.groupdict().items():
        if value is not None and int(value):
            load.hint(name, int(value))


def hosted_by(host: HostApp) -> Read:
    """Return a reader that takes its line for a sign of this host."""

    def read(load: ModelLoad, found: Match) -> None:
        # A command of the user's own may run a model or a build that lies in a host's folder.
        if not load.command:
            load.hint("host_app", host.name)

    return read


def nothing(load: ModelLoad, found: Match) -> None:
    """For lines that hold no fact, and that causes look for or that mark a stage."""


def mib(found: Match) -> float:
    return round(float(found["size"]) * _MIB[found["unit"][0]], 2)


def size_in(text: str) -> float | None:
    found = re.search(SIZE, text)
    return mib(found) if found else None


def parameters_in(text: str) -> float | None:
    """Return the number that "8.03 B", "494.03 M" or "8030261248" stands for."""
    found = re.fullmatch(rf"({NUMBER}) ?([KMBT]?)", text)
    return float(found[1]) * 1000 ** " KMBT".index(found[2] or " ") or None if found else None


def seconds_in(duration: str) -> float:
    if duration[-1:] == "s" and duration[:-1].replace(".", "", 1).isdecimal():
        return float(duration[:-1])
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _AMOUNT.findall(duration))


def fields(text: str) -> dict[str, str]:
    """The key=value pairs of a structured line."""
    pairs = _FIELD.findall(text)
    return {key: quoted.replace("\\\\", "\\") or plain for key, quoted, plain in pairs}


def integer(text: str | None) -> int | None:
    return int(text) if text and _INTEGER.fullmatch(text) else None


def number(text: str | None) -> float | None:
    found = re.match(NUMBER, (text or "").replace(",", "."))
    return float(found[0]) if found else None


def switch(text: str | None) -> bool | None:
    """None for auto."""
    word = (text or "").lower()
    return (
        True if word in ("1", "true", "on", "enabled") else False if word in ("0", "false", "off", "disabled") else None
    )
