"""Names and prompts where nothing marks them: known from this machine, or from a place where something did."""

import getpass
import os
import re
import socket
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from perfdoctor.record.facts import Facts
from perfdoctor.reports.privacy.aliases import Aliases

# Accounts and machines get called by these words, but so does much in a log. They identify nobody.
_COMMON = """
    admin administrator amd api app apple arch base baseline bench bin blas buffer build cache candidate chat cli code
    common compare compute conda container context core cpp cpu cuda darwin data debian decode default demo desktop dev
    device docker endpoint error fedora gemma ggml gguf gpu graph guest hip home host http info init intel laptop lib
    linux llama llm load local localhost log mac macbook macos main master max media memory metal min mistral mnt model
    models nobody node numa nvidia ollama opt output perfdoctor phi prompt public python qwen rocm root rpc run runner
    sampler server shared slot src srv studio system tensor test tests time tmp token tokens trial ubuntu unknown user
    users usr venv vulkan warning windows work worker wsl
"""
ORDINARY = {*_COMMON.split(), *(word for field in fields(Facts) for word in field.name.split("_"))}
_DEVICE = re.compile(r"(?:cuda|rocm|vulkan|sycl|gpu|cpu|node|rpc|avx|sse|python|llama)\d+|[\d.]+")
_SHORTEST_PROMPT = 12


def own_names() -> dict[str, str]:
    """This machine's names, each with its kind of alias."""
    names = {os.environ.get(variable, ""): "USER" for variable in ("USER", "USERNAME", "LOGNAME", "SUDO_USER")}
    with suppress(OSError, KeyError, RuntimeError):  # a container's user may have no name and no home
        names[socket.gethostname()] = "HOST"
        names[getpass.getuser()] = names[Path.home().name] = "USER"
    return {name.lower(): kind for name, kind in names.items()}


def own_home() -> re.Pattern[str] | None:
    """A home folder outside /home, as clusters have them."""
    home = os.path.expanduser("~").rstrip("/\\")
    if len(Path(home).parts) < 3 or Path(home).parent.name.lower() in ("home", "users"):
        return None
    return re.compile(rf"(?<![\w.]){re.escape(home)}(?![\w.-])")


def telling_names(aliases: Aliases) -> dict[str, str]:
    """The names that are worth seeking everywhere."""
    names = {name: kind for kind in ("HOST", "USER") for name in aliases.given[kind]} | own_names()
    names |= {name.partition(".")[0]: kind for name, kind in names.items() if kind == "HOST"}
    return {
        name: kind
        for name, kind in names.items()
        if len(name) > 2 and name not in ORDINARY and not _DEVICE.fullmatch(name)
    }


def names_pattern(names: list[str]) -> re.Pattern[str] | None:
    """Whole words in any case. A flag that happens to be spelt like a name stays a flag."""
    if not names:
        return None
    either = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
    return re.compile(rf"(?<![^\W_])(?<!\s-)(?<!--)(?:{either})(?![^\W\d_])", re.IGNORECASE)


def prompt_pieces(aliases: Aliases) -> list[tuple[str, str]]:
    """Known prompts and their lines, longest first, each with its alias."""
    pieces = {
        piece.strip(): alias
        for prompt, alias in aliases.given["TEXT"].items()
        for piece in (prompt, *prompt.splitlines())
        if len(piece.strip()) >= _SHORTEST_PROMPT
    }
    return sorted(pieces.items(), key=lambda item: -len(item[0]))[:2000]
