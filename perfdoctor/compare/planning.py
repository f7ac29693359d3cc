"""From what the user typed for `compare` to a plan."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfdoctor.compare.resume import Arguments, check_same_workload, joined, recall, with_workload_of
from perfdoctor.compare.sweeps import swept
from perfdoctor.engines.ollama.lookup import with_model_found
from perfdoctor.engines.running.look import with_what_is_behind
from perfdoctor.engines.running.processes import the_running_server
from perfdoctor.measure.plan import Plan, commands_for, found_commands
from perfdoctor.measure.task import for_its_task
from perfdoctor.probes.host import read_host
from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.recording import Recording
from perfdoctor.record.store import open_recording
from perfdoctor.settings.command import Command
from perfdoctor.settings.parsing.config import with_config
from perfdoctor.workloads.profiles import adjusted, load_profile


@dataclass
class ServerDetails:
    """What the user knows of the servers behind the URLs, in their order."""

    pids: list[int] = field(default_factory=list)
    logs: list[Path] = field(default_factory=list)
    configs: list[Path] = field(default_factory=list)
    api_key: str | None = None


def plan_for(
    arguments: Arguments, details: ServerDetails, out: Path | None, resume: Path | None, kind: str = "compare"
) -> tuple[Plan, Arguments]:
    """Also returns what was typed, as a resumed job recalls it."""
    if out and resume and out.resolve() != resume.resolve():
        raise UserError("--resume adds to the recording where it lies. Leave out --out.")
    earlier = _resumable(resume, kind) if resume else None
    if resume and earlier:
        arguments = _recalled(arguments, resume, earlier)
    if not arguments.model and not arguments.runs:
        if not (url := the_running_server(kind, "--run ")):
            raise UserError(
                f"No server is running. Name a model, as in `perfdoctor {kind} model.gguf`, or give a --run. "
                "Or try `perfdoctor demo`."
            )
        arguments = replace(arguments, runs=[url])
    profile = adjusted(load_profile(arguments.profile), arguments.depth, arguments.clients, arguments.turns)
    plan = Plan("compare", {}, profile, out=resume or out, resumed=earlier)
    change = Change(arguments.settings)
    if arguments.runs:
        plan.commands = commands_for(arguments.runs, arguments.names, arguments.model, arguments.python, change)
    else:
        llama_cpp = Path(arguments.llama_cpp) if arguments.llama_cpp else None
        plan.commands, plan.missing = found_commands(str(arguments.model), llama_cpp, arguments.python, change)
        plan.found = [name for name, command in plan.commands.items() if not command.hosted]
    plan.commands = _with_details(plan.commands, details, arguments.model)
    plan = swept(for_its_task(plan), arguments)
    if earlier:
        check_same_workload(earlier, plan.profile, resume)
        plan.profile = earlier.profile if earlier.asked_profile and earlier.profile else plan.profile
        plan.commands = joined(earlier, plan.commands, arguments.names)
    return plan, arguments


def _resumable(folder: Path, kind: str) -> Recording:
    recording = open_recording(folder)
    if not folder.is_dir() or recording.kind != kind:
        raise UserError(f"{folder} is not a folder that `{kind}` wrote, so it cannot be resumed. Try `diagnose`.")
    return recording


def _recalled(arguments: Arguments, folder: Path, earlier: Recording) -> Arguments:
    before = recall(folder, earlier)
    if arguments.model or arguments.runs:
        return with_workload_of(before, arguments)
    if before is None:
        raise UserError(
            "Commands are never run from a recording, and keys are never kept. "
            f"Repeat the command that made this one, with --resume {folder} added."
        )
    if before.directory != os.getcwd() and _has_relative_paths(before):
        raise UserError(f"That job was started in {before.directory}. Run this command from there.")
    return before


def _has_relative_paths(arguments: Arguments) -> bool:
    paths = [
        arguments.model,
        arguments.llama_cpp,
        arguments.python,
        arguments.profile if arguments.profile.endswith(".toml") else None,
    ]
    return bool(arguments.runs) or any(path and not os.path.isabs(path) for path in paths)


def _with_details(commands: dict[str, Command], details: ServerDetails, model: str | None) -> dict[str, Command]:
    urls = [name for name, command in commands.items() if command.url]
    if max(len(details.pids), len(details.logs), len(details.configs), bool(details.api_key)) > len(urls):
        raise UserError(
            "--pid, --log, --config and --api-key describe a --run URL, and there are more of them than URLs."
        )
    for path in (*details.logs, *details.configs):
        if not path.is_file():
            raise UserError(f"{path} is not a file. Check the path given to --log or --config.")
    commands = dict(commands)
    for index, name in enumerate(urls):
        command = replace(commands[name], api_key=commands[name].api_key or details.api_key)
        if index < len(details.pids):
            command.pid = details.pids[index]
        if index < len(details.logs):
            command.log_path = str(details.logs[index])
        if index < len(details.configs):
            command = with_config(replace(command, config_path=str(details.configs[index])))
        # With a key, a PID or a log, more can be seen of an Ollama.
        commands[name] = command if command == commands[name] else with_model_found(command, model)
        commands[name] = with_what_is_behind(commands[name], read_host())
    return commands
