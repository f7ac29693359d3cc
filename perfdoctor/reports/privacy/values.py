"""Named values: flags, variables, keywords and request fields. One stays only if it parses as what its name takes."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from perfdoctor.reports.privacy.aliases import Aliases, is_alias
from perfdoctor.reports.privacy.kinds import Kind, kind_of
from perfdoctor.reports.privacy.own_text import is_own_name
from perfdoctor.reports.privacy.places import Places
from perfdoctor.reports.privacy.structures import shown_grammar, shown_schema

_GPU = re.compile(r' ?"?(?:device=)?(?:-?\d\d?|all|none|void)"?')


class Values:
    def __init__(self, aliases: Aliases, places: Places, flags: Collection[str] = (), uuids: Collection[str] = ()):
        """`flags` are those that the engines' --help offers, and `uuids` those of the machine's GPUs."""
        self.aliases, self.places = aliases, places
        self._flags, self._uuids = flags, uuids

    def name(self, name: str) -> str:
        bare = name.lstrip("-")
        if name in self._flags or is_alias(bare) or is_own_name(bare.removeprefix("D")) or is_own_name(bare):
            return name
        return name.removesuffix(bare) + self.removed(bare)

    def text(self, kind: Kind | None, text: str) -> str:
        """A value as it was typed, without its quotes."""
        if not text or is_alias(text):
            return text
        match kind:
            case re.Pattern():
                return text if len(text) <= 2000 and kind.fullmatch(text) else self.removed(text)
            case "path":
                return self.places.path(text)
            case "paths":
                return re.sub(r"(?:[A-Za-z]:(?=[/\\]))?[^:;]+", lambda part: self._mounted(part[0]), text)
            case "model":
                return self.places.model(text)
            case "draft" if text == "prompt-lookup-decoding":
                return text
            case "model file" | "draft":
                return self.places.named_model(text)
            case "url":
                return self.places.url(text)
            case "urls":
                return ",".join(map(self.places.url, text.split(",")))
            case "gpus":
                return ",".join(map(self.gpu, text.split(",")))
            case "grammar":
                return text if text in ("true", "false") else shown_grammar(text, self.aliases)
            case "schema":
                with suppress(ValueError, RecursionError):
                    return json.dumps(shown_schema(json.loads(text), self.aliases))
        return self.removed(text)

    def data(self, name: str, value: Any) -> Any:
        """A value as JSON holds it."""
        kind = kind_of(name)
        if value is None or isinstance(value, bool):
            return value
        if kind == "schema" and not isinstance(value, str):
            return shown_schema(value, self.aliases)
        if isinstance(value, list | tuple):
            return [self.data(name, each) for each in value]
        if isinstance(value, dict):
            if kind in ("mapping", "draft"):
                return {self.name(key): self.data(key, each) for key, each in value.items()}
            return self.removed(json.dumps(value))
        shown = self.text(kind, str(value))
        return value if shown == str(value) else shown

    def gpu(self, text: str) -> str:
        """A card's number stays. A UUID may be abbreviated, and gets the placeholder of the card that it means."""
        if not text or _GPU.fullmatch(text):
            return text
        if not text.startswith("GPU-"):
            return self.removed(text)
        uuid = next((each for each in self._uuids if each.startswith(text)), text)
        return "GPU-" + self.aliases.of("UUID", uuid.removeprefix("GPU-"))

    def removed(self, text: str) -> str:
        return self.aliases.of("TEXT", text)

    def _mounted(self, part: str) -> str:
        return part if part in ("ro", "rw") else self.places.path(part)
