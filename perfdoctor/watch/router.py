"""llama-server as a router, which starts one server for each model. It is never asked what would load a model."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from perfdoctor.engines.http.props import facts_from_props, with_props
from perfdoctor.engines.running.polling import NoAnswer, Poller, routed_entries
from perfdoctor.record.activity import Activity, Tally, Unload
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import Facts
from perfdoctor.settings.command import Command
from perfdoctor.settings.parsing.line import parse_run

_NOT_SUPPORTED = 501
_WHILE_A_REQUEST_WAITS = 2.0  # seconds
_WHY: dict[Unload, str] = {
    "slept": "it sleeps when idle",
    "evicted": "another model took its place",
    "crashed": "its server failed",
    "unknown": "the router does not say why",
}


@dataclass
class RoutedModel:
    name: str
    status: str = "unloaded"  # or loading, loaded, sleeping
    seen_at: float = 0.0  # when it had that status
    args: list[str] = field(default_factory=list)  # of its server; the port in them is new at each load
    told: Facts | None = None  # by its own /props, which answers only while it is loaded
    has_slots: bool = True
    left: Unload | None = None  # why it was last unloaded

    @property
    def command(self) -> Command | None:
        try:
            return parse_run(shlex.join(self.args)) if self.args else None
        except UserError:
            return None

    def facts_over(self, known: Facts) -> Facts:
        return with_props(known, self.told or Facts()).over(Facts(model_name=self.name))


class Router:
    def __init__(self, poller: Poller, clock: Callable[[], float]) -> None:
        self._poller, self._clock = poller, clock
        self.models: dict[str, RoutedModel] = {}  # by name, and by each alias
        self.activity = Activity()  # the loads that polling has shown, which it cannot time
        self._listed: dict[str, RoutedModel] = {}
        self._silence: NoAnswer | None = None  # at the last look
        self.look()
        self.activity.loads = Tally()  # what was loaded before the watch is no load

    def statuses(self) -> dict[str, str]:
        """Ask for the status of each model, by name. This changes nothing, so any thread may call it."""
        try:
            return {entry["id"]: entry["status"]["value"] for entry in self._entries(_WHILE_A_REQUEST_WAITS)}
        except NoAnswer:
            return {}

    def look(self) -> list[str]:
        """Bring the models up to date, and return a sentence for each load and unload since the last look."""
        try:
            entries, self._silence = self._entries(), None
        except NoAnswer as error:
            self._silence = error
            return []
        now = self._clock()
        events: list[str] = []
        # Only a router with a limit evicts. Its new model may not have begun to load yet.
        running = sum(entry["status"]["value"] in ("loading", "loaded", "sleeping") for entry in entries)
        limit = self._poller.most_models
        may_evict = limit is None or (0 < limit < len(entries) and running >= limit - 1)
        for entry in entries:
            model = self._listed.setdefault(entry["id"], RoutedModel(entry["id"]))
            self.models |= dict.fromkeys([*_texts(entry.get("aliases")), model.name], model)
            events += self._follow(model, entry["status"], may_evict)
            model.seen_at = now
            if model.status == "loaded" and model.told is None:
                self._ask_for_facts(model, entry)
        return events

    def slots(self) -> list[dict[str, Any]]:
        """Return the slots of all loaded models, each with its model's name under "routed_to"."""
        if self._silence:
            raise self._silence
        slots = []
        for model in self._listed.values():
            if model.status == "loaded" and model.has_slots:
                reply = self._poller.ask(_path("/slots", model))
                model.has_slots = reply.status != _NOT_SUPPORTED
                listed = reply.json()
                listed = listed if isinstance(listed, list) else []
                slots += [slot | {"routed_to": model.name} for slot in listed if isinstance(slot, dict)]
        return slots

    @property
    def lacks_slots(self) -> bool:
        return any(not model.has_slots for model in self._listed.values())

    def _entries(self, seconds: float = 10) -> list[dict[str, Any]]:
        return routed_entries(self._poller.ask("/v1/models", seconds).json())

    def _ask_for_facts(self, model: RoutedModel, entry: dict[str, Any]) -> None:
        with suppress(NoAnswer):
            if props := self._poller.ask(_path("/props", model)).json():
                model.told = facts_from_props(props, {"data": [entry]})

    def _follow(self, model: RoutedModel, status: dict[str, Any], may_be_evicted: bool) -> Iterator[str]:
        args = _texts(status.get("args"))
        was_loaded, is_loaded = model.status == "loaded", status["value"] == "loaded"
        is_new_server = args != model.args
        model.status, model.args = status["value"], args
        if was_loaded and (is_new_server or not is_loaded):
            model.left = why = _why_it_left(status, may_be_evicted)
            self.activity.unloads[why] = self.activity.unloads.get(why, 0) + 1
            yield f"{model.name} was unloaded: {_WHY[why]}."
        if is_loaded and (is_new_server or not was_loaded):
            self.activity.loads.add()
            if model.left:
                self.activity.reloads.setdefault(model.left, Tally()).add()
            yield f"{model.name} was loaded{' again' if model.left else ''}."


def _why_it_left(status: dict[str, Any], may_be_evicted: bool) -> Unload:
    if status["value"] == "sleeping":
        return "slept"
    if status.get("failed"):
        return "crashed"
    return "evicted" if may_be_evicted else "unknown"


def _path(route: str, model: RoutedModel) -> str:
    """Without autoload=false, the question itself would load a model that has just left."""
    return f"{route}?model={quote(model.name, safe='', errors='replace')}&autoload=false"


def _texts(value: Any) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []
