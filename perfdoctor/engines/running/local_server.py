"""What this machine shows of a running server: its command line, its libraries, its model files and its log."""

import contextlib
import os
import shlex
from dataclasses import replace
from typing import Any

import psutil

from perfdoctor.engines.process import tree
from perfdoctor.engines.running.own_log import own_loads
from perfdoctor.engines.running.processes import app_of, mapped_model
from perfdoctor.engines.running.target import Target
from perfdoctor.logs.read import facts_from_text, read_log
from perfdoctor.probes.model.gguf import read_model
from perfdoctor.record.activity import Activity
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import Facts
from perfdoctor.record.host import Host
from perfdoctor.record.model import Model
from perfdoctor.record.recording import Run
from perfdoctor.record.scrub import without_secrets
from perfdoctor.settings.command import Command
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.hosts import KOBOLDCPP, NO_HOST
from perfdoctor.settings.programs import is_python
from perfdoctor.settings.render import render

SERVER = "server"


class LocalServer:
    def __init__(self, target: Target, host: Host) -> None:
        self._target, self._host = target, host
        self._libraries = tree.library_facts(tree.mapped_files([target.process] if target.process else []))
        self.app = app_of(target.process) if target.process else NO_HOST
        self._model_files: dict[str, Model | None] = {}

    def started_by(self, command: Command | None) -> Run:
        """Return what this command line tells. Its defaults depend on the machine, so it must have run on this one."""
        target, host = self._target, self._host
        run = Run(SERVER, "endpoint", target.url or "")
        if command and target.process and not command.script:
            run.engine, run.command = command.engine, render(command)
            cpus: dict[str, Any] = {"logical_cpus": host.logical_cpus, "physical_cores": host.physical_cores}
            run.facts = self._libraries.over(facts_of(command, environ=target.environ or {}, request=None, **cpus))
        if target.process and self.app is KOBOLDCPP:
            run.command = _typed_line(target.process)
            run.facts = replace(facts_from_text(f"{KOBOLDCPP.name} {run.command.partition(' ')[2]}"), front_end=None)
        if self.app.swaps_servers:
            run.facts.launcher = "llama-swap"
        elif self.app.has_own_build:
            run.facts.host_app = self.app.name
        if target.process and not run.facts.model_path:
            run.facts.model_path = mapped_model(target.process)
        return run

    def model_file(self, path: str | None) -> Model | None:
        if not path or not self._target.process:
            return None
        if path not in self._model_files:
            self._model_files[path] = None
            with contextlib.suppress(UserError):
                self._model_files[path] = read_model(os.path.join(self._target.directory, path))
        return self._model_files[path]

    def logged(self) -> Run:
        """Return the last load in the log, with the loads and requests of the whole log."""
        runs = self._logged_loads()
        if not runs:
            return Run(SERVER, "log")
        whole = Activity()
        for activity in filter(None, (run.facts.activity for run in runs)):
            whole.absorb(activity)
        runs[-1].facts.activity = whole
        return runs[-1]

    def logged_of(self, model_path: str | None) -> Run:
        """Return the last load of this model in a router's log."""
        loads = [run for run in self._logged_loads() if model_path and run.facts.model_path == model_path]
        return loads[-1] if loads else Run(SERVER, "log")

    def _logged_loads(self) -> list[Run]:
        if not self._target.log:
            return [run for run in own_loads(self._target, self.app, SERVER) if self._may_be_ours(run)]
        with self._target.log.open("rb") as stream:
            return read_log(stream, SERVER)

    def _may_be_ours(self, logged: Run) -> bool:
        """Several servers may have written to one file, such as nohup.out."""
        if not self._target.command:
            return True
        ours, theirs = facts_of(self._target.command, environ=self._target.environ), logged.facts
        files = {os.path.basename(path) for path in (ours.model_path, theirs.model_path) if path}
        is_other_count = ours.origin.get("n_threads") == "flag" and theirs.n_threads not in (None, ours.n_threads)
        return len(files) < 2 and not (ours.n_threads and is_other_count)


def _typed_line(process: psutil.Process) -> str:
    with contextlib.suppress(psutil.Error):
        words = process.cmdline()
        return without_secrets(shlex.join(words[1:] if is_python(words[0]) else words))
    return ""


def with_log(known: Facts, logged: Facts) -> Facts:
    """A log shows the settings in effect, but can only hint at the program."""
    return replace(logged.over(known), front_end=known.front_end or logged.front_end)
