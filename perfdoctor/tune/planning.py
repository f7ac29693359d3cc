"""From what the user typed for `tune` to a plan of one line."""

from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

from perfdoctor.compare.planning import ServerDetails, plan_for
from perfdoctor.compare.resume import Arguments
from perfdoctor.measure.plan import Plan
from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.tuning import Goal, Tuning
from perfdoctor.settings.command import Command
from perfdoctor.settings.dialects.ollama_options import as_private
from perfdoctor.settings.edit import can_change
from perfdoctor.tune.knobs import named

_CLIENTS = 4  # for a total rate, where the workload has one


def plan_tuning(
    arguments: Arguments, goal: str | None, keep: list[str], allow: list[str], out: Path | None, resume: Path | None
) -> tuple[Plan, Arguments, Tuning]:
    if goal is not None and goal not in get_args(Goal):
        raise UserError(f"--for {goal[:60]} is not a goal. Use one of: {', '.join(get_args(Goal))}.")
    keep, allow = named("--keep", keep), named("--allow", allow)
    if both := [name for name in keep if name in allow]:
        raise UserError(f"{both[0]} is given to both --keep and --allow. Leave one out.")
    plan, asked = plan_for(arguments, ServerDetails(), out, resume, "tune")
    if goal == "throughput" and not (resume or asked.clients or plan.profile.in_rounds):
        plan, asked = plan_for(replace(arguments, clients=_CLIENTS), ServerDetails(), out, resume, "tune")
    name = _chosen(plan.commands)
    # A running server is left alone: its line is measured in a server of our own, as every other line is.
    plan.kind, plan.commands, plan.missing = "tune", {name: as_private(plan.commands[name].as_copy())}, []
    if not can_change(plan.commands[name], Change({"n_threads": 1})):
        raise UserError("`tune` has to start the engine with other settings. Give --run the line that starts it.")
    if goal == "first-token" and not plan.profile.stream:
        raise UserError("An answer that is not streamed has no first token. Use --for answer, or set stream = true.")
    tuning = Tuning(cast(Goal, goal or "answer"), name, name, keep, allow)
    if earlier := plan.resumed.tuning if plan.resumed else None:
        if name != earlier.run or goal not in (None, earlier.goal):
            raise UserError(f"{resume} tuned another line, or for another goal. Leave out --resume to start anew.")
        tuning = replace(earlier, keep=keep or earlier.keep, allow=allow or earlier.allow)
    return plan, asked, tuning


def _chosen(commands: dict[str, Command]) -> str:
    """Of the engines that were found for a bare model: a server, and llama.cpp's own before a binding's."""

    def rank(name: str) -> tuple[bool, bool, bool]:
        about = commands[name].about
        return about.changes_per_request, about.is_binary, about.is_server

    return max(commands, key=rank)
