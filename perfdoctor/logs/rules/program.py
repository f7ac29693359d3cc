"""Which program wrote the log: its command, build, front end and platform."""

import re
import shlex
from base64 import b64decode

from perfdoctor.logs.commands import bare, program_of
from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.koboldcpp import read_kobold_flags
from perfdoctor.logs.rules.rule import INT, Match, Rule, nothing, rule
from perfdoctor.record.facts import ConfigIni

# The first upstream build that could print each spelling, roughly. A lower number counts a shallow clone's commits.
_FIRST_BUILD = {"build =": 450, "build=": 550, "version:": 1600, "build:": 550, "build": 7000}
_FIRST_BUILD_WITH_COMPILER = 3700
_SURELY_FALSE = 1000
_CONFIG_INI_FILES = 2  # the system's and the user's
SPEED_VARIABLE = r"(?:GGML|OMP|LLAMA|KMP)_[A-Z\d_]{2,50}|(?:CUDA|HIP|ROCR)_VISIBLE_DEVICES|HSA_OVERRIDE_GFX_VERSION"
_ONLY_ASKS = re.compile(r" (?:--version|--help|-h|--list-devices)(?: |$)")


def _read_command(load: ModelLoad, found: Match) -> None:
    load.command = load.line = bare(found.string)
    load.own = True
    program = program_of(load.command)
    if program == "llama-bench":
        load.set("host_app", program)
    elif program.startswith("koboldcpp"):
        read_kobold_flags(load, load.command)
    if re.search(r"\.exe\b|\b[A-Za-z]:[\\/](?!/)", load.command):
        load.hint("platform", "windows")
    elif re.search(r"/mnt/[a-z]/", load.command):
        load.set("platform", "wsl")


COMMAND = Rule("", rf"^(?!.*{_ONLY_ASKS.pattern})", _read_command, LoadStage.START, "command")


@rule("spawning", r"spawning server instance with args:", LoadStage.START, "command")
def _router_spawns(load: ModelLoad, found: Match) -> None:
    load.command = "llama-server"
    load.keys.add("arguments")


@rule("load", r"^srv load: (\S.{0,400})$", own=False)
def _router_argument(load: ModelLoad, found: Match) -> None:
    # The router prints its child's command a word to a line, the program first.
    command = load.command or ""
    if "arguments" not in load.keys or load.stage > LoadStage.START or len(command) > 4000:
        return
    if (found[1].startswith("-") and " " not in found[1]) or command.rpartition(" ")[2].startswith("-"):
        load.command = f"{command} {shlex.quote(found[1])}"


def _read_build(load: ModelLoad, found: Match) -> None:
    build, first = int(found["build"]), _FIRST_BUILD[found["how"].strip()]
    if found["how"] == "build: " and " with " in found.string:
        first = _FIRST_BUILD_WITH_COMPILER
    if found["commit"] and found["commit"] != "unknown":
        load.set("commit", found["commit"])
    if build >= min(first, _SURELY_FALSE):
        load.set("build", build)
        load.facts.build_doubtful = build < first


def _another_build(load: ModelLoad, found: Match) -> bool:
    # `--version` is often pasted above the log that repeats it.
    return load.stage > LoadStage.START or load.facts.build not in (None, int(found["build"]))


# GitHub turns a pasted hash into a link.
_COMMIT = r"(?:https://github\.com/[\w./-]{1,80}/commit/)?(?P<commit>[0-9a-f]{6,40}|unknown)"
for _pattern in (
    rf"(?P<how>build = |version: |build )b?(?P<build>{INT}) \({_COMMIT}?\)",
    rf"(?P<how>build: )b?(?P<build>{INT}) \({_COMMIT}?\)",
    rf"\((?P<how>build )(?P<build>{INT}), commit {_COMMIT}",
    rf"(?P<how>build=)(?P<build>{INT}) commit=\"{_COMMIT}?",
):
    rule("build version", _pattern, LoadStage.START, "build", differs=_another_build)(_read_build)


@rule("build build_info", rf"^build(?:_info)? ?: b(?P<build>{INT})-{_COMMIT}")
def _banner_build(load: ModelLoad, found: Match) -> None:
    load.hint("commit", found["commit"])
    if int(found["build"]) >= _SURELY_FALSE:
        load.hint("build", int(found["build"]))


@rule("llama_cpp_python python", r"\bllama[-_]cpp[-_]python(?:==|-| version:? | )(0\.\d\.\d{1,3})\b", own=False)
def _binding_version(load: ModelLoad, found: Match) -> None:
    load.set("binding_version", found[1])


@rule("export set env Env", rf"(?:export |set |\$[eE]nv:)({SPEED_VARIABLE}) ?= ?\"?([^\s\"]{{0,80}})", own=False)
def read_variable(load: ModelLoad, found: Match) -> None:
    if len(load.facts.env) < 64:
        load.facts.env[found[1]] = found[2]
        load.quote("env")


@rule("server_config", r"^server_config: ((?:[A-Za-z0-9+/]{4}){4,1500}(?:[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)?)$")
def _config(load: ModelLoad, found: Match) -> None:
    load.config = b64decode(found[1]).decode("utf-8", "replace")


@rule("config", r"\busing config file: (.{1,400}llama\.cpp[/\\]config\.ini)$", LoadStage.START)
def _config_ini(load: ModelLoad, found: Match) -> None:
    named = load.facts.config_ini
    if len(named) < _CONFIG_INI_FILES and ConfigIni(found[1]) not in named:
        named.append(ConfigIni(found[1]))


@rule("with", r"\bwith .{1,200}? for (?P<target>.{1,40})", own=False)
def _target(load: ModelLoad, found: Match) -> None:
    if not re.search(r"\bbuil[dt]\b", found.string):
        return
    target = found["target"].lower()
    if "darwin" in target:
        load.set("platform", "macos")
    elif "linux" in target:
        load.hint("platform", "linux")
    elif "MSVC" in found.string or any(word in target for word in ("windows", "mingw", "x64")):
        load.set("platform", "windows")


@rule("dll exe", r"\w\.(?:dll|exe)\b", own=False, once=True)
def _windows(load: ModelLoad, found: Match) -> None:
    load.hint("platform", "windows")


@rule("so", r"/lib[\w-]{1,60}\.so\b", own=False, once=True)
def _linux(load: ModelLoad, found: Match) -> None:
    if "/Users/" not in found.string and "homebrew" not in found.string and "metal" not in found.string:
        load.hint("platform", "linux")


@rule("wsl", r"/usr/lib/wsl/", own=False)
def _wsl(load: ModelLoad, found: Match) -> None:
    load.set("platform", "wsl")


@rule(
    "listening idle slot srv initializing INFO",
    r"(?:HTTP |llama |main: )server (?:is )?listening|all slots are idle|^(?:srv|slot) |initializing slots"
    r"|^INFO \[ ?(?:main\] (?:build|system) info \||print_timings\]|update_slots\])",
    once=True,
)
def _server(load: ModelLoad, found: Match) -> None:
    # The binding never prints these, so a web server beside them is the user's own proxy.
    if load.facts.front_end == "python-server" and not load.command:
        load.facts.front_end = None
    load.front_end("llama-server")


@rule("seed interactive", r"^main: seed =|^sampler seed: \d|main: interactive mode on", once=True)
def _cli(load: ModelLoad, found: Match) -> None:
    load.front_end("llama-cli")


@rule("Llama metadata format", r"^Llama\.\w{1,30}: |^Model metadata: \{|^Using (?:fallback )?chat format", once=True)
def _binding(load: ModelLoad, found: Match) -> None:
    load.front_end("python")


@rule("Uvicorn Started", r"Uvicorn running on|Started server process", own=False)
def _python_server(load: ModelLoad, found: Match) -> None:
    if load.facts.front_end != "llama-server":
        load.front_end("python-server")


rule(
    "ignored libraries extensions cudaSetDevice processing suboptimal VirtualLock mlock working GPUs slice",
    r"option will be ignored|(?:llama|ggml|cuda).{0,80}shared libraries|shared libraries: lib(?:cu|ggml|llama|hip|roc)"
    r"|CPU does not have|cudaSetDevice err|forcing full prompt re-processing"
    r"|will have suboptimal performance|failed to (?:mlock|VirtualLock)|recommended max working set"
    r"|was passed but no GPUs were found|image slice encoded in \d",
    once=True,
)(nothing)

# Whatever follows was run with the build that these configure.
rule("ON OFF", r"^(?!export|set ).{0,80}(?:GGML|LLAMA)_\w{2,50}=O(?:N|FF)\b", LoadStage.START, own=False)(nothing)
rule(
    "cmake Build build Built built compile compiled Compile Compiled",
    r"\b(?:cmake|[Bb]uil[dt]|[Cc]ompiled?) .{0,400}-D(?:GGML|LLAMA)_",
    LoadStage.START,
    own=False,
)(nothing)
