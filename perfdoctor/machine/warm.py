"""Placing a model's cached pages anew, with the speed before and after."""

import os
import time
from pathlib import Path
from statistics import median

from perfdoctor.engines.discovery.inspect import inspect_engine
from perfdoctor.engines.engine import Engine
from perfdoctor.measure.page_placement import Say, loaded, read_by_generation, token_seconds
from perfdoctor.measure.plan import commands_for, found_commands
from perfdoctor.probes.memory import pages
from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.model import Model, Placement
from perfdoctor.settings.command import Command
from perfdoctor.settings.descriptions import LLAMA_SERVER
from perfdoctor.settings.edit import model_of, with_change
from perfdoctor.settings.effective import facts_of

_TIMED_ANSWERS = 3
_TIMED_SECONDS = 1.5
_EVICTED = 0.1


def warming_command(
    model: Model, line: str | None, threads: int | None, llama_cpp: Path | None, python: str | None
) -> Command:
    """The user's own line, or an engine's defaults, with threads spread over the nodes unless it chooses otherwise."""
    if line:
        [command] = commands_for([line], [], model.path, python, Change()).values()
    else:
        found, _ = found_commands(model.path, llama_cpp, python, Change())
        # A server loads once for all the answers, and adds no chat template to the prompt.
        command = found.get(LLAMA_SERVER.kind) or next(iter(found.values()))
    if command.url:
        raise UserError("A running server holds its pages where they are. Stop it, and give --run its command line.")
    named = model_of(command)
    if not command.container and (not named or os.path.realpath(named) != os.path.realpath(model.path)):
        raise UserError(f"--run loads another model than {model.path}. Name the same one, or none.")
    settings = {"n_threads": threads} if threads else {}
    spread = (
        {} if facts_of(command).numa else {"numa": "numactl" if "numactl" in str(command.wrapper) else "distribute"}
    )
    return with_change(command, Change(settings | spread), inspect_engine(command)[0].flags)


def rewarm(command: Command, model: Model, say: Say) -> tuple[Placement, Placement]:
    """The placement and the speed, before and after."""
    if model.storage == "memory":
        raise UserError(f"{model.path} is on {model.filesystem}, whose pages cannot be evicted. Copy it to a disk.")
    before = _placement(model)
    # Timing a cold model would time the disk.
    if before.cached_share is None or before.cached_share > 0.5:
        say("Measuring the speed as the pages lie")
        with loaded(command, say) as engine:
            before.gen_tps = _speed(engine)
    say("Evicting the model")
    pages.evict(model.shards)
    if (left := pages.cached_share(model.shards) or 0.0) > _EVICTED:
        raise UserError(
            f"{left:.0%} of {model.path} stays in memory, because a running program has it open. "
            "Stop that program, and run this again."
        )
    say("Reading the model by generation")
    with loaded(command, say) as engine:
        read_by_generation(engine, model)
        speed = _speed(engine)
    after = _placement(model)
    after.gen_tps = speed
    return before, after


def _placement(model: Model) -> Placement:
    return Placement(pages.cached_share(model.shards), pages.placement(model.shards))


def _speed(engine: Engine) -> float | None:
    """The first answer also maps the pages into the process, so it is not timed."""
    token_seconds(engine, 0)
    timed: list[float | None] = []
    until = time.monotonic() + _TIMED_SECONDS
    while len(timed) < _TIMED_ANSWERS or time.monotonic() < until:
        timed.append(token_seconds(engine, len(timed) + 1))
    known = [seconds for seconds in timed if seconds]
    return 1 / median(known) if known else None
