"""Models' names, and which one is meant."""

import difflib
import os
import re
from dataclasses import dataclass

from perfdoctor.record.errors import UserError

_NAME = re.compile(r"(\w[\w.:-]*/)?(\w[\w.-]*/)?\w[\w.-]*(:\w[\w.-]*){0,2}", re.ASCII)
_DEFAULTS = ("registry.ollama.ai/", "library/")
_MOST_LISTED = 12


@dataclass(frozen=True)
class Listed:
    name: str
    remote: bool = False  # a stub, whose prompts Ollama forwards to another host


def may_be_a_name(text: str) -> bool:
    """A file wins over a name, and what ends as a model's file does was meant as one."""
    is_file = os.path.lexists(text) or text.lower().endswith((".gguf", ".bin", ".safetensors"))
    return not is_file and len(text) < 400 and _NAME.fullmatch(text) is not None


def full(name: str) -> str:
    """As Ollama lists it."""
    name = name.removesuffix(":local") if name.rpartition("/")[2].count(":") > 1 else name
    for default in _DEFAULTS:
        name = name.removeprefix(default)
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def same(one: str, other: str) -> bool:
    return full(one).lower() == full(other).lower()


def refuse_cloud(name: str) -> None:
    """Ollama forwards these without having them in its store."""
    if re.search(r":(.*-)?cloud\Z", name[-200:], re.IGNORECASE):
        raise _in_the_cloud(name)


def choose(name: str | None, installed: list[Listed], loaded: list[str]) -> str:
    """The named model; or else the loaded one, or the only one."""
    local = [each.name for each in installed if not each.remote]
    if name:
        refuse_cloud(name)
        if not (found := next((each for each in installed if same(each.name, name)), None)):
            raise UserError(_not_installed(name, local))
        if found.remote:
            raise _in_the_cloud(name)
        return found.name
    if not local:
        raise UserError("Ollama has no local model. Install one with `ollama pull`: perfdoctor pulls nothing.")
    running = [each for each in local if any(same(each, other) for other in loaded)]
    if len(candidates := running or local) > 1:
        raise UserError(
            f"Ollama has several models{' loaded' * bool(running)}: {_listed(candidates)}. "
            "Name one, as in `ollama run NAME` or `URL --model NAME`."
        )
    return candidates[0]


def _not_installed(name: str, local: list[str]) -> str:
    wanted = full(name).lower()
    near = [each for each in local if each.lower().partition(":")[0] == wanted.partition(":")[0]]
    bare = {each.lower().removesuffix(":latest"): each for each in local}
    near += [bare[each] for each in difflib.get_close_matches(wanted.removesuffix(":latest")[:200], bare, 3, 0.5)]
    offer = f"Nearest: {_listed(list(dict.fromkeys(near)))}." if near else f"It has {_listed(local) or 'none'}."
    return f"Ollama has no model {name[:200]}, and perfdoctor pulls nothing. {offer}"


def _in_the_cloud(name: str) -> UserError:
    return UserError(f"{name[:200]} is a cloud model, and perfdoctor sends no prompt to one. Name a local model.")


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
