"""What may be shown of each field of a recording. A field that is not listed here is taken to hold anything."""

import re
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass, replace
from functools import cache
from typing import Any, get_args, get_type_hints

from perfdoctor.record.facts import Said
from perfdoctor.record.recording import Recording
from perfdoctor.reports.privacy.aliases import Aliases
from perfdoctor.reports.privacy.lines import Lines
from perfdoctor.reports.privacy.values import Values
from perfdoctor.reports.privacy.words import Words


def _listed(**by_class: str) -> set[tuple[str, str]]:
    return {(kind, name) for kind, names in by_class.items() for name in names.split()}


# The model, the hardware and the versions. Their words may stand in other fields too.
PUBLIC = _listed(
    Recording="version created",
    Host="release machine python cpu_name cpu_flags",
    Gpu="name driver cuda_version architecture pci_id",
    Device="name compute_capability pci_id",
    Model="name architecture quantisation fingerprint filesystem",
    Facts="model_name architecture quantisation commit binding_version host_version packages features flags",
)
_MODEL_FILES = _listed(Model="path shards", Facts="model_path draft_model")
_PATHS_AND_SETTINGS = _MODEL_FILES | _listed(
    Facts="library override_tensor tensor_split device", Change="wrapper", PythonProfile="hottest"
)
_COMMANDS = _listed(Recording="invocation", Run="command", Facts="command")
_NAMED_VALUES = _listed(Facts="env other host_settings", Change="settings env", Profile="request", Run="varied")
_CHATS = _listed(Profile="messages")
_OF_A_LIBRARY = re.compile(
    r"[\w<>.]+ \((?:\S*[/\\])?(?:(?:llama_cpp|uvicorn|\w*starlette\w*|fastapi|anyio|asyncio|numpy|pydantic\w*)"
    r"[/\\][\w/\\]+\.py|threading\.py|lib(?:llama|ggml)[\w.-]*)(?::\d+)?\)"
)


class Fields:
    def __init__(self, recording: Recording, aliases: Aliases) -> None:
        self._words = Words(aliases, _public_text(replace(recording, slices=[], samples=[])))
        self._values = Values(self._words)
        self.lines = Lines(self._words, self._values)
        self._names = {run.name: self._values.line(run.name) for run in recording.runs}
        self._seen: dict[str, str] = {}

    def shown(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list | tuple):
            return type(value)(map(self.shown, value))
        if isinstance(value, dict):
            return {self.shown(key): self.shown(each) for key, each in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            kind = type(value).__name__
            held = {name: each for name in text_fields(type(value)) if (each := getattr(value, name))}
            changed = {name: new for name, old in held.items() if (new := self._field(kind, name, old)) != old}
            return replace(value, **changed) if changed else value
        return value

    def _field(self, kind: str, name: str, value: Any) -> Any:
        field, line = (kind, name), self.lines.line
        if field in PUBLIC:
            return value
        if field in _PATHS_AND_SETTINGS:
            return _each(value, self._words.masked)
        if field in _COMMANDS:
            return self._values.line(value)
        if field in _NAMED_VALUES:
            return self._values.entries(value)
        if field in _CHATS:
            return []
        match field:
            case ("Run", "log") | ("Recording", "bench_table"):
                return self.lines.log(value)
            case ("Run", "last_lines"):
                return list(filter(None, map(line, value)))
            case ("Facts", "said"):
                return [Said(text, each.count) for each in value if (text := line(each.text))]
            case ("Facts", "quotes"):
                return {self._text(key): list(filter(None, map(line, quoted))) for key, quoted in value.items()}
            case ("Experiment", "tried"):
                return {self._values.line(change): gain for change, gain in value.items()}
            case ("PythonProfile", "stacks"):
                return {";".join(map(self._frame, stack.split(";"))): count for stack, count in value.items()}
        return self.shown(value)

    def _text(self, text: str) -> str:
        if text not in self._seen:
            renamed = text
            for old in sorted(self._names, key=len, reverse=True):
                renamed = renamed.replace(old, self._names[old])
            self._seen[text] = self._names.get(text) or self._words.sentence(renamed, self._names.values())
        return self._seen[text]

    def _frame(self, frame: str) -> str:
        if _OF_A_LIBRARY.fullmatch(frame):
            function, _, file = frame.partition(" ")
            return f"{function} {self._words.masked(file)}"
        return self._words.masked(frame)


@cache
def text_fields(kind: type) -> tuple[str, ...]:
    """Those that can hold text at any depth. The others are numbers, and words of perfdoctor's own choosing."""

    def holds_text(hint: Any) -> bool:
        if isinstance(hint, type) and is_dataclass(hint):
            return bool(text_fields(hint))
        return hint in (str, Any) or any(map(holds_text, get_args(hint)))

    return tuple(name for name, hint in get_type_hints(kind).items() if holds_text(hint))


def _each(value: Any, change: Callable[[str], str]) -> Any:
    return [change(each) for each in value] if isinstance(value, list) else change(value)


def _public_text(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for each in value:
            yield from _public_text(each)
    elif is_dataclass(value) and not isinstance(value, Said):
        for name, each in vars(value).items():
            field = (type(value).__name__, name)
            if field in _MODEL_FILES:
                paths = each if isinstance(each, list) else [each or ""]
                yield from (path.replace("\\", "/").rpartition("/")[2] for path in paths)
            elif field in PUBLIC:
                yield str(each)
            else:
                yield from _public_text(each)
