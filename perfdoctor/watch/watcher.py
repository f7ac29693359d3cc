"""Sampling a server under its own traffic. It is sent no work."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from perfdoctor.engines.http.props import with_props
from perfdoctor.engines.ollama.watching import WatchedOllama
from perfdoctor.engines.process import tree
from perfdoctor.logs.read import read_log
from perfdoctor.probes.host import read_host
from perfdoctor.probes.model.gguf import read_model
from perfdoctor.probes.sampling.sampler import Sampler
from perfdoctor.record.activity import Activity
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import Facts
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Recording, Run
from perfdoctor.record.samples import Phase, Sample
from perfdoctor.record.scrub import without_secrets
from perfdoctor.record.store import Writer, remember_latest
from perfdoctor.settings.descriptions import about
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.render import render
from perfdoctor.watch.polling import NoAnswer, Poller
from perfdoctor.watch.target import Target
from perfdoctor.watch.traffic import Traffic, with_request
from perfdoctor.workloads.profiles import dump_profile

_POLL_SECONDS, _RETRY_SECONDS = 0.25, 2
# Without /slots, a server that uses this much of one core is taken to be generating.
_BUSY_SHARE = 0.2
_SILENT_LOOKS = 3  # in a row, before a server is taken to have ended
SERVER = "server"

OnLook = Callable[[str | None, Phase], None]


class Watcher:
    needs_key = True

    def __init__(self, target: Target) -> None:
        self.recording = Recording("watch", created=datetime.now(timezone.utc).isoformat(timespec="seconds"))
        self.recording.host = read_host()
        self.profiles: list[Path] = []
        self._target = target
        self._poller = Poller(target.url, target.api_key) if target.url else None
        self._traffic = Traffic()
        self._has_slots, self._next_look, self._silent_looks = False, 0.0, 0
        self._cpu: tuple[float, float] | None = None  # when, and the seconds used by then
        self.on_event: Callable[[str], None] = lambda _: None  # a load or an unload
        pid, log = target.process.pid if target.process else None, str(target.log) if target.log else None
        self._ollama = WatchedOllama.at(target.url, target.api_key, pid, log)
        target.process = target.process or (self._ollama.process() if self._ollama else None)
        self._server = self._describe()
        self._began = time.monotonic()

    def clock(self) -> float:
        return time.monotonic() - self._began

    def watch(self, folder: Path, seconds: float | None, on_look: OnLook) -> None:
        """Until the time is up or the server ends. The recording is whole however this returns."""
        self.recording.runs = [self._server]
        with Writer(folder, self.recording) as writer:
            remember_latest(folder)
            sampler = Sampler(self.clock, lambda sample: self._add_sample(writer, sample))
            try:
                with sampler:
                    self._loop(seconds, sampler, writer, on_look)
            finally:
                self.recording.notes += [sampler.failure] if sampler.failure else []
                self._finish(writer)

    def _add_sample(self, writer: Writer, sample: Sample) -> None:
        writer.add_sample(sample)

    def _loop(self, seconds: float | None, sampler: Sampler, writer: Writer, on_look: OnLook) -> None:
        process = self._target.process
        state: tuple[str | None, Phase] = (None, "idle")
        while seconds is None or self.clock() < seconds:
            self._look_at_ollama()
            slots = self._slots()
            if not tree.alive(process) if process else self._silent_looks >= _SILENT_LOOKS:
                self.recording.notes.append(f"The server ended after {self.clock():.0f} s of watching.")
                return
            if slots:
                client, phase, ended = self._traffic.see(slots, self.clock())
                state = client, phase
                self._add_clients(writer)
                for piece in ended:
                    writer.add_slice(piece)
            elif process and not self._has_slots:
                state = (SERVER, "generation") if self._is_busy(process.pid) else (None, "idle")
            # The load of a server on another machine cannot be seen from this one.
            if process:
                sampler.mark(*state, self._pids(process.pid))
            on_look(*state)
            time.sleep(_POLL_SECONDS)

    def _look_at_ollama(self) -> None:
        for event in self._ollama.look() if self._ollama else []:
            self.on_event(f"{self.clock():.0f} s: {event}")

    def _pids(self, server: int) -> list[int]:
        return (self._ollama and self._ollama.pids()) or [server]

    def _slots(self) -> list[dict[str, Any]] | None:
        if not self._poller or (self._ollama and self._target.process) or self.clock() < self._next_look:
            return None
        try:
            slots, self._silent_looks = self._poller.slots(), 0
        except NoAnswer:
            self._silent_looks += 1
            return None
        self._has_slots = self._has_slots or bool(slots)
        # A server that is still loading has no slots yet. One that never will should not have its log filled.
        if not self._has_slots:
            self._next_look = self.clock() + _RETRY_SECONDS * (5 if self._target.process else 1)
        return slots

    def _is_busy(self, pid: int) -> bool:
        """Ollama and LM Studio leave the work to a child."""
        last, now = self._cpu, (self.clock(), tree.work_of(tree.members(pid)).cpu_seconds)
        self._cpu = now
        return last is not None and now[1] - last[1] > _BUSY_SHARE * (now[0] - last[0])

    def _add_clients(self, writer: Writer) -> None:
        for name, profile in list(self._traffic.clients.items())[len(self.profiles) :]:
            facts = with_request(self._server.facts, profile)
            self.recording.runs.append(replace(self._server, name=name, facts=facts, profile=profile))
            self.recording.runs = [run for run in self.recording.runs if run.name != SERVER]
            writer.save()
            self._save_profile(profile, writer.folder)

    def _save_profile(self, profile: Profile, folder: Path) -> None:
        self.profiles.append(path := folder / "profiles" / f"{profile.name}.toml")
        path.parent.mkdir(exist_ok=True)
        path.write_text(without_secrets(dump_profile(profile)), encoding="utf-8")

    def _finish(self, writer: Writer) -> None:
        for piece in self._traffic.flush():
            writer.add_slice(piece)
        if self._poller and not self.profiles and (defaults := self._poller.defaults(SERVER)):
            self._server.profile = defaults
            self._save_profile(defaults, writer.folder)
        logged = self._logged()
        for run in self.recording.runs:
            # A client's own sampler settings outrank those that the server logged as its defaults.
            sent = {name: getattr(run.facts, name) for name, origin in run.facts.origin.items() if origin == "request"}
            run.facts = replace(with_log(run.facts, logged.facts), **sent)
            run.facts.origin |= dict.fromkeys(sent, "request")
            run.log = logged.log
            # The log's requests are those of all clients, and are counted once.
            run.facts.activity = logged.facts.activity if run is self.recording.runs[0] else None
            if len(self.recording.runs) > 1:  # the log's rates are those of all clients together
                run.facts.gen_tps = run.facts.prompt_tps = None
        self.recording.notes += self._unseen()
        self.recording.finished = True
        writer.save()

    def _unseen(self) -> Iterator[str]:
        target = self._target
        worked = self.recording.slices or any(sample.phase != "idle" for sample in self.recording.samples)
        if not worked and (target.process or self._has_slots):
            yield "The server was not seen at work while it was watched. Send it requests, and repeat."
        if not target.process:
            yield "The server's process was not found here, so no load was sampled. Try --pid."
        if not self._poller:
            yield "The process listens on no port that can be seen. Check the PID, or give the URL with --pid."
        elif self._poller.refused and not self._has_slots:
            yield "The server refused to list its requests, so none was timed. Check --api-key."
        elif self._ollama:
            yield from self._ollama.unseen()
        elif not self._has_slots:
            enable = " Start llama-server with --slots." if about(self._server.facts.front_end).is_binary else ""
            yield f"The server has no /slots, so no request was timed and no client told apart.{enable}"

    def _describe(self) -> Run:
        target, host = self._target, self.recording.host
        run = Run(SERVER, "endpoint", target.url or "")
        if target.command and target.process and host and not target.command.script:
            run.engine, run.command = target.command.engine, render(target.command)
            cpus: dict[str, Any] = {"logical_cpus": host.logical_cpus, "physical_cores": host.physical_cores}
            run.facts = facts_of(target.command, environ=target.environ or {}, request=None, **cpus)
            run.facts = tree.library_facts(tree.mapped_files([target.process])).over(run.facts)
        if self._ollama:
            run.facts = self._ollama.facts()
        elif self._poller:
            try:
                run.facts = with_props(run.facts, self._poller.facts())
            except NoAnswer as error:
                if not target.process:
                    raise UserError(f"{error} Start the server first, or check the URL.") from error
            if self._poller.refused and self.needs_key and not target.process:
                raise UserError(f"The server at {target.url} refuses to answer. Give its key with --api-key.")
        run.facts = with_log(run.facts, self._logged().facts)
        if target.process and run.facts.model_path:
            with contextlib.suppress(UserError):
                self.recording.model = read_model(os.path.join(target.directory, run.facts.model_path))
        return run

    def _logged(self) -> Run:
        runs: list[Run] = []
        if self._ollama and not self._target.log:
            return self._ollama.logged(SERVER)
        if self._target.log:
            with self._target.log.open("rb") as stream:
                runs = read_log(stream, SERVER)
        if not runs:
            return Run(SERVER, "log", facts=Facts())
        whole = Activity()
        for activity in filter(None, (run.facts.activity for run in runs)):
            whole.absorb(activity)
        runs[-1].facts.activity = whole
        return runs[-1]


def with_log(known: Facts, logged: Facts) -> Facts:
    """A log shows the settings in effect, but can only hint at the program."""
    return replace(logged.over(known), front_end=known.front_end or logged.front_end)
