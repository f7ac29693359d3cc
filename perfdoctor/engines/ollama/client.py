"""The questions that Ollama's native API answers without generating."""

import contextlib
import re
import time
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from perfdoctor.engines.http.wire import Reply, Wire
from perfdoctor.engines.ollama.names import Listed, same

_SECONDS = 10
_UNLOAD_SECONDS = 30
LEAVING_SECONDS = 2.0


@dataclass(frozen=True)
class Loaded:
    name: str
    size: int = 0  # bytes, the cache included
    size_vram: int = 0
    context: int | None = None  # of one slot
    expires_in: float | None = None  # seconds, by this machine's clock
    expires_at: str | None = None  # as the server prints it

    @property
    def is_leaving(self) -> bool:
        """Further in the past, the stamp is that of a model that is still loading, or of a clock that is off."""
        return self.expires_in is not None and -LEAVING_SECONDS < self.expires_in <= 0.01


@dataclass
class Shown:
    weights: str | None = None  # as the server sees the file
    parameters: dict[str, str] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)  # the GGUF's keys
    quantisation: str | None = None
    only_embeds: bool = False


@dataclass
class Client:
    """A server that does not answer, or not in Ollama's way, has nothing to tell."""

    wire: Wire

    def version(self) -> str | None:
        """None unless it is Ollama. koboldcpp imitates these routes, and has one of its own."""
        version = typed(self.wire.get("/api/version", _SECONDS).json(), "version", str)
        if not version or typed(self.wire.get("/api/extra/version", _SECONDS).json(), "result", str):
            return None
        return str(version[:40]) if "models" in (self._get("/api/tags") or {}) else None

    def installed(self) -> list[Listed]:
        return [Listed(row["name"], bool(row.get("remote_host"))) for row in self._models("/api/tags")]

    def size_of(self, name: str) -> int:
        rows = self._models("/api/tags")
        return next((int(typed(row, "size", int) or 0) for row in rows if same(row["name"], name)), 0)

    def loaded(self) -> list[Loaded]:
        return [
            Loaded(
                row["name"],
                typed(row, "size", int) or 0,
                typed(row, "size_vram", int) or 0,
                typed(row, "context_length", int) or None,
                _seconds_until(typed(row, "expires_at", str)),
                typed(row, "expires_at", str),
            )
            for row in self._models("/api/ps")
        ]

    def find_loaded(self, name: str) -> Loaded | None:
        return next((each for each in self.loaded() if same(each.name, name)), None)

    def show(self, name: str) -> Shown | None:
        told = replace(self.wire, timeout=3 * _SECONDS).post("/api/show", {"model": name}).json()
        if not isinstance(told, dict):
            return None
        source = re.search(r"(?m)^FROM (.*sha256[-:][0-9a-f]{64})\s*$", typed(told, "modelfile", str) or "")
        able = typed(told, "capabilities", list) or []
        return Shown(
            source[1] if source else None,
            dict(re.findall(r"(?m)^(\w+) +([\w.-]+)$", typed(told, "parameters", str) or "")),
            typed(told, "model_info", dict) or {},
            typed(typed(told, "details", dict), "quantization_level", str),
            "embedding" in able and "completion" not in able,
        )

    def load(self, name: str, fields: dict[str, Any], embeds: bool = False) -> Reply:
        return self.wire.post("/api/embed" if embeds else "/api/generate", {"model": name, "stream": False, **fields})

    def unload(self, name: str) -> None:
        """Returns when its memory is free, unless another client goes on using it."""
        self.load(name, {"keep_alive": 0})
        ends = time.monotonic() + _UNLOAD_SECONDS
        while self.find_loaded(name) and time.monotonic() < ends:
            time.sleep(0.05)

    def _get(self, path: str) -> dict[str, Any] | None:
        told = self.wire.get(path, _SECONDS).json()
        return told if isinstance(told, dict) else None

    def _models(self, path: str) -> list[dict[str, Any]]:
        return [row for row in typed(self._get(path), "models", list) or [] if typed(row, "name", str)]


def typed(holder: Any, key: str, kind: type) -> Any:
    value = holder.get(key) if isinstance(holder, dict) else None
    is_absurd = isinstance(value, int) and not 0 <= value < 1 << 62
    return value if type(value) is kind and not is_absurd else None


def _seconds_until(stamp: str | None) -> float | None:
    with contextlib.suppress(ValueError, OverflowError, OSError):
        # Go prints nanoseconds and Z, which Python 3.10 does not read.
        plain = re.sub(r"\.(\d+)", lambda found: f".{found[1]:0<6.6}", stamp or "").replace("Z", "+00:00")
        return datetime.fromisoformat(plain).timestamp() - time.time()
    return None
