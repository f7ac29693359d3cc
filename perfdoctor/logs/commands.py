"""Command lines, Llama() calls and server configs in a paste. They are read, and never run."""

import re
from dataclasses import replace

from perfdoctor.logs.wrappers import CALL, binding_keywords
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import Facts

_PROGRAM = re.compile(
    r"(?:(?<![\w.-])|(?<=\d)(?=llama-))"
    r"(?P<name>llama-[a-z-]{2,24}|llama (?:cli|serve|completion)|main|server|llava(?:-cli)?|speculative"
    r"|llama_cpp\.server|koboldcpp[\w-]{0,30})(?:\.exe|\.py)?[\"']?(?: {1,20}[\\^`])? {1,20}(?=--?[a-zA-Z])"
    r"|(?:docker|podman) run (?=.{0,600}llama)"
)
_BARE_PROGRAM = re.compile(r"\s{0,40}(?:[$>%] )?\S{0,300}\bllama-(?:server|cli|completion|bench)(?:\.exe)?\"?(?: -|$)")
_LEAD_IN = re.compile(
    r"(?:(?<!\S)[A-Z][A-Z\d_]{1,50}=(?:\"[^\"]{0,200}\"|[^\s\"]{0,200}) {1,9}(?:\\ {1,9})?){0,9}"
    r"(?:(?<!\S)(?:numactl|taskset|nice) .{0,200} )?"
    r"(?:(?:[\w.:/\\~-]{0,200}python[\d.]{0,5}(?:\.exe)?|py) (?:-m )?)?(?:\"[^\"]{0,200}|[\w.:/\\~-]{0,200})$"
)
_OF_LLAMA = re.compile(r"\.gguf|ggml|\s(?:-ngl|--n[-_]gpu[-_]layers|--ctx[-_]size)\s|\s-m \S{1,300}\.bin")
_SHELL_TAIL = re.compile(r"""(?:"[^"]{0,3000}"|'[^']{0,3000}'|[^`|&;<>\n])*""")
_FRONT_ENDS = ("llama-cli", "llama-server", "llama-completion", "llama_cpp.server", "main", "server")
_BENCH_FLAGS = re.compile(
    r" (?:-m|-t|-ngl|-ot|-ncmoe|-ctk|-ctv|-b|-ub|-sm|-ts|-dev|--[a-z-]{4,20}) [^\s,]{1,400}(?!\S)"
)
_MAX_TRIES = 8
_ELSEWHERE = {"HOME": "~", "PWD": "."}  # the command ran on another machine


def find_command(line: str, start: int, end: int) -> tuple[int, int] | None:
    """The span of a command in part of a line, with the variables and wrapper before it."""
    if line.find("Llama", start, end) >= 0 and (call := CALL.search(line, start, end)):
        return call.start(), end
    if line.find(" -", start, end) < 0 or line.startswith("level=", start):
        return None
    for _, found in zip(range(_MAX_TRIES), _PROGRAM.finditer(line, start, end), strict=False):
        if found["name"] in ("main", "server", "speculative") and not _OF_LLAMA.search(line, found.start(), end):
            continue
        lead_in = _LEAD_IN.search(line, max(start, found.start() - 600), found.start())
        return (lead_in.start() if lead_in else found.start()), end
    return None


def lists_flags(text: str) -> bool:
    """Whether the text is a program and any flags, so that a flag on the next line is one more."""
    return bool(_BARE_PROGRAM.match(text))


def program_of(command: str) -> str:
    found = _PROGRAM.search(command)
    return (found and found["name"]) or ""


def bare(command: str) -> str:
    """Without continuation marks, and without the pipes, redirections or prose that follow."""
    if CALL.match(command):
        depth = 0
        for at, character in enumerate(command):
            depth += (character == "(") - (character == ")")
            if character == ")" and not depth:
                return command[: at + 1]
        return command
    command = re.sub(r" [\\^`](?= -| \S{1,200} -|$)", "", command)
    kept = _SHELL_TAIL.match(command)
    end = kept.end() if kept else len(command)
    return command[: end - 2 if command.startswith(" 2>", end - 2) else end].strip()


def pasted_facts(line: str | None, config: str | None) -> Facts:
    """The settings that a command and a config ask for. One that cannot be understood gives none."""
    from perfdoctor.settings.command import Command
    from perfdoctor.settings.effective import facts_of
    from perfdoctor.settings.parsing.config import parse_config
    from perfdoctor.settings.parsing.line import parse_run

    program = program_of(line or "")
    if program.startswith("koboldcpp"):
        return Facts(command=line)
    foreign = bool(program) and program not in _FRONT_ENDS and not program.startswith("llama ")
    text = line or ""
    cut_short = text.count('"') % 2 == 1 or bool(re.search(r" (?:\.\.\.|…)(?: |$)", text))
    text += '"' * (text.count('"') % 2)
    defaults: dict[str, int] = {}
    try:
        command = Command("python-server")
        if CALL.match(text):
            keywords, defaults = binding_keywords(text)
            command = Command("python", ["python"], keywords=keywords)
        elif line:
            command = parse_run(_as_llama_cli(text) if foreign else text, environ=_ELSEWHERE)
        if config and command.engine == "python-server":
            command = replace(command, config=parse_config(config))
        facts = facts_of(command, environ={})
    except (UserError, ValueError, TypeError, SyntaxError, RecursionError):
        return Facts(command=line)
    # Other programs share llama-cli's flags and not its defaults; what is not in the paste may set anything.
    if foreign or cut_short or (command.config_path and not config):
        for name in [name for name, origin in facts.origin.items() if origin == "default"]:
            setattr(facts, name, getattr(Facts(), name))
            del facts.origin[name]
    if defaults and facts.origin.get(next(iter(defaults))) == "default":
        facts = replace(facts, **defaults)  # type: ignore[arg-type]
    if foreign:
        facts.front_end = None if program == "llama-bench" else "llama-cli"
    for name, origin in facts.origin.items():
        if origin == "flag":
            facts.quotes[name] = [" ".join((config or line or "").split())[:1000]]
    facts.command = line
    return facts


def _as_llama_cli(line: str) -> str:
    found = _PROGRAM.search(line)
    assert found is not None
    before, flags = line[: found.start()].rpartition(" ")[0], line[found.end() - 1 :]
    if found["name"] == "llama-bench":
        # Its lists of values are sweeps, which the table spells out row by row.
        flags = "".join(_BENCH_FLAGS.findall(flags))
    return f"{before} llama-cli{flags}"
