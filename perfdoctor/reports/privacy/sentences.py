"""Notes, reasons and error messages. perfdoctor's own wording stays, and what it quotes goes."""

import re
from collections.abc import Mapping

from perfdoctor.reports.privacy.aliases import is_alias
from perfdoctor.reports.privacy.commands import Commands
from perfdoctor.reports.privacy.own_text import Template, is_own_name, is_own_string, templates

_LONGEST = 4000
_DEEPEST = 12
_FORMATTED_FIGURE = re.compile(r"[-+]?[\d,.]{1,15}(?:e[-+]\d+)?%?")
_COUNT = re.compile(r"-?\d{1,7}")
_CLAUSE_END = re.compile(r"(?<=\.) |[:;,] | and |\n")
_SETTINGS = re.compile(r"""--?[A-Za-z]|"?[A-Za-z_][\w-]*(?:=|": )|(?:unset|remove|start it) """)
_PLACE = re.compile(r"\S*[/\\]\S*|\S+\.(?:gguf|exe|dll|py|json|toml|zip|log|so[.\d]*)")


class Sentences:
    def __init__(self, commands: Commands, names: Mapping[str, str]) -> None:
        """`names` gives each run's name as the report shows it."""
        self._commands, self._values, self._names = commands, commands.values, names

    def shown(self, text: str, depth: int = 0) -> str:
        return self.understood(text, depth) or self._values.removed(text)

    def understood(self, text: str, depth: int = 0) -> str | None:
        """Return what may be shown of the text, or None if not even its start is perfdoctor's."""
        if len(text) > _LONGEST or depth > _DEEPEST:
            return None
        if (whole := self._whole(text, depth)) is not None:
            return whole
        for end in _CLAUSE_END.finditer(text):
            if (first := self._whole(text[: end.start()], depth)) is not None:
                return first + end[0] + self.shown(text[end.end() :], depth + 1)
        if _SETTINGS.match(text):
            return self._commands.line(text)
        return None

    def _whole(self, text: str, depth: int) -> str | None:
        if text in self._names:
            return self._names[text]
        if is_alias(text) or is_own_string(text.strip()) or is_own_string(text.removesuffix(".")):
            return text
        for template in templates():
            if (blanks := template.blanks_in(text)) is not None:
                filled = [self._blank(template, at, blank, depth) for at, blank in enumerate(blanks)]
                return "".join(literal + blank for literal, blank in zip(template.literals, [*filled, ""], strict=True))
        inner = text.strip("'\"`")
        if _PLACE.fullmatch(inner):
            return text.replace(inner, self._values.places.named_model(inner))
        return None

    def _blank(self, template: Template, at: int, text: str, depth: int) -> str:
        if text in self._names:
            return self._names[text]
        if self._values.places.is_model(text):
            return self._values.places.model(text)
        return text if _is_own_value(template, at, text) else self.shown(text, depth + 1)


def _is_own_value(template: Template, at: int, text: str) -> bool:
    """Whether a blank holds a figure or a word of perfdoctor's. What ends a message after a colon never does."""
    before, after = template.literals[at], template.literals[at + 1]
    follows_a_word = bool(re.search(r"[\w,] \(?$", before))
    if at in template.figures:
        return bool(_FORMATTED_FIGURE.fullmatch(text))
    if _COUNT.fullmatch(text):
        return at not in template.quotations and (follows_a_word or (bool(before) and after.startswith(" ")))
    return text == "s" or (follows_a_word and text.isidentifier() and is_own_name(text))
