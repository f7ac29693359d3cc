"""Fits a plan to the work that its servers are for, and to the runs that can do that work."""

import os
from dataclasses import replace

from perfdoctor.engines.http.embeddings import task_served
from perfdoctor.engines.http.props import facts_from_props
from perfdoctor.engines.http.urls import root_of
from perfdoctor.engines.http.wire import Wire
from perfdoctor.measure.plan import Plan
from perfdoctor.record.errors import UserError
from perfdoctor.record.profile import Profile, Task
from perfdoctor.record.recording import Run
from perfdoctor.settings.command import Command
from perfdoctor.settings.descriptions import about
from perfdoctor.settings.dialects.binding import first_model
from perfdoctor.settings.dialects.config_ini import given_flags
from perfdoctor.settings.edit import flag_value
from perfdoctor.settings.environment import environment_of

_PROFILES = {"embed": "embeddings", "rerank": "rerank"}
_ON = ("1", "true", "on")


def for_its_task(plan: Plan) -> Plan:
    profile = plan.profile if plan.profile.task != "generate" else _as_served(plan)
    unable = {name: why for name, command in plan.commands.items() if (why := _why_unable(command, profile))}
    if unable and (len(unable) == len(plan.commands) or plan.kind == "gate"):
        name = next(iter(unable))
        raise UserError(f"{name} cannot run this workload: {unable[name]}. Give a server's command line or URL.")
    skipped = [Run(name, plan.commands[name].engine, status="skipped", reason=why) for name, why in unable.items()]
    commands = {name: command for name, command in plan.commands.items() if name not in unable}
    return replace(plan, profile=profile, commands=commands, missing=plan.missing + skipped)


def _as_served(plan: Plan) -> Profile:
    tasks: dict[Task, str] = {_task_of(command): name for name, command in plan.commands.items()}
    if len(tasks) > 1:
        told = ", and ".join(f"{name} is started to {task}" for task, name in tasks.items())
        raise UserError(f"The runs are for different work: {told}. Measure them apart.")
    if not tasks or (task := next(iter(tasks))) == "generate":
        return plan.profile
    length = plan.profile.prompt_tokens
    return Profile(
        _PROFILES[task], prompt=plan.profile.prompt, prompt_tokens=length, clients=plan.profile.clients, task=task
    )


def _task_of(command: Command) -> Task:
    if command.hosted:
        return "generate"
    if command.url:
        wire = Wire(root_of(command.url), command.api_key, 30)
        # Other servers embed beside generating, or would load a model to find out.
        told = facts_from_props(wire.get("/props", 5).json(), None)
        return task_served(wire) if about(told.front_end).is_binary and told.n_ctx else "generate"
    env = {name for name, value in environment_of(command, os.environ).items() if value.lower() in _ON}
    words = {*given_flags(command), *env}
    if words & {"--rerank", "--reranking", "LLAMA_ARG_RERANKING"} or flag_value(command, "--pooling") == "rank":
        return "rerank"
    if command.about.is_binary:
        return "embed" if words & {"--embedding", "--embeddings", "LLAMA_ARG_EMBEDDINGS"} else "generate"
    keys = {"embedding": flag_value(command, "--embedding"), **command.keywords, **first_model(command.config or {})}
    return "embed" if str(keys["embedding"]).lower() in _ON else "generate"


def _why_unable(command: Command, profile: Profile) -> str | None:
    asked_by = command.about.asked_by
    if command.url or asked_by == "http" or not profile.in_rounds:
        return None
    if profile.task != "generate":
        return f"only a server is measured when the work is to {profile.task}"
    if profile.is_concurrent:
        return "it serves one client at a time"
    return "it keeps no conversation between two requests" if asked_by == "flags" else None
