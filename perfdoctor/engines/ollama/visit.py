"""The user's own Ollama during a job: which runs may use it, the memory that it holds, and how it is left."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import psutil

from perfdoctor.causes.evidence.vram import MARGIN_MIB
from perfdoctor.engines.http.urls import is_local
from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.ollama.client import Client, Loaded
from perfdoctor.engines.ollama.names import same
from perfdoctor.engines.ollama.server import address
from perfdoctor.engines.process.watchdog import PATIENCE, hang_seconds
from perfdoctor.probes.gpu.gpus import free_memory_mib
from perfdoctor.record.errors import UserError
from perfdoctor.record.recording import Recording
from perfdoctor.settings.command import Command
from perfdoctor.settings.dialects.ollama_options import as_private
from perfdoctor.settings.edit import model_of

_MIB = 2**20
_USUAL_MOST_LOADED = 3
_WITH_ITS_CACHE = 1.2
_CANNOT_LOAD = re.compile(r"cannot load the model|too old for the model")
_FOR_EVER = 86_400 * 365


@dataclass
class _Held:
    """A measured model, in a server of the user's."""

    client: Client
    name: str
    is_here: bool
    at_first: Loaded | None
    unloaded: bool = False


class Plan(Protocol):
    commands: dict[str, Command]
    one_at_a_time: bool | None
    evict: bool


class OllamaVisit:
    def __init__(self, plan: Plan, recording: Recording, say: Callable[[str], None]) -> None:
        """Settles in the plan which runs get a server of their own, and whether they take turns. Sends no work."""
        self.together: list[str] = []  # the runs of the stage under way
        self._plan, self._recording, self._say = plan, recording, say
        self._held: dict[tuple[str, str], _Held] = {}
        for name, command in plan.commands.items():
            for note in command.notes:
                self._note(note)
            if held := self._track(command):
                plan.commands[name] = self._placed(command, held) if command.url else command

    def command_for(self, name: str, commands: dict[str, Command]) -> Command:
        """What to start for this run, once there is room for it.

        A trial in a server of ours has a control in another, or it would be credited with whatever else sets the
        user's server apart.
        """
        command, root = commands[name], self._root(name)
        kin = [commands[other] for other in self.together if self._root(other) == root]
        if command.hosted and command.hosted.server:
            command = command if all(other.url for other in kin) else as_private(command)
            command = command if command.url else replace(command, env=self._seen(command, root) | command.env)
        if not command.url and not any(commands[o].url and self._plan.one_at_a_time is False for o in self.together):
            self._make_room()
        return command

    def restore(self) -> None:
        """Loads again what was loaded at first, with the context that it had."""
        self._note_unreadable()
        for held in self._held.values():
            if not (before := held.at_first):
                continue
            now = held.client.find_loaded(held.name)
            if held.unloaded and not now:
                self._say(f"Loading {held.name} in your Ollama again.")
                held.client.load(held.name, {})
                now = held.client.find_loaded(held.name)
            if not now:
                continue
            fields: dict[str, object] = {}
            if before.context and now.context != before.context:
                self._note(
                    f"A client had {held.name} loaded with a context of {before.context}, and it is again. It was "
                    f"measured with its own {now.context}: give --ctx-size {before.context} to measure as that client."
                )
                fields["options"] = {"num_ctx": before.context}
            if _stays(before) and (fields or not _stays(now)):
                fields["keep_alive"] = -1
            if fields:
                held.client.load(held.name, fields)

    def _track(self, command: Command) -> _Held | None:
        if not command.hosted or not command.hosted.name:
            return None
        server, name = command.hosted.server, command.hosted.name
        url = server.url if server else address(os.environ)
        if not server and not is_local(url):
            return None
        if (url, name) not in self._held:
            client = Client(Wire(url, command.api_key, hang_seconds() * PATIENCE))
            self._held[url, name] = _Held(client, name, is_local(url), client.find_loaded(name))
        return self._held[url, name]

    def _placed(self, command: Command, held: _Held) -> Command:
        assert command.hosted and command.hosted.server
        guests = [other.hosted for other in self._plan.commands.values() if other.hosted and other.hosted.server]
        names = {each.name for each in guests if each.server and each.server.url == command.hosted.server.url}
        copies = len(self._plan.commands) + 1 - bool(held.at_first)
        # Two models of one server may share a runner or each other's room, and would then reload at every turn.
        if len(names) > 1 and command.program:
            self._note("Each of Ollama's models runs in a server of perfdoctor's own, with your server's variables.")
            return as_private(command)
        if not self._plan.evict and not held.at_first and (victim := self._would_evict(command, held)):
            if not command.program or not self._has_room(self._size(held)):
                raise UserError(
                    f"Loading {held.name} may make Ollama unload {victim}. "
                    f"Unload that first (ollama stop {victim}), or allow it with --evict."
                )
            self._note(f"Your Ollama might unload {victim} for {held.name}, so a copy of your server is measured.")
            return as_private(command)
        short = held.is_here and not self._has_room(self._size(held), copies)
        if self._plan.one_at_a_time is None and (short or len(names) > 1):
            self._plan.one_at_a_time = True
        return command

    def _would_evict(self, command: Command, held: _Held) -> str | None:
        assert command.hosted and command.hosted.server
        server, others = command.hosted.server, held.client.loaded()
        measured = [each.hosted.name or "" for each in self._plan.commands.values() if each.hosted]
        if not (strangers := [each.name for each in others if not any(same(each.name, it) for it in measured)]):
            return None
        most = server.variables.get("OLLAMA_MAX_LOADED_MODELS", "")
        is_full = len(others) >= ((most.isdecimal() and int(most)) or _USUAL_MOST_LOADED)
        if is_full or not server.variables_known or not held.is_here or not self._has_room(self._size(held)):
            return strangers[0]
        # Names with one file share a runner, which other load options replace.
        ours = held.client.show(held.name)
        return next(
            (name for name in strangers if (it := held.client.show(name)) and ours and it.weights == ours.weights), None
        )

    def _make_room(self) -> None:
        for held in self._held.values():
            if held.is_here and (loaded := held.client.find_loaded(held.name)) and not self._has_room(loaded):
                again = ", and loaded again at the end" if held.at_first else ""
                self._note(f"Memory holds no second copy of {held.name}, so it is unloaded from your Ollama{again}.")
                held.unloaded = True
                held.client.unload(held.name)

    def _size(self, held: _Held) -> Loaded:
        if held.at_first:
            return held.at_first
        size = int(_WITH_ITS_CACHE * held.client.size_of(held.name))
        return Loaded(held.name, size, size if self._recording.host and self._recording.host.gpus else 0)

    def _has_room(self, model: Loaded, copies: int = 1) -> bool:
        """A card that does not tell its free memory counts as full. Apple's GPU has the RAM."""
        host, on_gpu = self._recording.host, 0 if sys.platform == "darwin" else model.size_vram
        ram = psutil.virtual_memory().available / _MIB
        if host and host.memory_limit_mib:
            ram = min(ram, host.memory_limit_mib - model.size / _MIB)
        vram = sum(max(0.0, (free or 0.0) - MARGIN_MIB) for free in free_memory_mib()) if on_gpu else 0.0
        return ram >= 1.1 * copies * (model.size - on_gpu) / _MIB and vram >= copies * on_gpu / _MIB

    def _seen(self, command: Command, root: str) -> dict[str, str | None]:
        """Where the server's variables cannot be read, those that its behaviour has shown."""
        assert command.hosted and command.hosted.server
        facts = self._recording.run(root).facts
        if command.hosted.server.variables_known:
            return {}
        seen: dict[str, str | None] = {}
        if facts.activity and "expired" in facts.activity.reloads and "keep_alive" not in facts.host_settings:
            seen["OLLAMA_KEEP_ALIVE"] = "0"
        if facts.n_ctx and "num_ctx" not in facts.host_settings:
            seen["OLLAMA_CONTEXT_LENGTH"] = str(facts.n_ctx // (facts.n_parallel or 1))
        return seen

    def _note_unreadable(self) -> None:
        weights = {command.hosted.weights for command in self._plan.commands.values() if command.hosted} - {None}
        for run in self._recording.user_runs:
            command = self._plan.commands.get(run.name)
            if (
                command
                and not command.hosted
                and model_of(command) in weights
                and _CANNOT_LOAD.search(run.reason or "")
            ):
                self._note("Plain llama.cpp cannot load Ollama's file of this model, which may need Ollama's patches.")

    def _root(self, name: str) -> str:
        return self._recording.run(name).trial_of or name

    def _note(self, text: str) -> None:
        if text not in self._recording.notes:
            self._recording.notes.append(text)
            self._say(text)


def _stays(model: Loaded) -> bool:
    return (model.expires_in or 0) > _FOR_EVER
