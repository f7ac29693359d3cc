"""Ollama, as `check` sees it without loading a model."""

import os
import sys
from dataclasses import dataclass, replace

from perfdoctor.engines.adapters.ollama import PrivateOllama
from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.ollama.client import Client
from perfdoctor.engines.ollama.lookup import by_name
from perfdoctor.engines.ollama.server import PLATFORMS, address, describe_server, find_program, logged_loads, servers
from perfdoctor.engines.ollama.store import parameters_of, projector_of
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Device, Facts
from perfdoctor.record.recording import Run
from perfdoctor.record.units import MIB
from perfdoctor.settings.command import Command, Hosted, HostServer
from perfdoctor.settings.descriptions import OLLAMA
from perfdoctor.settings.dialects.ollama_options import LOAD_OPTIONS, read_options
from perfdoctor.settings.environment import bearing_on_speed, of_ollama


@dataclass
class Seen:
    run: Run
    weights: str | None = None  # of the named model
    held_mib: float = 0.0  # the memory that it has now, and would have again
    projector: str | None = None


def look_at_ollama(model: str | None, may_start: bool = True) -> Seen | None:
    """None where there is no Ollama. `model` may be one of its names.

    With `may_start`, a server is started to see which devices it finds, unless a running one has told.
    """
    named, program = by_name(model), find_program()
    if not (named or program or os.environ.get("OLLAMA_HOST") or servers()):
        return None
    client = Client(Wire(address(os.environ)))
    version = client.version()
    if not version and not program and not named:
        return None
    server = describe_server(client.wire.root) if version else None
    variables = server.variables if server else of_ollama(os.environ) | bearing_on_speed(os.environ)
    run = Run(OLLAMA.kind, OLLAMA.kind, server.url if server else f"{program or 'ollama'} (no server is running)")
    try:
        facts = _devices(server, client, program, may_start)
    except EngineError as error:
        facts = Facts()
        run.status, run.reason = ("ok", None) if server else ("failed", str(error))
    run.facts = replace(facts, front_end=OLLAMA.kind, host_app="ollama", host_version=version or facts.host_version)
    if named and named.hosted:
        run.facts.host_version = run.facts.host_version or named.hosted.version
    run.facts.host_settings, run.facts.env = of_ollama(variables), bearing_on_speed(variables)
    run.facts.launcher = server.launcher if server else "shell"
    run.facts.platform = server.platform if server else PLATFORMS.get(sys.platform)
    if server and not server.variables_known:
        run.command += " (its variables cannot be read from here)"
    if not named or not named.hosted or not (name := named.hosted.name):
        return Seen(run)
    run.facts.model_name = name
    shown = client.show(name) if server else None
    own = shown.parameters if shown else parameters_of(named.hosted.store, name)
    run.facts.host_settings |= {option: str(own[option]) for option in sorted(LOAD_OPTIONS) if option in own}
    held = client.find_loaded(name) if server else None
    # The context is left to `fit`, which sizes it.
    chosen = {key: value for key, value in read_options(own).items() if key != "n_ctx"}
    run.facts = replace(run.facts, **chosen, origin=run.facts.origin | dict.fromkeys(chosen, "flag"))
    held_mib = (held.size_vram or held.size) / MIB if held else 0.0
    return Seen(run, named.hosted.weights, held_mib, projector_of(named.hosted.store, name))


def _devices(server: HostServer | None, client: Client, program: str | None, may_start: bool) -> Facts:
    """From the running server's log; or else from a server of ours, with its variables, that has only started."""
    if server:
        for run in reversed(logged_loads(server)):
            if run.facts.devices or run.facts.host_version:
                return Facts(devices=run.facts.devices, backends=["CPU"])
        if any(each.size_vram for each in client.loaded()):
            return Facts(devices=[Device("GPU", name="a GPU that holds a model now")])
        if not (program := (server.program or program) if server.shares_our_files else None):
            return Facts()
    if not may_start:
        return Facts()
    env: dict[str, str | None] = dict(server.variables) if server else {}
    command = Command(OLLAMA.kind, [program or "ollama", "serve"], env=env, hosted=Hosted(server=server))
    found = PrivateOllama(command).survey()
    return Facts(devices=found.devices, backends=["CPU"], said=found.said, host_version=found.host_version)
