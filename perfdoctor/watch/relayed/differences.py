"""Two prompts side by side: where they first differ, in what, and how much of the later one is old text."""

import re
from dataclasses import dataclass, field

from perfdoctor.record.relayed import Miss, Place
from perfdoctor.watch.relayed.prompts import Prompt

_PROBES, _PROBE_CHARS = 32, 40
_MOSTLY = 0.6  # of the shorter remainder: less is two prompts that quote the same source
_AROUND = 24
_DAYS = "mon|tues|wednes|thurs|fri|satur|sun"
_TIME = re.compile(
    r"(?i)(?:\d{4}-\d\d-\d\d[T ])?\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?|\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[/.]\d\d?[/.]\d{4}"
    rf"|\b1\d{{9}}(?:\d{{3}}|\.\d+)?\b|\b(?:{_DAYS})day\b"
    r"|\b(?:\d\d? )?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? (?:\d\d?,? )?\d{4}"
)
_ID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[a-z]*\d[a-z\d]*\b|\d+")


@dataclass
class Overlap:
    shared: int  # characters, up to the first difference
    moved: int = 0  # those after it that the earlier prompt held too, and that no cache can serve

    @property
    def old(self) -> int:
        return self.shared + self.moved


@dataclass
class Difference:
    miss: Miss
    place: Place
    was: str = field(repr=False)  # the words around it, for the user's own terminal alone
    now: str = field(repr=False)


def shared_length(one: str, other: str) -> int:
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one.startswith(other[low:middle], low) else (low, middle - 1)
    return low


def overlap(earlier: Prompt, later: Prompt, shared: int) -> Overlap:
    """Evenly spaced pieces of the shorter remainder are looked up in the longer, which is quick at any length."""
    short, long = sorted((earlier.text[shared:], later.text[shared:]), key=len)
    if len(short) < 4 * _PROBE_CHARS:
        return Overlap(shared)
    starts = ((len(short) - _PROBE_CHARS) * (2 * step + 1) // (2 * _PROBES) for step in range(_PROBES))
    most_missing = _PROBES * (1 - _least_share(earlier, later, shared))
    found = missing = 0
    for start in starts:
        hit = short[start : start + _PROBE_CHARS] in long
        found, missing = found + hit, missing + (not hit)
        if missing > most_missing:
            return Overlap(shared)
    return Overlap(shared, len(short) * found // _PROBES)


def _least_share(earlier: Prompt, later: Prompt, shared: int) -> float:
    """Old text that has lost its reasoning, or follows a cut, is known for what it is even where little remains."""
    return 0.2 if earlier.kind_at(shared) == "reasoning" or _resumes_later(earlier, later, shared) else _MOSTLY


def difference(earlier: Prompt, later: Prompt, at: int) -> Difference:
    kinds = {earlier.kind_at(at), later.kind_at(at)}
    place: Place = "system" if "system" in kinds else "tools" if "tools" in kinds else "history"
    place = "prompt" if "prompt" in kinds else place
    start = max(0, at - _AROUND)
    was, now = (prompt.text[start : at + _AROUND] for prompt in (earlier, later))
    miss: Miss
    if earlier.kind_at(at) == "reasoning" and later.kind_at(at) != "reasoning":
        miss = "reasoning"
    elif place == "tools" and earlier.tools == later.tools:
        miss = "tool-order"
    elif place in ("history", "prompt") and _resumes_later(earlier, later, at):
        miss = "truncated"
    elif _within(_TIME, earlier, at) and _within(_TIME, later, at):
        miss = "time"
    elif _within(_ID, earlier, at) and _within(_ID, later, at):
        miss = "id"
    else:
        miss = "system" if place == "system" else "tools" if place == "tools" else "edited"
    return Difference(miss, place, was, now)


def _resumes_later(earlier: Prompt, later: Prompt, at: int) -> bool:
    """Whether the later prompt goes on with what stood further down, once any note about the cut is past."""
    for skipped in (0, 200):
        piece = later.text[at + skipped : at + skipped + 3 * _PROBE_CHARS]
        if len(piece) > _PROBE_CHARS and (found := earlier.text.find(piece, at)) >= 0:
            return found > at + skipped + _PROBE_CHARS
    return False


def _within(pattern: re.Pattern[str], prompt: Prompt, at: int) -> bool:
    matches = pattern.finditer(prompt.text, max(0, at - 48), at + 48)
    return any(match.start() <= at <= match.end() for match in matches)
