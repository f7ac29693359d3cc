"""What a server tells of itself over HTTP, asked in ways that leave its clients' answers alone."""

from typing import Any

from perfdoctor.engines.http.props import facts_from_props
from perfdoctor.engines.http.urls import root_of
from perfdoctor.engines.http.wire import Wire
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Facts
from perfdoctor.record.profile import Profile
from perfdoctor.workloads.captured import profile_from_request

_BINDINGS_TITLE = "llama.cpp Python API"
_BAD_GATEWAY = 502  # a proxy's word for a server that is down


class NoAnswer(EngineError):
    """Nothing listens there."""


class Poller:
    def __init__(self, url: str, api_key: str | None) -> None:
        self._url = url
        self._wire = Wire(root_of(url), api_key)
        self._props: Any = None
        self.refused = False  # for want of the right key

    def facts(self) -> Facts:
        self._props = self._get("/props")
        if self._props is None:
            # The binding's /v1/models waits for the model, and cuts off the answer that is being streamed.
            described = self._get("/openapi.json")
            about = described.get("info") if isinstance(described, dict) else None
            if isinstance(about, dict) and _BINDINGS_TITLE in str(about.get("title")):
                return Facts(front_end="python-server", binding_version=str(about.get("version") or "") or None)
        return facts_from_props(self._props, self._get("/v1/models"))

    def defaults(self, name: str) -> Profile | None:
        """The settings of a client that sends none."""
        settings = self._props.get("default_generation_settings") if isinstance(self._props, dict) else None
        if not isinstance(settings, dict):
            return None
        profile = profile_from_request(settings, name)
        profile.description, profile.prompt, profile.stream = "The server's defaults, from /props.", None, True
        return profile

    def slots(self) -> list[dict[str, Any]] | None:
        """None when the server did not say: it has no such route, or is too busy."""
        slots = self._get("/slots")
        return [slot for slot in slots if isinstance(slot, dict)] if isinstance(slots, list) else None

    def _get(self, path: str) -> Any:
        reply = self._wire.get(path, 10)
        if not reply.connected:
            raise NoAnswer(f"Nothing answers at {self._url}: {reply.broken}.")
        if reply.status == _BAD_GATEWAY:
            raise NoAnswer(f"Nothing answers at {self._url} (a proxy gives HTTP {_BAD_GATEWAY}).")
        self.refused = self.refused or reply.status in (401, 403)
        return reply.json()
