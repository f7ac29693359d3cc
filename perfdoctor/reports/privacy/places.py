"""Paths, URLs and labels. Their parts are named by the user, so only the standard ones stay."""

import getpass
import ipaddress
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from perfdoctor.reports.privacy.aliases import Aliases, is_alias
from perfdoctor.reports.privacy.own_text import is_own_name

_SYSTEM_FOLDERS = """
    app appdata applications bin cache cellar content data dbfs desktop dev documents downloads dri drive etc files
    gdrive home homebrew host kfd lib lib64 libexec library linux gnu local media mnt net nix opt program programs
    caches common nas nvme ssd storage project projects work workspace roaming
    root run scratch scripts share snap srv system tmp users usr var volumes win windows wsl
"""
_SOFTWARE = """
    abetlen amd anaconda arm64 aarch64 backend backends blas blobs build cli completion conda config cpp cpu cublas cuda
    darwin debug default dist docker engines env envs extensions full ggerganov ggml gguf ggufs ghcr gpu hip hipblas hub
    huggingface ik intel io koboldcpp latest light llama llava llm lmstudio lora macos main metal micromamba miniconda
    miniforge mmproj model models musa noavx nvidia ollama openblas opencl org packages perfdoctor podman py python
    recording recordings release rocm rpc runner runners server site snapshots speculative src sycl target ubuntu venv
    vulkan x64 x86_64 bench batched sweep
"""
_LABELS = """
    after base baseline before binding candidate client endpoint fast fixed log native new old others slow stdin trial
    agent answer chat ci json long mode profile prompt quick request
"""
_STANDARD_WORDS = frozenset(re.findall(r"[^\W_]+", _SYSTEM_FOLDERS + _SOFTWARE + _LABELS))
_VERSIONED = re.compile(
    r"(?i)(?<![^\W_])(?:(?:python|cuda|cu|rocm|ubuntu|avx|sse|v|conda|miniconda|miniforge|anaconda|client)"
    r"[-_]?v?\d{1,3}(?:\.\d{1,2}){0,2}|b\d{4,5}|[a-z])(?![^\W_])"
)
_LIBRARY = re.compile(
    r"(?:lib)?(?:cuda|cudart|cublas(?:Lt)?|nvidia-ml|amdhip64|hipblas|rocblas|vulkan|[gi]?omp5?|openblas|stdc\+\+|c|ssl"
    r"|curl|llama|mtmd|jemalloc|tcmalloc|ggml(?:-(?:base|cpu|cuda|hip|vulkan|metal|sycl|blas|rpc|opencl))?"
    r"(?:-(?:x64|sse42|sandybridge|ivybridge|haswell|skylakex|c\w{5,6}lake|icelake|alderlake|sapphirerapids|zen4))?)"
    r"(?:\.so|\.dll|\.dylib|\.\d{1,4})+"
)
_EXTENSION = re.compile(r"(?i)(?:\.(?:gguf|bin|exe|dll|so|py|json|toml|ya?ml|ini|txt|log|md|csv|zip|gz|xml|sh))*$")
_MODEL_FILE = re.compile(r"(?i).+\.(?:gguf|bin|ggml)|sha256[-:][\da-f]{1,64}")
_MODEL_NAME = re.compile(r"(?P<registry>[\w-]+(?:\.[\w-]+)+(?::\d+)?/)?(?P<name>[\w.-]+(?:/[\w.-]+){0,2}(?::[\w.-]+)?)")
_HOMES = re.compile(r"(?i:home\d?|users|documents and settings)")
_URL = re.compile(
    r"(?P<scheme>[a-z]{2,8}://)?(?P<user>[^\s/?#]*@)?(?P<host>\[[\da-fA-F:.]+\]|[^\s/:?#]*)(?P<port>:\d{1,5})?"
    r"(?P<route>/[^?#]*)?(?P<query>[?#].*)?",
    re.S,
)
_ROUTE_WORDS = "v1 api chat completion completions generate embed embedding embeddings messages responses rerank infill"
_ROUTES = frozenset([*_ROUTE_WORDS.split(), "models", "props", "slots", "health", "metrics", "tags", "ps", "show"])
_MODEL_HUBS = ("huggingface.co", "hf.co", "registry.ollama.ai", "ollama.com")
_LOCAL_HOSTS = ("localhost", "host.docker.internal")


class Places:
    def __init__(self, aliases: Aliases, models: Iterable[str] = ()) -> None:
        """`models` are the names and file names that the report shows anyway. A folder may be named after one."""
        self._aliases = aliases
        self._models = {name.removesuffix(":latest") for name in models}
        self._known = _STANDARD_WORDS | set(re.findall(r"[^\W_]+", " ".join(self._models).lower()))

    def is_model(self, text: str) -> bool:
        """Whether this is the name or the file of a model that was run."""
        return not self._models.isdisjoint([text.removesuffix(":latest"), file_name(text)])

    def named_model(self, text: str) -> str:
        """A file, or a name. A name that is no model's of this recording is a server's alias, which its user chose."""
        return self.model(text) if self.is_model(text) else self.model_path(text)

    def label(self, text: str, kind: str = "TEXT") -> str:
        """The name of one file, folder, run or profile. One that is replaced keeps its extension."""
        stem = _EXTENSION.sub("", text, count=1)
        if _LIBRARY.fullmatch(text) or self._is_standard(stem):
            return text
        return self._aliases.of(kind, stem) + text[len(stem) :]

    def path(self, text: str) -> str:
        if "://" in text:
            return self.url(text)
        parts = re.split(r"([/\\]+)", _under_home(text))
        shown = parts.copy()
        for at in range(0, len(parts), 2):
            if at >= 2 and _HOMES.fullmatch(parts[at - 2]):
                shown[at] = self._aliases.of("USER", parts[at])
            elif at == 2 and not parts[0] and len(parts[1]) > 1:
                shown[at] = self.host(parts[at])
            else:
                shown[at] = self.label(parts[at], "TEXT" if at == len(parts) - 1 else "FOLDER")
        return "".join(shown)

    def model_path(self, text: str) -> str:
        """A model's file keeps its name, but for its owner's name in it."""
        file = file_name(text)
        if "://" in text or not _MODEL_FILE.fullmatch(file):
            return self.path(text)
        folders = text.removesuffix(file)
        owners = re.findall(rf"{_HOMES.pattern}[/\\]+([^/\\]+)", folders)
        for owner in (*owners, _own_user()):
            if len(owner) > 2 and not is_own_name(owner) and owner.lower() in file.lower():
                file = re.sub(re.escape(owner), self._aliases.of("USER", owner), file, flags=re.I)
        return self.path(folders) + file

    def model(self, text: str) -> str:
        """A model's file, or its name at Ollama or a hub."""
        if text in self._models and not re.search(r"[/\\]", text) and not is_model_file(text):
            return text
        named = _MODEL_NAME.fullmatch(text)
        if not named or text.startswith(".") or is_model_file(text):
            return self.model_path(text)
        return (self.url(named["registry"]) if named["registry"] else "") + named["name"]

    def url(self, text: str) -> str:
        """Without its user, its query, its fragment, and the parts of its path that are no route of an engine's."""
        url = _URL.fullmatch(text)
        if not url:
            return self._aliases.of("TEXT", text)
        for dropped in filter(None, url.group("user", "query")):
            self._aliases.of("TEXT", dropped)  # so that it is counted as removed
        route = url["route"] or ""
        if url["host"] not in _MODEL_HUBS:
            route = "/".join(part if part in _ROUTES else self._aliases.of("TEXT", part) for part in route.split("/"))
        return f"{url['scheme'] or ''}{self.host(url['host'])}{url['port'] or ''}{route}"

    def host(self, name: str) -> str:
        try:
            address = ipaddress.ip_address(name.strip("[]"))
        except ValueError:
            return name if name in (*_LOCAL_HOSTS, *_MODEL_HUBS) else self._aliases.of("HOST", name)
        return name if address.is_loopback or address.is_unspecified else self._aliases.of("ADDRESS", name)

    def _is_standard(self, name: str) -> bool:
        if not re.fullmatch(r"[\w .:+~$@()-]*", name):
            return False
        words = re.findall(r"[^\W_]+", _VERSIONED.sub("", name))
        return len(name) <= 80 and all(word.lower() in self._known or is_alias(word) for word in words)


def file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def is_model_file(path: str) -> bool:
    return bool(_MODEL_FILE.fullmatch(file_name(path)))


def _under_home(path: str) -> str:
    """Return the path with this user's home folder spelt as a usual one, since clusters keep them elsewhere."""
    home = Path(os.path.expanduser("~"))
    is_unusual = len(home.parts) > 1 and not _HOMES.fullmatch(home.parent.name)
    if is_unusual and re.match(rf"{re.escape(str(home))}[/\\]", path):
        return f"/home/{home.name}{path[len(str(home)) :]}"
    return path


def _own_user() -> str:
    with suppress(OSError, KeyError):  # a container's user may have no name
        return getpass.getuser()
    return ""
