"""From a model's name, an `ollama` line or a URL, to the model and the server that will run it."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from perfdoctor.engines.http.urls import is_local, root_of
from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.ollama.client import Client
from perfdoctor.engines.ollama.names import Listed, choose, may_be_a_name, refuse_cloud, same
from perfdoctor.engines.ollama.server import address, describe_server, find_program
from perfdoctor.engines.ollama.store import Stored, models_in, stores
from perfdoctor.engines.process.one_shot import run_once
from perfdoctor.probes.model.gguf import read_model
from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import Command, Hosted
from perfdoctor.settings.descriptions import OLLAMA
from perfdoctor.settings.edit import model_of
from perfdoctor.settings.environment import environment_of
from perfdoctor.settings.parsing.container import host_path

NO_FILE = "Ollama keeps it in no GGUF file that can be read from here"
_IN_THE_IMAGE = "/root/.ollama/models"


def by_name(model: str | None) -> Command | None:
    """`ollama run MODEL`, if `model` is no file. None where it is one, or where nothing here knows such names."""
    if model is None or not may_be_a_name(model):
        return None
    refuse_cloud(model)
    stored = any(map(models_in, stores(os.environ)))
    if not (stored or find_program() or Client(Wire(address(os.environ))).version()):
        return None
    try:
        return with_model_found(Command(OLLAMA.kind, ["ollama", "run"]), model)
    except UserError as error:
        raise UserError(f"{error} No file has that name either.") from None


def file_for(model: str, commands: Iterable[Command] = ()) -> str:
    """The file that another front end loads for `model`: itself, or the weights behind Ollama's name for it."""
    found = (each for each in commands if each.hosted and may_be_a_name(model) and same(each.hosted.name or "", model))
    if not (named := next(found, None) or by_name(model)):
        return model
    if not (weights := model_of(named)):
        raise UserError(f"Only Ollama can run {model}: {NO_FILE}.")
    return weights


def with_model_found(command: Command, default: str | None = None) -> Command:
    """`default` is the job's model, for a line that names none. A URL that is not Ollama's stays as it is."""
    if command.hosted and command.hosted.store and not command.url:
        return command
    named = command.hosted.name if command.hosted else command.request.get("model")
    if command.url and command.hosted:
        return _on_server(command, named, command.hosted.version or "")
    if command.url:
        return _at_url(command, named or (default if default and may_be_a_name(default) else None))
    if not named and default and not may_be_a_name(default):
        raise UserError("Ollama runs only the models of its store. Give a name from `ollama list`, not a file.")
    name = named or default
    refuse_cloud(name or "")
    if command.container:
        return _in_container(command, name)
    if command.program[1:] != ["run"]:
        return _from_store(command, name)
    env = {**os.environ, **command.env}
    idle = [each for each in (*command.env, *command.wrapper[:1]) if each != "OLLAMA_HOST"]
    notes = [
        f"{', '.join(idle)} before `ollama run` does nothing: the server does the work, and never sees it. "
        "To measure with it, put it before `ollama serve`."
    ]
    command = replace(command, env={}, wrapper=[], notes=notes * bool(idle))
    url = address(env)
    if version := Client(Wire(url)).version():
        return _on_server(replace(command, url=url), name, version)
    if not is_local(url):
        raise UserError("No Ollama answers at OLLAMA_HOST. Start it there, or unset the variable.")
    command.notes.append("No Ollama server is running, so perfdoctor starts its own with this shell's variables.")
    return _from_store(command, name)


def _at_url(command: Command, name: str | None) -> Command:
    root = root_of(command.url or "").removesuffix("/api/chat").removesuffix("/api/generate").removesuffix("/api")
    if not (version := Client(Wire(root, command.api_key)).version()):
        return command
    request = {key: value for key, value in command.request.items() if key != "model"}
    hosted = replace(command, engine=OLLAMA.kind, url=root, request=request, recorded_as=None if name else command.kind)
    return _on_server(hosted, name, version)


def _on_server(command: Command, name: str | None, version: str) -> Command:
    assert command.url
    client = Client(Wire(command.url, command.api_key))
    chosen = choose(name, client.installed(), [each.name for each in client.loaded()])
    notes = [] if name else [f"No model was named, so Ollama runs {chosen}."]
    shown = client.show(chosen)
    server = describe_server(command.url, command.pid, command.log_path, shown.weights if shown else None)
    weights = shown.weights if shown and server.shares_our_files and os.access(shown.weights or "", os.R_OK) else None
    program = server.program if server.program and os.access(server.program, os.X_OK) else _program(command)
    if not weights:
        server.no_copy = "its model's file cannot be read from here"
    elif not program or _version(program) not in (None, version):
        server.no_copy = f"the program of Ollama {version} was not found here"
    if server.no_copy:
        notes.append(f"Only Ollama's samplers can be tested, as {server.no_copy}.")
    hosted = Hosted(chosen, _if_gguf(weights), weights and str(Path(weights).parent.parent), version, server)
    serve = [program, "serve"] if program and not server.no_copy else []
    return replace(command, program=serve, hosted=hosted, notes=command.notes + notes)


def _from_store(command: Command, name: str | None) -> Command:
    env = {**os.environ, **command.env}
    found = [model for store in stores(env) for model in models_in(store)]
    loaded: list[str] = []
    # Only a running server knows a store that its own variables name.
    if not any(model.name == _chosen(name, found) for model in found) and is_local(url := address(os.environ)):
        client = Client(Wire(url))
        loaded = [each.name for each in client.loaded()]
        if not command.env.get("OLLAMA_MODELS") and (known := _chosen(name, client.installed(), loaded)):
            shown = client.show(known)
            found += models_in(Path(shown.weights).parent.parent) if shown and shown.weights else []
    chosen = choose(name, list({model.name: model for model in found}.values()), loaded)
    model = next(model for model in found if model.name == chosen)
    program = _program(command) or command.program[0]
    hosted = Hosted(chosen, _if_gguf(model.weights), model.store, _version(program))
    notes = [] if name else [f"No model was named, so Ollama runs {chosen}."]
    return replace(command, program=[program, "serve"], hosted=hosted, notes=command.notes + notes)


def _in_container(command: Command, name: str | None) -> Command:
    """A named volume cannot be read from here, so there the model is chosen once the server is up."""
    assert command.container
    container, words = command.container, command.args
    name = words[words.index("--model") + 1] if "--model" in words[:-1] else name
    command = replace(command, args=words[: words.index("--model")] if "--model" in words else words)
    folder = host_path(container, environment_of(command, {}).get("OLLAMA_MODELS", _IN_THE_IMAGE))
    found: list[Stored] = models_in(Path(folder)) if folder else []
    if not found:
        return replace(command, hosted=Hosted(name))
    chosen = choose(name, list(found), [])
    weights = next(model.weights for model in found if model.name == chosen)
    return replace(command, hosted=Hosted(chosen, _if_gguf(weights), folder))


def _chosen(name: str | None, installed: Sequence[Listed], loaded: list[str] | None = None) -> str | None:
    with contextlib.suppress(UserError):
        return choose(name, list(installed), loaded or [])
    return None


def _program(command: Command) -> str | None:
    typed = next(iter(command.program), "ollama")
    return typed if shutil.which(typed) else find_program() if typed == "ollama" else None


def _version(program: str) -> str | None:
    """It would tell a running server's version as its own, so it is pointed at no server."""
    text, _ = run_once(Command(OLLAMA.kind, [program]), ["--version"], 20, {"OLLAMA_HOST": "127.0.0.1:0"})
    return next(reversed(re.findall(r"version is (\S{1,40})", text)), None)


def _if_gguf(weights: str | None) -> str | None:
    """Ollama may run a file that no other program can read."""
    with contextlib.suppress(UserError):
        return weights if weights and read_model(weights) else None
    return None
