"""One run for each combination of line, model, varied setting and depth."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import product
from pathlib import Path

from perfdoctor.compare.resume import Arguments
from perfdoctor.compare.variations import Variation, variations_in
from perfdoctor.measure.naming import unused_name
from perfdoctor.measure.plan import Plan, changed
from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Run
from perfdoctor.reports.phrases import setting_value
from perfdoctor.settings.command import Command
from perfdoctor.settings.edit import model_of, with_model
from perfdoctor.workloads.profiles import adjusted

MOST_RUNS = 100
_NO_DEPTH: tuple[int | None] = (None,)
# Before anything is loaded, only the best case is known: a fast disk, and an engine that answers at once.
_BYTES_A_SECOND, _SECONDS_A_RUN = 4e9, 1.0


def swept(plan: Plan, arguments: Arguments) -> Plan:
    variations, depths = variations_in(arguments.vary), arguments.depths if len(arguments.depths) > 1 else []
    if not (variations or depths or arguments.more_models):
        return plan
    adjusted(plan.profile, max(depths, default=None), None, None)
    commands, notes = plan.commands, list(plan.notes)
    if not arguments.runs and len(commands) > 1:
        name = max(commands, key=lambda name: (commands[name].about.is_server, commands[name].about.is_binary))
        commands = {name: commands[name]}
        notes.append(f"The sweep ran in {name}. Give --run for another front end.")
    if depths and not arguments.runs and "n_ctx" not in arguments.settings:
        context = _context_for(plan.profile, max(depths))
        commands = {name: changed(command, Change({"n_ctx": context})) for name, command in commands.items()}
    commands = dict(_for_each_model(commands, arguments))
    count = len(commands) * math.prod(len(each.values) for each in variations) * max(1, len(depths))
    if count > MOST_RUNS:
        raise UserError(f"This sweep has {count} runs, and the limit is {MOST_RUNS}. Give fewer values, or try `tune`.")
    plan = replace(plan, commands={}, swept={}, notes=notes, missing=plan.missing if arguments.runs else [])
    for (name, command), values in product(commands.items(), product(*(each.values for each in variations))):
        varied = {each.label: value for each, value in zip(variations, values, strict=True)}
        line = " ".join([name, *(f"{label}={setting_value(value)}" for label, value in varied.items())])
        altered = _with_values(name, command, variations, values)
        for depth in depths or _NO_DEPTH:
            run = unused_name(line if depth is None else f"{line} depth={depth}", list(plan.commands))
            plan.commands[run] = altered
            plan.swept[run] = Run(run, command.engine, depth=depth, varied=varied, line=line if depths else None)
    return plan


def check_budget(plan: Plan) -> None:
    if not plan.swept or not plan.budget or plan.resumed:
        return
    paths = {run.line or name: model_of(plan.commands[name]) for name, run in plan.swept.items()}
    loading = sum(os.path.getsize(path) for path in paths.values() if path and os.path.isfile(path)) / _BYTES_A_SECOND
    if (least := loading + _SECONDS_A_RUN * len(plan.swept)) > plan.budget:
        raise UserError(
            f"--budget {plan.budget:g} cannot hold this sweep: its {len(plan.swept)} runs take at least {least:.0f} s. "
            "Give fewer values, or leave out --budget to have it follow the load time."
        )


def _context_for(profile: Profile, depth: int) -> int:
    """With a tenth to spare, for the tools and the markers of later turns, which no length counts."""
    prompt = max(profile.prompt_tokens, len(profile.prompt or "") // 2)
    tokens = replace(profile, depth=depth).tokens_a_client(prompt)
    return profile.clients * 1024 * math.ceil(1.1 * tokens / 1024)


def _for_each_model(commands: dict[str, Command], arguments: Arguments) -> Iterator[tuple[str, Command]]:
    if not arguments.more_models:
        yield from commands.items()
        return
    models = [str(arguments.model), *arguments.more_models]
    if fixed := [name for name, command in commands.items() if model_of(command) != arguments.model]:
        raise UserError(f"{fixed[0]} has a model of its own. To compare files, give a --run that names none.")
    stems = [Path(model).stem for model in models]
    names: list[str] = []
    for (name, command), (stem, model) in product(commands.items(), zip(stems, models, strict=True)):
        label = stem if stems.count(stem) == 1 else f"{Path(model).absolute().parent.name}/{stem}"
        names.append(unused_name(label if len(commands) == 1 else f"{name} {label}", names))
        yield names[-1], with_model(command, model)


def _with_values(name: str, command: Command, variations: list[Variation], values: tuple[object, ...]) -> Command:
    changes = (Change({each.setting: value}) for each, value in zip(variations, values, strict=True))
    try:
        return changed(command, reduce(Change.then, changes, Change()))
    except UserError as error:
        raise UserError(f"--vary cannot change {name}: {error}") from None
