"""Tells clients apart, and keeps of each what may be recorded."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from perfdoctor.record.activity import Activity, Tally
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Run
from perfdoctor.record.relayed import ClientTraffic
from perfdoctor.watch.traffic import MOST_CLIENTS, with_request
from perfdoctor.workloads.captured import wordless_profile

OTHERS = "others"


@dataclass
class Client:
    name: str
    profile: Profile | None
    agent: str = field(default="", repr=False)  # for the user's own terminal
    model: str | None = None  # once the server has accepted the name
    context: int | None = None  # that it asks Ollama for
    activity: Activity = field(default_factory=Activity)
    traffic: ClientTraffic = field(default_factory=ClientTraffic)


class Clients:
    """All come from loopback, so a client is known by its program, its key, its model and its settings."""

    def __init__(self) -> None:
        self._known: dict[bytes, Client] = {}

    def all(self) -> list[Client]:
        return list(self._known.values())

    def of(self, agent: str, key: str, model: str, body: dict[str, Any] | None) -> Client:
        name = f"client-{len(self._known) + 1}"
        profile = wordless_profile(body or {}, name)
        marks = (agent, key, model, sorted(profile.request.items()), load_options(body or {}))
        mark = hashlib.sha256(ascii(marks).encode()).digest()
        if mark not in self._known and len(self._known) >= MOST_CLIENTS:
            return self._known.setdefault(b"", Client(OTHERS, None))
        return self._known.setdefault(mark, Client(name, profile, agent[:60]))


def load_options(body: dict[str, Any]) -> dict[str, int]:
    """Those of Ollama's options for whose sake it loads a model again."""
    options = body.get("options")
    names = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap")
    given = {name: options.get(name) for name in names} if isinstance(options, dict) else {}
    return {name: int(value) for name, value in given.items() if isinstance(value, int) and abs(value) < 1 << 31}


def run_of(client: Client, server: Run) -> Run:
    activity = client.activity
    facts = replace(with_request(server.facts, client.profile), activity=activity, requests=client.traffic.count)
    facts.gen_tps, facts.prompt_tps = _rate(activity.alone) or _rate(activity.together), _rate(activity.prompts)
    facts.model_name, facts.n_ctx = client.model or facts.model_name, client.context or facts.n_ctx
    return replace(server, name=client.name, facts=facts, profile=client.profile, traffic=client.traffic)


def _rate(tally: Tally) -> float | None:
    """A few tokens at a time show the cost of a request, not the speed of the engine."""
    return tally.tokens / tally.seconds if tally.seconds and tally.tokens >= 16 * tally.count else None
