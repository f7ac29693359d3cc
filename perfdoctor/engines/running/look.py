"""One look at a running server: its line, its build, its model, its log and what it tells. It is sent no work."""

import contextlib
import os
from dataclasses import dataclass, replace

from perfdoctor.engines.discovery.inspect import inspect_engine
from perfdoctor.engines.http.props import with_props
from perfdoctor.engines.ollama.watching import WatchedOllama
from perfdoctor.engines.running.copy import has_room_for_a_copy, startable
from perfdoctor.engines.running.local_server import LocalServer, with_log
from perfdoctor.engines.running.polling import NoAnswer, Poller
from perfdoctor.engines.running.processes import is_engine
from perfdoctor.engines.running.target import Target, find_target
from perfdoctor.probes.model.gguf import read_model
from perfdoctor.record.errors import EngineError, UserError
from perfdoctor.record.host import Host
from perfdoctor.record.model import Model
from perfdoctor.record.recording import Run
from perfdoctor.settings.command import Behind, Command
from perfdoctor.settings.render import render

_PATIENCE = 1.5  # seconds, for a route that does no work


@dataclass
class Look:
    run: Run
    model: Model | None = None
    line: Command | None = None  # that starts its like
    has_room: bool = False  # for that, beside it


def look_at(target: Target, host: Host) -> Look:
    """Raises UserError if there is neither a process nor an answer."""
    pid = target.process.pid if target.process else None
    local = LocalServer(target, host)
    may_be_ollama = local.app.schedules or not (target.process and (local.app.name or target.command))
    if may_be_ollama and (ollama := WatchedOllama.at(target.url, target.api_key, pid, None)):
        return _of_ollama(ollama)
    run, line = local.started_by(target.command), startable(target)
    if line:
        with contextlib.suppress(EngineError):
            built = inspect_engine(line)[0]
            # What is free on a card now says nothing of what was free before the server took its share.
            built.devices = [replace(device, free_mib=None) for device in built.devices]
            run.facts = replace(run.facts.over(built), backends=sorted({*run.facts.backends, *built.backends}))
    # A host that is asked about its models may load one.
    if target.url and (not local.app.name or is_engine(target)):
        try:
            run.facts = with_props(run.facts, Poller(target.url, target.api_key, _PATIENCE).facts())
        except NoAnswer as error:
            if not target.process:
                raise UserError(f"{error} Start the server first, or check the URL.") from error
    logged = local.logged()
    run.facts, run.log = with_log(run.facts, logged.facts), logged.log
    model = local.model_file(run.facts.model_path)
    return Look(run, model, line if model else None, bool(line and model and has_room_for_a_copy(run, model, host)))


def with_what_is_behind(command: Command, host: Host) -> Command:
    """Return a URL's command with what its process shows, if that process is on this machine."""
    if not command.url or command.hosted:
        return command
    try:
        target = find_target(command.url, command.pid)
    except UserError:
        return command  # the run itself says what is wrong
    if not target.process:
        return command
    target.api_key = command.api_key or target.api_key
    look = look_at(target, host)
    # The job's own requests are what is measured, and not the traffic in the log.
    facts = replace(look.run.facts, activity=None, gen_tps=None, prompt_tps=None, timings=[], requests=0)
    facts.model_path = look.model.path if look.model else facts.model_path
    notes = list(command.notes)
    if look.line and not look.has_room:
        notes.append(
            f"There is no room for a second server, so only samplers can be tested. {stop_and_prove(look.line)}"
        )
    behind = Behind(facts, look.line if look.has_room else None, look.model.path if look.model else None)
    return replace(command, pid=target.process.pid, api_key=target.api_key, behind=behind, notes=notes)


def stop_and_prove(line: Command) -> str:
    return f"Stop the server, and give --run its line: {render(line)}"


def _of_ollama(ollama: WatchedOllama) -> Look:
    run = replace(ollama.logged("Ollama"), engine="ollama", command=ollama.server.url)
    weights = ollama.weights()
    with contextlib.suppress(UserError):
        if weights and ollama.server.shares_our_files and os.access(weights, os.R_OK):
            return Look(run, read_model(weights))
    return Look(run)
