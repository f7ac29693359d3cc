"""Looking at the machine, the model and every engine at once, without loading anything."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from perfdoctor.causes.evidence.rebuild import wanted_backend
from perfdoctor.engines.discovery.find import Found, find_engines
from perfdoctor.engines.discovery.inspect import inspect_engine
from perfdoctor.engines.ollama.lookup import NO_FILE
from perfdoctor.engines.running.processes import Server, app_of, running_servers
from perfdoctor.engines.running.target import find_target
from perfdoctor.machine.checkup import checkup
from perfdoctor.machine.ollama import look_at_ollama
from perfdoctor.machine.running import check_servers
from perfdoctor.machine.serving import joined
from perfdoctor.probes.gpu.toolkit import find_toolkit
from perfdoctor.probes.host import read_host
from perfdoctor.probes.kernel_files import ROOT
from perfdoctor.probes.model.gguf import read_model
from perfdoctor.record.checkup import Checkup
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Run
from perfdoctor.settings.command import Command
from perfdoctor.settings.descriptions import LLAMA_CLI, LLAMA_SERVER, PYTHON, PYTHON_SERVER
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.hosts import NO_HOST


def check_what_runs(named: str | None, with_installed: bool) -> Checkup:
    """Check the server that a PID or URL names, or else all that are running. With none, check what is installed."""
    if named:
        target = find_target(named, None)
        servers = [Server(target, app_of(target.process) if target.process else NO_HOST)]
    else:
        servers = running_servers()
    if not servers:
        return run_check(None, None, None)
    checkups = check_servers(servers)
    return joined(checkups, run_check(None, None, None) if with_installed and not named else None)


def run_check(model_path: Path | None, llama_cpp: Path | None, python: str | None, root: Path = ROOT) -> Checkup:
    with ThreadPoolExecutor() as pool:
        reading_host = pool.submit(read_host, root)
        finding_engines = pool.submit(find_engines, llama_cpp, python)
        ollama = look_at_ollama(model_path.as_posix() if model_path else None)
        if ollama and ollama.run.facts.model_name:
            model = read_model(ollama.weights, root) if ollama.weights else None
        else:
            model = read_model(model_path, root) if model_path else None
        found = {each.engine: each for each in finding_engines.result()}
        binding_server = found.pop(PYTHON_SERVER.kind)
        runs = dict(zip(found, pool.map(_inspected, found.values()), strict=True))
        host = reading_host.result()
    # It is the same library as the binding's, and the answer is cached by now.
    runs[binding_server.engine] = _inspected(binding_server)
    cli, server, binding = LLAMA_CLI.kind, LLAMA_SERVER.kind, found[PYTHON.kind]
    _share_features(found[cli], found[server], runs[cli].facts, runs[server].facts)
    toolkit = find_toolkit(wanted_backend(Facts(), host), root)
    python = binding.program[0] if binding.program else python or "python"
    if not ollama:
        return checkup(host, model, [*runs.values()], toolkit, python)
    result = checkup(host, model, [*runs.values(), ollama.run], toolkit, python, ollama.held_mib)
    if model_path and not model:
        result.result.notes.append(f"Whether {model_path.as_posix()} fits is unknown: {NO_FILE}.")
    return result


def _inspected(found: Found) -> Run:
    """A front end's defaults are left out: `check` does not know which settings the user runs it with."""
    if not found.program:
        return Run(found.engine, found.engine, status="skipped", reason=found.how_to_get)
    command = Command(found.engine, found.program)
    try:
        facts, failure = inspect_engine(command)
    except EngineError as error:
        facts, failure = Facts(front_end=found.engine), str(error)
    facts = replace(facts, env=facts_of(command, environ=os.environ).env)
    return Run(found.engine, found.engine, " ".join(found.program), "failed" if failure else "ok", failure, facts=facts)


def _share_features(cli: Found, server: Found, mine: Facts, theirs: Facts) -> None:
    """llama-cli tells its CPU features only with a model. The llama-server of the same build has the same."""
    beside = cli.program and server.program and Path(cli.program[0]).parent == Path(server.program[0]).parent
    if beside and not mine.features and mine.commit and (mine.build, mine.commit) == (theirs.build, theirs.commit):
        mine.features, mine.features_whole = theirs.features, theirs.features_whole
        mine.backends = mine.backends or theirs.backends
        mine.quotes["features"] = theirs.quotes.get("features", [])
