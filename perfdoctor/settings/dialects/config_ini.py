"""Settings in llama.cpp's config.ini, which newer binaries apply before their variables and flags."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import Command, IniEntry, IniFile
from perfdoctor.settings.parsing.flags import Option, canonical, options_of
from perfdoctor.settings.parsing.ini import ini_text
from perfdoctor.settings.table import BY_FLAG, CPU_MOE, OTHER_BY_FLAG
from perfdoctor.settings.workload_flags import INTERFERING_FLAGS, REACHING_FLAGS, WORKLOAD_FLAGS

_ROWS = {**BY_FLAG, **OTHER_BY_FLAG}
_BY_VARIABLE = {variable: row.spellings[0] for row in _ROWS.values() for variable in row.variables}
_BY_VARIABLE |= {"LLAMA_API_KEY": "--api-key", "HF_TOKEN": "--hf-token"}
_TRUE = ("on", "enabled", "true", "1")
# The table calls these switches, but in every build that reads the file they take a value.
_TAKE_A_VALUE = ("flash_attn", "grammar")
# The reaching switches that a value can turn off. A switch without a negation is on whatever its value.
_NEGATABLE = ("ag", "agent", "ui-mcp-proxy", "webui-mcp-proxy")

_LEFT_OUT = WORKLOAD_FLAGS | INTERFERING_FLAGS
# The system's file cannot be hidden. These do no harm there, or lose to the flags of a measurement ...
_HARMLESS = "--host --port -n -cnv -no-cnv -co -ptc --display-prompt --no-display-prompt --verbose-prompt --simple-io"
# ... and these are undone by a value in the user's file, which is applied after it.
_UNDONE_BY = {"--sleep-idle-seconds": "-1", "--log-jsonl": "false", "--no-log-jsonl": "true", "--log-colors": "off"}
_UNDONE_BY |= dict.fromkeys(("--api-prefix", "--ssl-key-file", "--ssl-cert-file", "--prompt-cache", "-sys"), "")


def flags_behind(key: str) -> list[str]:
    """Return the flags that a key may stand for. A key is a flag without its hyphens, or a flag's variable."""
    if key in _BY_VARIABLE:
        return [_BY_VARIABLE[key]]
    if key.startswith("LLAMA_ARG_"):
        name = key.removeprefix("LLAMA_ARG_").removeprefix("NO_")
        return ["--" + name.lower().replace("_", "-")]
    return [f"--{key}", f"-{key}"]


def is_key_for(key: str, flags: Iterable[str]) -> bool:
    """Return whether a key sets one of these flags, under any of its spellings."""
    return not set(map(canonical, flags_behind(key))).isdisjoint(map(canonical, flags))


def as_read_by(file: IniFile, offered: Collection[str]) -> IniFile:
    """Give each entry the flag that it amounts to. `offered` is Facts.flags: a program skips the keys that it lacks."""
    return replace(file, entries=tuple(_with_flag(entry, offered) for entry in file.entries))


def options_in(file: IniFile) -> list[Option]:
    """Return what a file sets as flags, the weakest first."""
    applied: dict[tuple[str, str], Option] = {}
    for entry in file.entries:
        if entry.flag:
            # Of several spellings of one option in a section, llama.cpp applies only the last.
            name = _ROWS[entry.flag].name if entry.flag in _ROWS else canonical(entry.flag)
            applied[entry.section, name] = Option(entry.flag, [entry.value] if entry.takes_value else [])
    return list(applied.values())


def ini_options(command: Command) -> list[Option]:
    """Return what the command's files set as flags, the weakest first."""
    return [option for file in command.ini_files or () for option in options_in(file)]


def given_flags(command: Command) -> set[str]:
    """Return the first spelling of every flag that the line or a file gives."""
    return {option.name for option in ini_options(command) + options_of(command.args)}


def keys_for(file: IniFile, flags: Collection[str]) -> list[str]:
    """Return the keys by which the file sets one of these flags."""
    return list(dict.fromkeys(entry.key for entry in file.entries if entry.flag and is_key_for(entry.key, flags)))


def without_keys(command: Command, flags: Collection[str], may_stay: Collection[IniFile] = ()) -> Command:
    """Take these flags out of the user's file, as the engine is to see it. The files in `may_stay` keep them."""
    if not command.ini_files:
        return command
    files = []
    for file in command.ini_files:
        keys = [] if file in may_stay else keys_for(file, flags)
        if keys and file.of_system:
            raise UserError(f"No flag undoes {keys[0]} in {file.path}. Remove it there, or move it to your own file.")
        kept = tuple(entry for entry in file.entries if entry.key not in keys)
        files.append(replace(file, entries=kept, removed=(*file.removed, *keys)))
    return replace(command, ini_files=tuple(files))


def measured_copy(command: Command) -> str:
    """Return the text that a measured engine reads in place of the user's file."""
    entries = []
    for file in command.ini_files or ():
        if file.of_system:
            undone = [flag for flag in _UNDONE_BY if keys_for(file, [flag])]
            entries += [IniEntry("default", flag.lstrip("-"), _UNDONE_BY[flag]) for flag in undone]
        else:
            entries += [entry for entry in file.entries if not (_reaches(entry) or is_key_for(entry.key, _LEFT_OUT))]
    return ini_text(entries)


def reaching_keys(file: IniFile) -> list[str]:
    """Return the keys with which a server would reach beyond loopback, start programs or keep prompts."""
    return list(dict.fromkeys(entry.key for entry in file.entries if _reaches(entry)))


def require_no_log_file(system: IniFile) -> None:
    """llama.cpp empties that log as soon as it reads the key, even for --help."""
    if keys := [entry.key for entry in system.entries if is_key_for(entry.key, ["--log-file"])]:
        raise _refusal(system, keys, "every start of llama.cpp would overwrite that log")


def require_measurable(system: IniFile, is_server: bool) -> None:
    """Raise UserError if the system's file sets what a measurement must leave out, and cannot undo."""
    if is_server and (keys := reaching_keys(system)):
        raise _refusal(system, keys, "a measured server would open a tunnel, offer tools or keep prompts")
    fixed = _LEFT_OUT - REACHING_FLAGS - {*_HARMLESS.split(), *_UNDONE_BY}
    if keys := keys_for(system, fixed):
        raise _refusal(system, keys, "perfdoctor could not choose the engine's work or read its log")


def _refusal(system: IniFile, keys: list[str], harm: str) -> UserError:
    return UserError(
        f"{system.path} sets {', '.join(keys)}, so {harm}. That file cannot be hidden from the engine. "
        "Move the setting to your own llama.cpp/config.ini, where perfdoctor leaves it out, "
        "or start the server yourself and give its URL."
    )


def _reaches(entry: IniEntry) -> bool:
    name = entry.key.removeprefix("no-")
    if is_key_for(name, [f"{hyphens}{each}" for each in _NEGATABLE for hyphens in ("-", "--")]):
        return (entry.value in _TRUE) == (name == entry.key)
    return is_key_for(entry.key, REACHING_FLAGS)


def _with_flag(entry: IniEntry, offered: Collection[str]) -> IniEntry:
    flag = next((flag for flag in flags_behind(entry.key) if flag in offered), "")
    is_variable = entry.key.startswith("LLAMA_ARG_")
    if not flag or (is_variable and {entry.key, entry.key.replace("_NO_", "_", 1)}.isdisjoint(offered)):
        return entry
    row = _ROWS.get(flag)
    if row and row.off:
        # Only a negated flag turns the value round. As a key, LLAMA_ARG_NO_X means the same as LLAMA_ARG_X.
        is_on = (entry.value in _TRUE) != (flag in row.off.split())
        return replace(entry, flag=(row.flags if is_on else row.off).split()[0], takes_value=False)
    is_switch = flag in CPU_MOE or (row is not None and row.kind == "bool" and row.name not in _TAKE_A_VALUE)
    return replace(entry, flag=flag, takes_value=not is_switch)
