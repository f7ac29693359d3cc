"""The user's own Ollama during a job: which runs may use it, the memory that it holds, and how it is left."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import psutil

from perfdoctor.engines.http.urls import is_local
from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.ollama.client import Client, Loaded
from perfdoctor.engines.ollama.copies import copy_for, why_no_true_copy
from perfdoctor.engines.ollama.held import Held
from perfdoctor.engines.ollama.loan import Loan
from perfdoctor.engines.ollama.names import same
from perfdoctor.engines.ollama.server import address, describe_server
from perfdoctor.engines.process.watchdog import PATIENCE, hang_seconds
from perfdoctor.predict.fit import MARGIN_MIB
from perfdoctor.predict.memory import memory_of
from perfdoctor.predict.scenario import Scenario
from perfdoctor.predict.shapes.sources import shape_of
from perfdoctor.probes.gpu.gpus import free_memory_mib
from perfdoctor.record.errors import UserError
from perfdoctor.record.host import Host
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Recording
from perfdoctor.record.units import MIB
from perfdoctor.settings.command import Command, HostServer
from perfdoctor.settings.dialects.ollama_options import LOAD_OPTIONS, as_private
from perfdoctor.settings.dialects.request import request_for
from perfdoctor.settings.dialects.values import as_word
from perfdoctor.settings.edit import model_of

_USUAL_MOST_LOADED = 3
_CANNOT_LOAD = re.compile(r"cannot load the model|too old for the model")
_NO_ROOM = "memory holds no second copy of the model"


class PlannedJob(Protocol):
    @property
    def kind(self) -> str: ...

    commands: dict[str, Command]
    profile: Profile
    one_at_a_time: bool | None
    evict: bool


class OllamaVisit:
    def __init__(self, plan: PlannedJob, recording: Recording, say: Callable[[str], None]) -> None:
        """Settles in the plan which runs get a server of their own, and whether they take turns. Sends no work."""
        self.together: list[str] = []  # the runs of the stage under way
        self._plan, self._recording, self._say = plan, recording, say
        self._host = recording.host or Host()
        self._loans: dict[str, Loan] = {}  # by the server's address
        # The measured models in servers on this machine, each with whether it must leave before we start an engine.
        self._in_the_way: dict[tuple[Loan, str], bool] = {}
        # A run of the user's server comes first, as it may know that server's log and key.
        for name, command in sorted(plan.commands.items(), key=lambda item: not item[1].url):
            for note in command.notes:
                self._note(note)
            if command.hosted and (model := command.hosted.name) and (loan := self._loan_for(command)):
                as_held = self._with_held_options(command, loan, model)
                plan.commands[name] = self._placed(as_held, loan, model) if command.url else as_held
                self._check_room(loan, model)

    def command_for(self, name: str, commands: dict[str, Command]) -> Command:
        """What to start for this run, once there is room for it.

        A trial in a server of ours has a control in another, or it would be credited with whatever else sets the
        user's server apart.
        """
        command, root = commands[name], self._root(name)
        kin = [commands[other] for other in self.together if self._root(other) == root]
        if command.hosted and command.hosted.server:
            command = command if all(other.url for other in kin) else as_private(command)
            if command.url:
                return self._in_users_server(command)
            command = replace(command, env=self._seen(command, root) | command.env)
        if not command.url and not any(commands[o].url and self._plan.one_at_a_time is False for o in self.together):
            self._make_room()
        return command

    def restore(self) -> None:
        """Leave each server as it was found. One Ctrl-C does not cut this short, and a second does."""
        self._note_unreadable()
        try:
            self._put_back()
        except KeyboardInterrupt:
            self._put_back()
            raise

    def _put_back(self) -> None:
        for loan in self._loans.values():
            loan.put_back()

    def _loan_for(self, command: Command) -> Loan | None:
        """A line that starts its own server still shares the machine's memory with the user's."""
        assert command.hosted
        server = command.hosted.server
        url = server.url if server else address(os.environ)
        if not server and not is_local(url):
            return None
        if url not in self._loans:
            client = Client(Wire(url, command.api_key, hang_seconds() * PATIENCE))
            server = server or (describe_server(url) if client.version() else HostServer(url))
            self._loans[url] = Loan(client, server, self._host, self._note, self._tell)
        return self._loans[url]

    def _with_held_options(self, command: Command, loan: Loan, model: str) -> Command:
        """A run of the user's server, or of its copy, has the options that the loaded model has. A flag wins."""
        held = loan.holder_of(model)
        if not held or not command.hosted or not command.hosted.server or not self._takes_options_of(held, command):
            return command
        if taken := [
            f"{name} {as_word(value)}" for name, value in held.options.items() if name not in command.keywords
        ]:
            self._note(f"Your Ollama holds {model} with {', '.join(taken)}, so it is measured with the same.")
        return replace(command, keywords=held.options | command.keywords)

    def _placed(self, command: Command, loan: Loan, model: str) -> Command:
        """Return the run as it is to be measured: in the user's server, or in a copy of it."""
        guests = [other.hosted for other in self._plan.commands.values() if other.hosted and other.hosted.server]
        names = {each.name for each in guests if each.server and each.server.url == loan.server.url}
        held = loan.holder_of(model)
        # Two models of one server may share a runner or each other's room, and would then reload at every turn.
        if len(names) > 1 and command.program:
            self._note("Each of Ollama's models runs in a server of perfdoctor's own, with your server's variables.")
            return as_private(command)
        if not self._plan.evict and held and self._is_spared_by_a_copy(held, loan):
            self._note(f"A copy of your Ollama is measured, so that the loaded {held.name} stays as it is.")
            if not held.start and same(held.name, model):
                self._note(
                    f"Of the options that {model} was loaded with, only the context can be read, so the copy lacks "
                    "any num_batch, num_thread or num_gpu of a client's. The server's log tells them."
                )
            return copy_for(command, held, self._plan.profile)
        if not self._plan.evict and not held and (victim := self._would_evict(loan, model)):
            if not command.program or not self._has_room(self._size(loan, model)):
                raise UserError(f"Loading {model} may make Ollama unload {victim}. {self._ways_out(victim)}")
            self._note(f"Your Ollama might unload {victim} for {model}, so a copy of your server is measured.")
            return as_private(command)
        copies = len(self._plan.commands) + (0 if held else 1)
        short = is_local(loan.server.url) and not self._has_room(self._size(loan, model), copies)
        if self._plan.one_at_a_time is None and (short or len(names) > 1):
            self._plan.one_at_a_time = True
        return command

    def _is_spared_by_a_copy(self, held: Held, loan: Loan) -> bool:
        """Without a copy, the server itself is asked, and the job stops if that might lose the model's options."""
        no_copy = why_no_true_copy(loan.server, held.loaded, self._host)
        no_copy = no_copy or (None if self._has_room(held.loaded) else _NO_ROOM)
        if no_copy and not held.start:
            raise UserError(
                f"Ollama holds {held.name} with load options that cannot be read from here, and a request without "
                f"them would load it anew. No copy of the server can be measured, as {no_copy}. "
                + self._ways_out(held.name, log_helps=True)
            )
        return not no_copy

    def _check_room(self, loan: Loan, model: str) -> None:
        if not is_local(loan.server.url):
            return
        held = loan.holder_of(model)
        must_leave = self._in_the_way[loan, model] = held is not None and not self._has_room(held.loaded)
        if held and must_leave and not held.start and not self._plan.evict:
            raise UserError(
                f"Memory holds no second copy of {held.name}, and your Ollama could not be given it back as it is: "
                f"its load options cannot be read from here. {self._ways_out(held.name)}"
            )

    def _ways_out(self, name: str, log_helps: bool = False) -> str:
        ways = [f"Unload it first (ollama stop {name})"]
        if log_helps and self._plan.kind == "compare":
            ways.append("give the server's log with --log")
        if self._plan.kind != "tune":
            ways.append("allow that with --evict")
        return ", or ".join(ways) + "."

    def _in_users_server(self, command: Command) -> Command:
        assert command.hosted and command.hosted.name and command.hosted.server
        loan, model = self._loans[command.hosted.server.url], command.hosted.name
        asked = self._asked_of_the_runner(command)
        loan.use(model, changes_runner=bool(asked))
        # The first use may have corrected the options.
        if (held := loan.holder_of(model)) and self._takes_options_of(held, command):
            return replace(command, keywords=dict(held.options))
        return command

    def _takes_options_of(self, held: Held, command: Command) -> bool:
        """Another name has its own Modelfile, and a workload with load options plays another client."""
        assert command.hosted and command.hosted.name
        return same(held.name, command.hosted.name) and self._asked_of_the_runner(command) <= {"keep_alive"}

    def _asked_of_the_runner(self, command: Command) -> set[str]:
        """Return the fields of the workload that outlast its requests."""
        fields = request_for(command.engine, {**self._plan.profile.request, **command.request})
        return {*fields, *fields.get("options", {})} & {"keep_alive", "draft_num_predict", *LOAD_OPTIONS}

    def _would_evict(self, loan: Loan, model: str) -> str | None:
        server = loan.server
        if not loan.found:
            return None
        most = server.variables.get("OLLAMA_MAX_LOADED_MODELS", "")
        is_full = len(loan.found) >= ((most.isdecimal() and int(most)) or _USUAL_MOST_LOADED)
        is_unknown = not server.variables_known or not is_local(server.url)
        return loan.found[0].name if is_full or is_unknown or not self._has_room(self._size(loan, model)) else None

    def _make_room(self) -> None:
        """A found model that leaves room for one engine stays, since ours can take turns beside it."""
        for (loan, model), must_leave in self._in_the_way.items():
            held = loan.holder_of(model)
            if held and must_leave and loan.client.find_loaded(held.name):
                self._note(
                    f"Memory holds no second copy of {held.name}, so it is unloaded from your Ollama, "
                    "and loaded again at the end."
                )
                loan.unload(held.name)
            if loan.is_ours(model) and (loaded := loan.client.find_loaded(model)) and not self._has_room(loaded):
                loan.unload(model)

    def _size(self, loan: Loan, model: str) -> Loaded:
        if held := loan.holder_of(model):
            return held.loaded
        shape = shape_of(None, size_mib=loan.client.size_of(model) / MIB)
        size = int(memory_of(Scenario(shape)).everywhere() * MIB)
        return Loaded(model, size, size if self._host.gpus else 0)

    def _has_room(self, model: Loaded, copies: int = 1) -> bool:
        """A card that does not tell its free memory counts as full. Apple's GPU has the RAM."""
        host, on_gpu = self._host, 0 if sys.platform == "darwin" else model.size_vram
        ram = psutil.virtual_memory().available / MIB
        if host.memory_limit_mib:
            ram = min(ram, host.memory_limit_mib - model.size / MIB)
        vram = sum(max(0.0, (free or 0.0) - MARGIN_MIB) for free in free_memory_mib()) if on_gpu else 0.0
        return ram >= 1.1 * copies * (model.size - on_gpu) / MIB and vram >= copies * on_gpu / MIB

    def _seen(self, command: Command, root: str) -> dict[str, str | None]:
        """Where the server's variables cannot be read, those that its behaviour has shown."""
        assert command.hosted and command.hosted.server
        facts = self._recording.run(root).facts
        seen: dict[str, str | None] = {}
        # In the server's log, this variable reads the same when it is off as when it is not set.
        if facts.flash_attn is False and root in self._plan.commands and self._plan.commands[root].url:
            seen["OLLAMA_FLASH_ATTENTION"] = "0"
        if command.hosted.server.variables_known:
            return seen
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
            self._tell(text)

    def _tell(self, text: str) -> None:
        with contextlib.suppress(OSError):  # the terminal may have been closed, with models still to put back
            self._say(text)
