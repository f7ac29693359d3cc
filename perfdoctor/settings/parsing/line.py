"""The line that a user types, to a Command."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import EngineKind
from perfdoctor.settings.command import Command
from perfdoctor.settings.descriptions import DESCRIPTIONS, ENDPOINT, LLAMA_SERVER, PYTHON
from perfdoctor.settings.edit import with_model
from perfdoctor.settings.environment import environment_of
from perfdoctor.settings.parsing import shell
from perfdoctor.settings.parsing.container import RUNTIMES, guess_engine, parse_container
from perfdoctor.settings.parsing.flags import API_KEY, last_value, normalised
from perfdoctor.settings.parsing.keywords import CALL, KEYWORD, parse_keywords
from perfdoctor.settings.parsing.ollama_line import parse_ollama
from perfdoctor.settings.programs import (
    LAUNCHERS,
    SUBCOMMANDS,
    Prefix,
    binary_kind,
    is_ollama,
    is_program,
    is_python,
    stem,
    take_prefix,
)

MAX_LINE = 100_000

_URL = re.compile(r"https?://|(localhost|[\w.-]+\.[\w-]+|\[[0-9a-f:]+\]):\d+(/|\s|\Z)", re.I)
_PROMPT = re.compile(r"\A(?:\([\w.-]+\) )?(?:PS [^>\n]{0,260}>|[A-Z]:\\[^>\n\"]{0,260}>(?=\S)|\S+@\S+:\S*[$#] |>>> )")
_FORMS = (
    "Give a llama-cli, llama-server or `python -m llama_cpp.server` command, `python app.py`, `docker run ...`, "
    "Llama(...), `ollama run NAME`, or the URL of a running server."
)


def parse_run(line: str, python: str = "python", environ: Mapping[str, str] | None = None) -> Command:
    """Opens no file and runs nothing. `environ` gives $NAME its value; without it only ~, $HOME and $PWD have one."""
    if len(line) > MAX_LINE or "\0" in line:
        raise UserError(f"A run is a line of text of at most {MAX_LINE} characters. Put a long prompt in a profile.")
    line = line.lstrip("\ufeff").strip()
    if prompt := _PROMPT.match(line[:400]):
        line = line[prompt.end() :].lstrip()
    variables = {**_folders(), **(environ or {})}
    if _URL.match(line[:300]):
        return _endpoint(line, variables)
    command = _call(line, python, variables) or _command_line(line, python, variables)
    path = command.keywords.get("model_path")
    if isinstance(path, str) and path.startswith("~/"):
        command.keywords["model_path"] = variables["HOME"] + path[1:]
    if any(stem(word) in ("sudo", "doas") for word in command.wrapper):
        command.obstacles.append("perfdoctor cannot sample or stop what sudo starts. Leave sudo out, or give a URL.")
    if command.script and command.obstacles:
        raise UserError(command.obstacles[0])  # a script's line holds no settings that would be worth reading
    return command


def default_command(engine: EngineKind, program: list[str], model: str) -> Command:
    """The front end with nothing but a model, so that its own defaults hold."""
    return with_model(Command(engine, list(program)), model)


def _folders() -> dict[str, str]:
    folders = dict.fromkeys(("HOME", "USERPROFILE"), os.path.expanduser("~"))
    with suppress(OSError):
        folders["PWD"] = os.getcwd()
    return folders


def _endpoint(line: str, variables: Mapping[str, str]) -> Command:
    url, *rest = line.split(maxsplit=1)
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise UserError("The URL has no valid host and port. Write it as http://localhost:8080") from None
    script = shell.split("url " + "".join(rest), variables)
    args = normalised(script.commands[0][1:] if script.commands else [], LLAMA_SERVER.kind)
    known = (API_KEY, "--model", "--pid", "--log", "--config", "--config-file")
    key, model, pid, log, config, config_file = values = [last_value(args, [flag]) for flag in known]
    if len(args) != 2 * sum(bool(value) for value in values) or (pid and not re.fullmatch(r"[0-9]{1,10}", pid)):
        raise UserError(
            "A URL can be followed by --api-key KEY, --model NAME, --pid NUMBER, --log FILE, --config FILE."
        )
    return Command(
        ENDPOINT.kind,
        url=url.rstrip("/"),
        api_key=key,
        request={"model": model} if model else {},
        pid=int(pid) if pid else None,
        log_path=log,
        config_path=config or config_file,
        obstacles=_unexpanded(script),
    )


def _call(line: str, python: str, variables: Mapping[str, str]) -> Command | None:
    """Llama(...) or bare keywords, with nothing but variables, wrappers and an interpreter in front."""
    call = CALL.search(line)
    match = call or KEYWORD.search(line)
    if not match:
        return None
    before = line[: match.start()]
    if call:
        before = re.sub(r"(?m)(?:^|(?<=;)) ?(?:from|import) [^\n;]*|(?<![^\s;])[\w.]+ ?= ?\Z", "", before)
    try:
        script = shell.split(before, variables)
        if not call and _names_program(shell.split(line, variables)):
            return None
    except UserError:
        return None
    prefix = Prefix(obstacles=_unexpanded(script))
    program = [word for words in script.commands for word in take_prefix(words, prefix)]
    if program and not (len(program) == 1 and is_python(program[0])):
        return None
    command = _python_call(line[match.start() :], program or [python], bare=not call)
    return replace(command, env=prefix.env, wrapper=prefix.wrapper, obstacles=prefix.obstacles + command.obstacles)


def _names_program(script: shell.Script) -> bool:
    """Tells `http_proxy=x llama-server` from `n_ctx=512 n_threads=2`."""
    rests = (take_prefix(words, Prefix()) for words in script.commands)
    return any(rest and is_program(rest[0]) and not KEYWORD.match("".join(rest[1:2])) for rest in rests)


def _python_call(text: str, program: list[str], bare: bool = False) -> Command:
    call = None if bare else CALL.match(text)
    keywords, obstacles = parse_keywords(text[call.end() :] if call else text, bare)
    if call and call[1]:
        obstacles.append("Llama.from_pretrained() needs its script: --run 'python app.py'. Or give model_path.")
    return Command(PYTHON.kind, program, keywords=keywords, obstacles=obstacles)


def _command_line(line: str, python: str, variables: Mapping[str, str]) -> Command:
    script = shell.split(line, variables)
    prefix = Prefix(obstacles=_unexpanded(script))
    found: Command | None = None
    strangers = []
    for words in script.commands:
        rest = take_prefix(words, prefix if found is None else Prefix())
        if rest and found is None and (found := _program(rest, python)):
            continue
        strangers += rest[:1]
    if found is None:
        if not strangers:
            raise UserError(f"The line names no engine. {_FORMS}")
        raise UserError(f"perfdoctor cannot run {strangers[-1][:80]!r}. {_FORMS}")
    prefix.obstacles += [
        f"The line also runs `{word[:80]}`, and perfdoctor starts no shell. Do that first, or use full paths."
        for word in strangers
    ]
    command = replace(found, env=prefix.env, wrapper=prefix.wrapper, obstacles=prefix.obstacles + found.obstacles)
    env = environment_of(command, {})
    if variable := command.about.config_variable:
        command.config_path = env.get(variable) or last_value(command.args, ["--config_file", "--config"]) or None
    if variable := command.about.key_variable:
        key = last_value(command.args, [API_KEY]) or env.get(variable) or ""
        # llama.cpp takes a list of keys.
        command.api_key = (key.partition(",")[0] if command.about.is_binary else key) or None
    return command


def _program(words: list[str], python: str) -> Command | None:
    name = stem(words[0])
    if name in RUNTIMES:
        container, args = parse_container(words)
        engine = guess_engine(container, args)
        return Command(engine, args=normalised(args, engine), container=container)
    if is_ollama(words[0]):
        return parse_ollama(words)
    if name == "llama":
        if len(words) < 2 or words[1] not in SUBCOMMANDS:
            raise UserError("Of the `llama` binary, only `llama cli`, `llama completion` and `llama serve` can be run.")
        return Command(SUBCOMMANDS[words[1]], words[:2], normalised(words[2:], SUBCOMMANDS[words[1]]))
    if kind := binary_kind(words[0]):
        return Command(kind, words[:1], normalised(words[1:], kind))
    if name.endswith(".py"):
        return Command(PYTHON.kind, [python], script=words)
    if name in LAUNCHERS and "run" in words:
        for at, word in enumerate(words):
            if is_python(word) and words[at - 1] not in ("-p", "--python"):
                return _interpreter(words[: at + 1], words[at + 1 :])
            if word.endswith(".py"):
                return _interpreter([*words[:at], "python"], words[at:])
    return _interpreter(words[:1], words[1:]) if is_python(words[0]) else None


def _interpreter(program: list[str], words: list[str]) -> Command:
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-m", "-c"):
        at += 2 if words[at] in ("-X", "-W") else 1
    program, words = program + words[:at], words[at:]
    for each in DESCRIPTIONS:
        if each.module and words[:2] == ["-m", each.module]:
            return Command(each.kind, program + words[:2], normalised(words[2:], each.kind))
    if words[:1] == ["-c"] and (call := CALL.search(code := "".join(words[1:2]))):
        return _python_call(code[call.start() :], program)
    if words[:1] in (["-m"], ["-c"]):
        raise UserError(f"perfdoctor cannot run `python {words[0]} {''.join(words[1:2])[:60]}`. {_FORMS}")
    return Command(PYTHON.kind, program, script=words)


def _unexpanded(script: shell.Script) -> list[str]:
    return [
        f"{text} has no value here, since perfdoctor starts no shell. Write the value in its place, or put the line "
        "in double quotes so that your shell fills it in."
        for text in script.unexpanded[:1]
    ]
