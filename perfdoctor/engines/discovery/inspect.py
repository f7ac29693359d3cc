"""What an engine can do, without loading a model."""

import copy
import os
import re
import shutil
from dataclasses import replace

from perfdoctor.engines.discovery.abilities import abilities_of, question
from perfdoctor.engines.discovery.config_ini import reads_config_ini
from perfdoctor.engines.http.props import facts_from_props
from perfdoctor.engines.http.urls import root_of
from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.process.config_home import system_file
from perfdoctor.engines.process.guardian import SCRIPTS
from perfdoctor.engines.process.one_shot import run_once
from perfdoctor.engines.process.tree import BACKENDS, library_facts
from perfdoctor.logs.read import facts_from_text
from perfdoctor.record.facts import Device, Facts
from perfdoctor.settings.command import Command
from perfdoctor.settings.descriptions import LLAMA_SERVER
from perfdoctor.settings.environment import environment_of

_DEVICE = re.compile(r"^ +([A-Za-z]+?)(\d*)(?:\[.*\])?: (.*) \((\d+) MiB, (\d+) MiB free\)", re.MULTILINE)
_VENDOR_LIBRARIES = {"/libcublas.": "CUDA", "/libhipblas.": "ROCm", "/libvulkan.": "Vulkan"}
_known: dict[str, tuple[Facts, str | None]] = {}


def inspect_engine(command: Command) -> tuple[Facts, str | None]:
    """Its version, flags, backends, devices and features; and why it does not start, if it does not."""
    if command.hosted:
        return Facts(front_end=command.engine, host_app="ollama", host_version=command.hosted.version), None
    if command.url:
        return server_facts(command.url, command.api_key), None
    is_binding = command.about.is_binding
    key = repr((is_binding or command.program, command.program[:1], command.env, command.wrapper, command.container))
    if key not in _known:
        _known[key] = _binding(command) if is_binding else _binary(command)
    facts, failure = _known[key]
    return replace(copy.deepcopy(facts), front_end=command.engine), failure


def server_facts(url: str, api_key: str | None) -> Facts:
    """What /props and /v1/models tell; empty where the server has neither."""
    wire = Wire(root_of(url), api_key)
    return facts_from_props(wire.get("/props", 10).json(), wire.get("/v1/models", 10).json())


def interpreter_of(command: Command) -> list[str] | None:
    program = command.program[: command.program.index("-m")] if "-m" in command.program else command.program
    runs_python = command.about.dialect == "keywords" or "-m" in command.program
    return program if runs_python and not command.container else None


def _binding(command: Command) -> tuple[Facts, str | None]:
    if (python := interpreter_of(command)) is None:
        return Facts(), None
    script = [str(SCRIPTS / "describe.py")]
    text, failure = run_once(replace(command, program=python), script, env={"PYTHONIOENCODING": "utf-8"})

    def said(name: str) -> list[str]:
        return re.findall(rf"^binding {name}: (.*?)\r?$", text, re.MULTILINE)

    facts = facts_from_text(re.sub(r"(?m)^binding .*\n", "", text))
    loaded = library_facts(said("maps") or said("library"))
    _add_backends(loaded, facts.backends)
    facts = loaded.over(facts)
    facts.binding_version = next(iter(said("version")), None)
    # Before backends had libraries of their own, only the vendor's library shows them.
    linked = [backend for name, backend in _VENDOR_LIBRARIES.items() if any(name in path for path in said("maps"))]
    _add_backends(facts, linked + (["CPU"] if linked or facts.backends or said("can offload") == ["False"] else []))
    return facts, failure


def _binary(command: Command) -> tuple[Facts, str | None]:
    flags = list(abilities_of(command).flags)
    text, failure = run_once(command, question(command, "--version"), 30)
    if failure and not flags:
        return facts_from_text(text), failure
    listing = ""
    if "--list-devices" in flags:
        listing, failure = run_once(command, question(command, "--list-devices"), 30)
    else:
        failure = None
    facts = facts_from_text(listing + _feature_line(command)).over(facts_from_text(text))
    facts.flags = flags
    if version := re.search(r"version: .*(?:\(|commit )([0-9a-f]{6,40})\)", text):
        facts.commit = facts.commit or version[1]
    listed = [(BACKENDS.get(row[0].lower(), row[0]), *row[1:]) for row in _DEVICE.findall(listing)]
    known = {(device.backend, device.index): device for device in facts.devices}
    for backend, index, name, total, free in listed:
        if backend not in ("BLAS", "CPU"):
            device = known.setdefault((backend, int(index or 0)), Device(backend, int(index or 0), name))
            device.total_mib, device.free_mib = float(total), float(free)
    facts.devices = list(known.values())
    _add_backends(facts, [row[0] for row in listed] + (["CPU"] if "Available devices" in listing else []))
    return facts, failure


def _feature_line(command: Command) -> str:
    """llama-server prints it before it finds that it has no model; for llama-cli the server beside it is asked."""
    path = shutil.which(command.program[0]) if command.program and not command.container else None
    if path and not command.about.is_server:
        beside = shutil.which("llama-server", path=os.path.dirname(os.path.realpath(path)))
        server = [path, "serve"] if command.program[1:] else [beside] if beside else []
        return _feature_line(replace(command, engine=LLAMA_SERVER.kind, program=server))
    if path is None:
        return ""
    # The system's config.ini cannot be hidden, and could make this server fetch a model or open a tunnel.
    if system_file(environment_of(command, os.environ)) and reads_config_ini(command):
        return ""
    abilities = abilities_of(command)
    args = ["-m", os.devnull, "--host", "127.0.0.1", "--port", "0"]
    args += ["-lv", str(abilities.verbosity)] if abilities.verbosity else []
    # A variable such as LLAMA_ARG_HF_REPO would make it fetch a model.
    unset = dict.fromkeys(name for name in [*os.environ, *command.env] if name.startswith("LLAMA_ARG_"))
    text, _ = run_once(replace(command, env={**command.env, **unset}), args, 20)
    return "".join(f"\n{line}" for line in text.splitlines() if "system_info:" in line) + "\n"


def _add_backends(facts: Facts, names: list[str]) -> None:
    found = [BACKENDS[name.lower()] for name in names if name.lower() in BACKENDS]
    facts.backends = list(dict.fromkeys([*facts.backends, *found]))
