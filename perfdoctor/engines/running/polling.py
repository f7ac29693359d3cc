"""What a server tells of itself over HTTP, asked in ways that leave its clients' answers alone."""

from dataclasses import replace
from typing import Any

from perfdoctor.engines.http.props import facts_from_props
from perfdoctor.engines.http.urls import root_of
from perfdoctor.engines.http.wire import Reply, Wire
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Facts
from perfdoctor.record.profile import Profile
from perfdoctor.settings.descriptions import LLAMA_SERVER
from perfdoctor.workloads.captured import profile_from_request

_BINDINGS_TITLE = "llama.cpp Python API"
_BAD_GATEWAY = 502  # a proxy's word for a server that is down


class NoAnswer(EngineError):
    """Nothing listens there."""


class Poller:
    def __init__(self, url: str, api_key: str | None, patience: float = 10) -> None:
        self._patience = patience
        self._url = url
        self._wire = Wire(root_of(url), api_key)
        self._props: Any = None
        self.refused = False  # for want of the right key
        self.is_router = False  # known after facts()

    def facts(self) -> Facts:
        self._props = self._get("/props")
        if self._props is None:
            # The binding's /v1/models waits for the model, and cuts off the answer that is being streamed.
            described = self._get("/openapi.json")
            about = described.get("info") if isinstance(described, dict) else None
            if isinstance(about, dict) and _BINDINGS_TITLE in str(about.get("title")):
                return Facts(front_end="python-server", binding_version=str(about.get("version") or "") or None)
        models = self._get("/v1/models")
        # Some builds list their models without a key, and keep /props behind it.
        self.is_router = self._prop("role") == "router" or (self._props is None and bool(routed_entries(models)))
        if self.is_router:  # its own /props holds placeholders for a model
            build = facts_from_props({"build_info": self._prop("build_info")}, None)
            return replace(build, front_end=LLAMA_SERVER.kind)
        return facts_from_props(self._props, models)

    @property
    def most_models(self) -> int | None:
        """How many models a router keeps loaded. 0 is any number."""
        most = self._prop("max_instances")
        return most if isinstance(most, int) else None

    def defaults(self, name: str) -> Profile | None:
        """The settings of a client that sends none."""
        settings = self._prop("default_generation_settings")
        if self.is_router or not isinstance(settings, dict):
            return None
        profile = profile_from_request(settings, name)
        profile.description, profile.prompt, profile.stream = "The server's defaults, from /props.", None, True
        return profile

    def slots(self) -> list[dict[str, Any]] | None:
        """None when the server did not say: it has no such route, or is too busy."""
        slots = self._get("/slots")
        return [slot for slot in slots if isinstance(slot, dict)] if isinstance(slots, list) else None

    def ask(self, path: str, seconds: float = 10) -> Reply:
        reply = self._wire.get(path, seconds)
        if not reply.connected:
            raise NoAnswer(f"Nothing answers at {self._url}: {reply.broken}.")
        if reply.status == _BAD_GATEWAY:
            raise NoAnswer(f"Nothing answers at {self._url} (a proxy gives HTTP {_BAD_GATEWAY}).")
        self.refused = self.refused or reply.status in (401, 403)
        return reply

    def _get(self, path: str) -> Any:
        return self.ask(path, self._patience).json()

    def _prop(self, name: str) -> Any:
        return self._props.get(name) if isinstance(self._props, dict) else None


def routed_entries(models: Any) -> list[dict[str, Any]]:
    """Return the entries of /v1/models that are a router's: each has an `id`, and a `status` with a `value`."""
    listed = models.get("data") if isinstance(models, dict) else None
    return [
        entry
        for entry in (listed if isinstance(listed, list) else [])
        if isinstance(entry, dict)
        and isinstance(entry.get("id"), str)
        and isinstance(entry.get("status"), dict)
        and isinstance(entry["status"].get("value"), str)
        and "args" in entry["status"]
    ]
