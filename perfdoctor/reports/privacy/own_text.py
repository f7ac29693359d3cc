"""perfdoctor's own names and messages, read from its source so that no list has to be kept in step with it."""

import ast
import builtins
import errno
import os
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from pathlib import Path

# These packages put nothing into a recording.
_NOT_RECORDED = ("cli", "reports", "stats")
# Parts of llama.cpp's flags and functions that perfdoctor has no other use for.
_OF_ENGINES = """
    apply autoload cfg cmoed cors ctkd ctvd devd fim grp hfrd impl iswa mmu mod mtmd ncmoed normalize npl npp ntg
    checkp checkpoi availabl offline origins otd prefill preserve separator tbd td timestamps toke
"""
_FORMAT_FIELD = re.compile(r"\{\w*\}")
_TWO_WORDS = re.compile(r"[A-Za-z]{2}.* [A-Za-z]{2}")


@dataclass(frozen=True)
class Template:
    """A message with blanks. `literals` are the texts around the blanks, so there is one more of them."""

    literals: tuple[str, ...]
    figures: frozenset[int] = frozenset()  # the blanks that are formatted as numbers
    quotations: frozenset[int] = frozenset()  # the blanks that hold somebody else's text

    def blanks_in(self, text: str) -> list[str] | None:
        """Return what fills each blank, or None if `text` is another message."""
        first, *middle, last = self.literals
        at, end = len(first), len(text) - len(last)
        if at > end or not (text.startswith(first) and text.endswith(last)):
            return None
        blanks = []
        for literal in middle:
            found = text.find(literal, at, end)
            if found < 0:
                return None
            blanks.append(text[at:found])
            at = found + len(literal)
        return [*blanks, text[at:end]]


def is_own_name(name: str) -> bool:
    """Whether the name of a flag, a variable, a key or a function is made of words that perfdoctor uses too."""
    return len(name) <= 60 and _own_words().issuperset(re.findall(r"[^\W_]+", name.lower()))


def is_own_string(text: str) -> bool:
    return len(text) != 1 and text in _own_messages()[0]


def templates() -> list[Template]:
    """Those with the most text of their own come first."""
    return _own_messages()[1]


@cache
def _sources() -> dict[Path, str]:
    package = Path(__file__).parents[2]
    return {path.relative_to(package): path.read_text(encoding="utf-8") for path in sorted(package.rglob("*.py"))}


@cache
def _own_words() -> frozenset[str]:
    return frozenset(
        re.findall(r"\b[a-z][a-z\d]*", " ".join([*_sources().values(), _OF_ENGINES]).lower().replace("_", " "))
    )


@cache
def _own_messages() -> tuple[frozenset[str], list[Template]]:
    strings = {
        *map(os.strerror, errno.errorcode),
        *(status.phrase for status in HTTPStatus),
        *signal.Signals.__members__,
    }
    strings |= {name for name in vars(builtins) if name.endswith("Error")}
    found: set[Template] = set()
    for path, source in _sources().items():
        if path.parts[0] in _NOT_RECORDED:
            continue
        for template in _templates_in(ast.parse(source)):
            if len(template.literals) == 1:
                strings |= {template.literals[0].strip(), template.literals[0].partition(": ")[0]}
            # A template such as "{} of {}" would fit anybody's text.
            elif any(len(literal) >= 10 and _TWO_WORDS.search(literal) for literal in template.literals):
                found.add(template)
    return frozenset(strings), sorted(found, key=lambda each: (-len("".join(each.literals)), each.literals))


def _templates_in(tree: ast.AST) -> Iterator[Template]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            # What str.format fills in is what a pattern has captured of an engine's output.
            literals = _FORMAT_FIELD.split(node.value)
            yield Template(tuple(literals), quotations=frozenset(range(len(literals) - 1)))
        elif isinstance(node, ast.JoinedStr):
            yield _template_of(node)


def _template_of(string: ast.JoinedStr) -> Template:
    literals, blanks = [""], []
    for part in string.values:
        if isinstance(part, ast.FormattedValue):
            blanks.append(part)
            literals.append("")
        elif isinstance(part, ast.Constant):
            literals[-1] += str(part.value)
    figures = (at for at, blank in enumerate(blanks) if blank.format_spec)
    # perfdoctor shortens what it quotes, as in {error[:200]}.
    quotations = (at for at, blank in enumerate(blanks) if isinstance(blank.value, ast.Subscript))
    return Template(tuple(literals), frozenset(figures), frozenset(quotations))
