"""Which words may be shown: those that are public already, in perfdoctor's own text or in an engine's messages."""

import errno
import os
import re
import signal
from collections.abc import Iterable
from functools import cache
from http import HTTPStatus
from itertools import pairwise
from pathlib import Path

from perfdoctor.reports.privacy.aliases import Aliases
from perfdoctor.workloads.profiles import shipped_profiles

_WORD = re.compile(r"[^\W_]+")
_LETTERS = re.compile(r"[^\W\d_]+")
# A count, an address in memory, a commit or a digest. Card and account numbers are longer than any count.
_FIGURE = re.compile(r"\d{1,12}|0x[\da-f]{1,16}|(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{4,64}")
_LONGEST_MIXTURE = 16  # of letters and digits: avx512vnni, gfx1100, 1m28s
_PLAIN = re.compile(r"[a-z]+(?:'[a-z]+)?")
_PATH_OR_FLAG = re.compile(r"""["'`(]?(?:[.~]{0,2}[/\\]|[A-Za-z]:\\|--\w)""")
_FILLED_IN = "{"
_MOST_FIGURES_IN_A_ROW = 3
_PUNCTUATION = "\"'`()[]{}<>,.:;!?"


class Words:
    def __init__(self, aliases: Aliases, public: Iterable[str] = ()) -> None:
        """`public` is text that the report shows anyway, such as the names of the model and the hardware."""
        self.aliases = aliases
        self._public = {word for text in public for word in _WORD.findall(text.lower())}

    def knows(self, text: str) -> bool:
        return all(word in self._public or _is_known(word) for word in _WORD.findall(text.lower()))

    def masked(self, text: str) -> str:
        """For text of a harmless kind: each word that is not known gives way to a placeholder."""

        def shown(word: re.Match[str]) -> str:
            is_folder = text[word.end() : word.end() + 1] in ("/", "\\")
            return word[0] if self.knows(word[0]) else self.aliases.of("FOLDER" if is_folder else "TEXT", word[0])

        return _WORD.sub(shown, text)

    def sentence(self, text: str, names: Iterable[str] = ()) -> str:
        """For text that may quote anything: it ends before the first clause that perfdoctor could not have written.

        Single words prove nothing here, since a prompt is made of the same ones. Each must follow its neighbour as it
        does somewhere in perfdoctor's own text. `names` may stand anywhere, and so may a path or a flag, masked.
        """
        blanked = text
        for name in sorted(filter(None, names), key=len, reverse=True):
            blanked = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "_" * len(name), blanked)
        clause, before, figures = 0, "", 0
        for chunk in re.finditer(r"\S+", blanked):
            word = chunk[0].strip(_PUNCTUATION).lower()
            clause = chunk.start() if chunk[0][0] in "\"'[{" else clause
            before = "" if chunk[0][0] in "(`" else before
            figures = figures + 1 if word.isdecimal() else 0
            follows = not (before and _PLAIN.fullmatch(word)) or _follows(before, word)
            known = self.knows(word) or _PATH_OR_FLAG.match(chunk[0])
            if not (follows and known) or figures > _MOST_FIGURES_IN_A_ROW or chunk[0].startswith(('{"', "{'", "[{")):
                return self.masked(text[:clause]) + self.aliases.of("TEXT", text[clause:])
            ends = chunk[0][-1] in ":."
            clause = chunk.end() + 1 if ends else clause
            before = word if _PLAIN.fullmatch(word) and chunk[0][-1] not in _PUNCTUATION else ""
        return self.masked(text)


@cache
def _is_known(word: str) -> bool:
    vocabulary = _vocabulary()
    if word in vocabulary or _FIGURE.fullmatch(word):
        return True
    parts = _LETTERS.findall(word)
    return bool(parts) and len(word) <= _LONGEST_MIXTURE and len(parts) <= 4 and set(parts) <= vocabulary


def _follows(first: str, second: str) -> bool:
    return not _pairs().isdisjoint([(first, second), (first, _FILLED_IN), (_FILLED_IN, second)])


@cache
def _own_text() -> str:
    """Read from the package, so that no list has to be kept in step with its messages, settings and log rules."""
    files = [*Path(__file__).parents[2].rglob("*.py"), *shipped_profiles().values()]
    systems = [*map(os.strerror, errno.errorcode), *(status.phrase for status in HTTPStatus), *vars(signal)]
    return "\n".join([*(file.read_text(encoding="utf-8") for file in files), *systems]).lower()


@cache
def _vocabulary() -> frozenset[str]:
    engines = Path(__file__).with_name("engine_words.txt").read_text(encoding="utf-8")
    return frozenset(re.findall(r"[a-zµμ]+", _own_text() + engines))


@cache
def _pairs() -> frozenset[tuple[str, str]]:
    joined = re.sub(r'"\s+r?f?"', "", _own_text())  # a message that goes on in the next line
    pieces = re.findall(rf"{_PLAIN.pattern}|\{{[^{{}}\n]*\}}(?= )|(?<= )\{{|[^a-z ]", joined)
    return frozenset(pairwise(_FILLED_IN if piece[0] == "{" else piece for piece in pieces))
