"""Names for the runs that the user did not name."""

import re
from pathlib import PureWindowsPath
from urllib.parse import urlsplit

from perfdoctor.record.scrub import without_secrets
from perfdoctor.settings.command import Command
from perfdoctor.settings.dialects.binding import first_model
from perfdoctor.settings.environment import is_secret
from perfdoctor.settings.parsing.flags import options_of
from perfdoctor.settings.workload_flags import WORKLOAD_FLAGS

_LONGEST_TAG = 24
_LONGEST_VALUE = 14
_USUAL_FOLDERS = ("bin", "build", "release", "scripts", "..")


def names_for(commands: list[Command], taken: list[str]) -> list[str]:
    """Each gets its front end's name. Where several have the same one, what sets each apart follows it."""
    names = list(taken)
    for command in commands[len(taken) :]:
        others = [other for other in commands if other.kind == command.kind and other is not command]
        shared_by = {part: sum(part in _parts(other) for other in others) for part in _parts(command)}
        own = sorted((part for part, count in shared_by.items() if count < len(others)), key=shared_by.__getitem__)
        tag = own[0] if own else ""
        for part in own[1:]:
            tag += f" {part}" if len(tag) + len(part) < _LONGEST_TAG else ""
        names.append(unused_name(f"{command.kind} {tag}".strip(), names))
    return names


def unused_name(name: str, taken: list[str]) -> str:
    return next(label for n in range(1, len(taken) + 2) if (label := name if n == 1 else f"{name} #{n}") not in taken)


def _parts(command: Command) -> list[str]:
    """Short words for a line's settings. A name is shown and published, so it holds no key, prompt or address."""
    options = [o for o in options_of(command.args) if o.flag and o.name not in WORKLOAD_FLAGS and not is_secret(o.flag)]
    parts = [" ".join([option.flag, *map(_short, option.values[:1])]).strip() for option in options]
    keys = {**command.keywords, **first_model(command.config or {}), **command.request, **command.env}
    parts += [f"{name}={_short(value)}" for name, value in keys.items() if not is_secret(name)]
    parts += [_short(word) for word in command.wrapper[:1]]
    parts += [_short(re.sub(r"\W", "_", (command.hosted.name or "").removesuffix(":latest")))] if command.hosted else []
    parts += [f":{port}"] if (port := urlsplit(command.url or "").port) else []
    parts += [_short(command.container.image.rpartition(":")[2])] if command.container else []
    return [part for part in parts + _place(command) if part and without_secrets(part) == part]


def _place(command: Command) -> list[str]:
    """A renamed program, or the folder that holds a build, unless that could be a person's."""
    path = PureWindowsPath(*command.program[:1])
    folders = [name for name in path.parts[:-1] if name.lower() not in _USUAL_FOLDERS]
    is_a_home = len(folders) > 1 and folders[-2].lower() in ("home", "users")
    deep = not is_a_home and (not path.anchor or len(folders) > 3)
    names = [path.stem] * (path.stem != command.engine) + (folders[-1:] if deep else [])
    return [f"({word})" for word in map(_short, names) if word]


def _short(value: object) -> str:
    """Free text is left out, and a path is cut to its file's name."""
    text = str(value)
    if without_secrets(text) != text or (len(text) > 2 * _LONGEST_VALUE and not text.lower().endswith(".gguf")):
        return ""
    text = PureWindowsPath(text).stem.replace(".", "_") if text.lower().endswith(".gguf") else text
    # A dot is allowed only in a number, since it could otherwise be a host's.
    return text[-_LONGEST_VALUE:] if re.fullmatch(r"[\w,+-]+|-?\d*\.\d+", text, re.ASCII) else ""
