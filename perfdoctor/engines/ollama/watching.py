"""Ollama under its own traffic: its runners, its log, and the models that come and go. It is sent no work."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import psutil

from perfdoctor.engines.http.urls import root_of
from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.ollama.client import Client, Loaded, Shown
from perfdoctor.engines.ollama.server import blob_of, describe_server, logged_loads
from perfdoctor.engines.ollama.told import Served, facts_of_model
from perfdoctor.engines.process import tree
from perfdoctor.probes.sampling.process_counters import descendants
from perfdoctor.record.activity import Activity, Tally, Unload
from perfdoctor.record.events import Absence
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Run
from perfdoctor.settings.descriptions import OLLAMA
from perfdoctor.settings.dialects.ollama_options import read_options
from perfdoctor.settings.environment import bearing_on_speed, of_ollama

# Each look is a line in its log. Where its runners can be seen, it is asked often only just after they change.
_OFTEN, _SELDOM, _AFTER_A_CHANGE = 0.5, 10.0, 5.0
_WHY: dict[Unload, str] = {
    "expired": "its keep-alive ran out",
    "evicted": "another model took its place",
    "options": "a request wants another context",
    "unknown": "before its keep-alive ran out",
}


class WatchedOllama:
    def __init__(self, client: Client, version: str, pid: int | None, log: str | None) -> None:
        self._client, self._version = client, version
        self.server = describe_server(client.wire.root, pid, log)
        self.activity = Activity()  # as polling shows it, for want of a log
        self._loaded = {each.name: each for each in client.loaded()}
        self._latest = next(iter(self._loaded.values()), None)
        self._left: dict[str, Unload] = {}
        self._runners: list[int] = []
        self._has_log = False
        self._asked = self._changed = time.monotonic()

    @classmethod
    def at(cls, url: str | None, api_key: str | None, pid: int | None, log: str | None) -> "WatchedOllama | None":
        client = Client(Wire(root_of(url or ""), api_key))
        return cls(client, version, pid, log) if url and (version := client.version()) else None

    def process(self) -> psutil.Process | None:
        return next(iter(tree.members(self.server.pid)), None) if self.server.pid else None

    def pids(self) -> list[int]:
        """The runners, which it starts anew at each load, and then the server."""
        return [*self._runners, self.server.pid] if self.server.pid else []

    def logged(self, name: str) -> Run:
        """Its last load, with the loads and requests of its whole log. Without a log, those that were seen."""
        runs, whole = logged_loads(self.server), Activity()
        self._has_log = bool(runs)
        for activity in filter(None, (run.facts.activity for run in runs)):
            whole.absorb(activity)
        seen = self.activity
        # Below the debug level, its log does not say why a model left.
        if "unknown" in whole.reloads and (
            why := max(seen.reloads, key=lambda it: seen.reloads[it].count, default=None)
        ):
            unknown = whole.reloads.pop("unknown")
            whole.reloads.setdefault(why, Tally()).add(unknown.seconds, count=unknown.count)
        blob = blob_of(self.weights())
        ours = [run for run in runs if (run.facts.model_path or blob).endswith(blob)]
        last = ours[-1] if ours else Run(name, "log")
        facts = replace(self.facts(last.facts), activity=whole if runs else seen)
        return replace(last, name=name, facts=facts)

    def unseen(self) -> Iterator[str]:
        if self._has_log:
            yield "The loads and requests are those of Ollama's whole log. To time each client, add --listen PORT."
        elif not self.server.log_file:
            yield "Ollama's log was not found, so loads are counted but not timed. Give --log, or add --listen PORT."

    def look(self) -> list[str]:
        """What has been loaded and unloaded since the last look."""
        now = time.monotonic()
        if (runners := descendants(self.server.pid) if self.server.pid else []) != self._runners:
            self._runners, self._changed = runners, now
        settled = self.server.pid and now - self._changed > _AFTER_A_CHANGE and bool(runners) == bool(self._loaded)
        if now - self._asked < (_SELDOM if settled else _OFTEN) and self._changed != now:
            return []
        since, self._asked = now - self._asked, now
        before, self._loaded = self._loaded, {each.name: each for each in self._client.loaded()}
        events = []
        for name, old in before.items():
            if (new := self._loaded.get(name)) is None or new.context != old.context:
                why = self._why(old, new, bool(self._loaded.keys() - before.keys()), since)
                self._left[name] = why
                self.activity.unloads[why] = self.activity.unloads.get(why, 0) + 1
                events.append(f"{name} was unloaded: {_WHY[why]}.")
        for name, new in self._loaded.items():
            if name not in before or new.context != before[name].context:
                events.append(self._came(new))
        return events

    def facts(self, logged: Facts | None = None) -> Facts:
        """Of the server, and of the model that it loaded last, with that model's Modelfile."""
        model, variables, logged = self._served(), self.server.variables, logged or Facts()
        if model:
            facts = facts_of_model(model, variables, logged)
        else:
            told = Facts(**read_options(variables), host_version=self._version, host_settings=of_ollama(variables))
            facts = replace(logged.over(told), host_app="ollama")
        facts.n_parallel = facts.n_parallel or (1 if self.server.variables_known else None)
        facts.front_end, facts.launcher, facts.platform = OLLAMA.kind, self.server.launcher, self.server.platform
        return replace(facts, env=bearing_on_speed(variables))

    def weights(self) -> str | None:
        model = self._served()
        return model.shown.weights if model else None

    def _served(self) -> Served | None:
        """Return the model that it loaded last, or else its only one."""
        installed = [] if self._latest else self._client.installed()
        name = self._latest.name if self._latest else installed[0].name if len(installed) == 1 else None
        return Served(name, self._version, self._client.show(name) or Shown(), self._latest) if name else None

    def _why(self, old: Loaded, new: Loaded | None, another_came: bool, since: float) -> Unload:
        if new:
            self.activity.note_contexts(old.context, new.context)
        # A model that is loaded again within one look was in use, however near its end.
        kept_for = math.inf if new or old.expires_in is None else old.expires_in
        return Absence(idle_s=since, keep_alive_s=kept_for, options_changed=bool(new), another_came=another_came).why

    def _came(self, model: Loaded) -> str:
        self._latest = model
        self.activity.loads.add()
        if why := self._left.pop(model.name, None):
            self.activity.reloads.setdefault(why, Tally()).add()
        context = f", context {model.context}" if model.context else ""
        where = f"{model.size_vram / model.size:.0%} on the GPU" if model.size_vram and model.size else "on the CPU"
        return f"{model.name} was loaded{' again' * bool(why)}{context}, {where}."
