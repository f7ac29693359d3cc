"""The two sides of a gate, from what the user typed."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from perfdoctor.gate.saved import as_side, pick_run
from perfdoctor.measure.plan import commands_for
from perfdoctor.record.change import Change
from perfdoctor.record.errors import EngineError, UserError
from perfdoctor.record.gate import BASELINE, CANDIDATE
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Recording, Run
from perfdoctor.record.store import is_recording, open_recording, or_latest
from perfdoctor.settings.command import Command
from perfdoctor.workloads.profiles import adjusted, load_profile

_LIBRARY_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LLAMA_CPP_LIB_PATH", "PYTHONPATH", "PATH")


class CandidateError(UserError):
    """The candidate alone is at fault: a bisection can skip this commit and go on."""


@dataclass
class Sides:
    live: dict[str, Command] = field(default_factory=dict)
    saved: dict[str, Recording] = field(default_factory=dict)


def read_sides(
    given: dict[str, str], run_names: dict[str, str | None], model: str | None, python: str | None, change: Change
) -> Sides:
    sides, recordings = Sides(), {}
    given = {side: or_latest(text) for side, text in given.items()}
    for side, text in given.items():
        if os.path.isdir(text) or text.lower().endswith(".zip") or (os.path.isfile(text) and is_recording(Path(text))):
            recordings[side] = open_recording(Path(text))
            continue
        if run_names[side]:
            raise UserError(f"--{side}-run picks a run of a saved recording, and --{side} is not one.")
        try:
            sides.live.update(commands_for([text], [side], model, python, change))
        except (UserError, EngineError) as error:
            hint = "" if " " in text or os.path.exists(text) else " No saved recording is at that path either."
            raise (CandidateError if side == CANDIDATE else UserError)(f"--{side}: {error}{hint}") from error
    engine = next((command.engine for command in sides.live.values()), None)
    runs: dict[str, Run] = {}
    # A side that needs no choosing goes first, and its engine chooses for the other.
    for side in sorted(recordings, key=lambda side: not run_names[side] and len(recordings[side].user_runs) > 1):
        runs[side] = pick_run(recordings[side], side, run_names[side], engine)
        engine = runs[side].engine
    paired = len(runs) == 2 and os.path.samefile(*given.values()) and runs[BASELINE].name != runs[CANDIDATE].name
    sides.saved = {side: as_side(recordings[side], run, side, paired) for side, run in runs.items()}
    return sides


def workload_for(sides: Sides, name: str | None, depth: int | None, clients: int | None, turns: int | None) -> Profile:
    saved = next((recording.profile for recording in sides.saved.values()), None)
    profile = saved if saved and name is None else load_profile(name or "ci")
    return adjusted(profile, depth, clients, turns)


def two_builds(baseline: Command, candidate: Command) -> bool:
    """Two settings of one program, and two front ends in one folder, are meant to share a library."""
    if any(command.container or not command.program for command in (baseline, candidate)):
        return False
    if any(baseline.env.get(name) != candidate.env.get(name) for name in _LIBRARY_VARIABLES):
        return True
    old, new = (Path(shutil.which(side.program[0]) or side.program[0]).absolute() for side in (baseline, candidate))
    return old != new if baseline.engine == candidate.engine else old.parent != new.parent
