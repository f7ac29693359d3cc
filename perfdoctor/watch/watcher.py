"""Sampling a server under its own traffic. It is sent no work."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from perfdoctor.engines.http.props import with_props
from perfdoctor.engines.ollama.watching import WatchedOllama
from perfdoctor.engines.process import tree
from perfdoctor.engines.running.local_server import SERVER, LocalServer, with_log
from perfdoctor.engines.running.polling import NoAnswer, Poller
from perfdoctor.engines.running.target import Target
from perfdoctor.probes.host import read_host
from perfdoctor.probes.sampling.process_counters import descendants
from perfdoctor.probes.sampling.sampler import Sampler
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import Facts
from perfdoctor.record.outputs import write_whole
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Recording, Run
from perfdoctor.record.samples import Phase, Sample
from perfdoctor.record.scrub import without_secrets
from perfdoctor.record.store import Writer, remember_latest
from perfdoctor.settings.descriptions import about
from perfdoctor.watch.router import Router
from perfdoctor.watch.traffic import Traffic, with_request
from perfdoctor.workloads.profiles import dump_profile

_POLL_SECONDS, _RETRY_SECONDS = 0.25, 2
# Without /slots, a server that uses this much of one core is taken to be generating.
_BUSY_SHARE = 0.2
_SILENT_LOOKS = 3  # in a row, before a server is taken to have ended

OnLook = Callable[[str | None, Phase], None]


class Watcher:
    needs_key = True

    def __init__(self, target: Target) -> None:
        self.recording = Recording("watch", created=datetime.now(timezone.utc).isoformat(timespec="seconds"))
        self.recording.host = host = read_host()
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
        self._local = LocalServer(target, host)
        self._server = self._describe()
        self._began = time.monotonic()
        self._router = Router(self._poller, self.clock) if self._poller and self._poller.is_router else None

    def clock(self) -> float:
        return time.monotonic() - self._began

    def models_asked(self) -> dict[str, str]:
        """Return each client's model, on a server that has several."""
        return {client: model for client, model in self._traffic.models.items() if model}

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
            self._look_at_loads()
            slots = self._slots()
            if not tree.alive(process) if process else self._silent_looks >= _SILENT_LOOKS:
                self.recording.notes.append(f"The server ended after {self.clock():.0f} s of watching.")
                return
            if slots is not None and self._has_slots:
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

    def _look_at_loads(self) -> None:
        host = self._ollama or self._router
        for event in host.look() if host else []:
            self.on_event(f"{self.clock():.0f} s: {event}")

    def _pids(self, server: int) -> list[int]:
        if self._router:
            return [*descendants(server), server]
        return (self._ollama and self._ollama.pids()) or [server]

    def _slots(self) -> list[dict[str, Any]] | None:
        if not self._poller or (self._ollama and self._target.process) or self.clock() < self._next_look:
            return None
        try:
            slots, self._silent_looks = (self._router or self._poller).slots(), 0
        except NoAnswer:
            self._silent_looks += 1
            return None
        self._has_slots = self._has_slots or bool(slots)
        # A server that is still loading has no slots yet. One that never will should not have its log filled.
        if not self._has_slots and not self._router:
            self._next_look = self.clock() + _RETRY_SECONDS * (5 if self._target.process else 1)
        return slots

    def _is_busy(self, pid: int) -> bool:
        """Ollama and LM Studio leave the work to a child."""
        last, now = self._cpu, (self.clock(), tree.work_of(tree.members(pid)).cpu_seconds)
        self._cpu = now
        return last is not None and now[1] - last[1] > _BUSY_SHARE * (now[0] - last[0])

    def _add_clients(self, writer: Writer) -> None:
        for name, profile in list(self._traffic.clients.items())[len(self.profiles) :]:
            server = self._server_of(self._traffic.models[name])
            facts = with_request(server.facts, profile)
            self.recording.runs.append(replace(server, name=name, facts=facts, profile=profile))
            self.recording.runs = [run for run in self.recording.runs if run.name != SERVER]
            writer.save()
            self._save_profile(profile, writer.folder)

    def _save_profile(self, profile: Profile, folder: Path) -> None:
        self.profiles.append(path := folder / "profiles" / f"{profile.name}.toml")
        path.parent.mkdir(exist_ok=True)
        write_whole(path, [without_secrets(dump_profile(profile)).encode()])

    def _finish(self, writer: Writer) -> None:
        for piece in self._traffic.flush():
            writer.add_slice(piece)
        if self._poller and not self.profiles and (defaults := self._poller.defaults(SERVER)):
            self._server.profile = defaults
            self._save_profile(defaults, writer.folder)
        whole = self._logged()
        activity = whole.facts.activity or (self._router.activity if self._router else None)
        for run in self.recording.runs:
            logged = self._local.logged_of(run.facts.model_path) if self._router else whole
            # A client's own sampler settings outrank those that the server logged as its defaults.
            sent = {name: getattr(run.facts, name) for name, origin in run.facts.origin.items() if origin == "request"}
            run.facts = replace(with_log(run.facts, logged.facts), **sent)
            run.facts.origin |= dict.fromkeys(sent, "request")
            run.log = logged.log
            # The log's requests are those of all clients, and are counted once.
            run.facts.activity = activity if run is self.recording.runs[0] else None
            if len(self.recording.runs) > 1:  # the log's rates are those of all clients together
                run.facts.gen_tps = run.facts.prompt_tps = None
        self.recording.notes += self._unseen()
        self.recording.finished = True
        writer.save()

    def _unseen(self) -> Iterator[str]:
        target = self._target
        worked = self.recording.slices or any(sample.phase != "idle" for sample in self.recording.samples)
        if not worked and (target.process or self._has_slots or self._router):
            yield "The server was not seen at work while it was watched. Send it requests, and repeat."
        if not target.process:
            yield "The server's process was not found here, so no load was sampled. Try --pid."
        if not self._poller:
            yield "The process listens on no port that can be seen. Check the PID, or give the URL with --pid."
        elif self._poller.refused and not self._has_slots:
            yield "The server refused to list its requests, so none was timed. Check --api-key."
        elif self._ollama:
            yield from self._ollama.unseen()
        elif self._router and not self._router.lacks_slots:
            if self._router.activity.loads.count and not target.log:
                yield "The router's loads are counted but not timed. Give --log, or add --listen PORT."
        elif not self._has_slots:
            enable = " Start llama-server with --slots." if about(self._server.facts.front_end).is_binary else ""
            yield f"The server has no /slots, so no request was timed and no client told apart.{enable}"

    def _describe(self) -> Run:
        target = self._target
        run = self._local.started_by(target.command)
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
            if self._poller.is_router:
                return run
        run.facts = with_log(run.facts, self._logged().facts)
        self.recording.model = self._local.model_file(run.facts.model_path)
        return run

    def _server_of(self, name: str | None) -> Run:
        """Return the server that answers for this model. A router starts one for each, with settings of its own."""
        model = self._router.models.get(name or "") if self._router else None
        if model is None:
            return self._server
        run = self._local.started_by(model.command)
        router = self._server.facts
        run.facts = model.facts_over(run.facts).over(Facts(router.front_end, build=router.build, commit=router.commit))
        run.model = self._local.model_file(run.facts.model_path)
        return run

    def _logged(self) -> Run:
        return self._ollama.logged(SERVER) if self._ollama and not self._target.log else self._local.logged()
