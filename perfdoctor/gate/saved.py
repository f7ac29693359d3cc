"""A saved recording as one side of a gate."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PureWindowsPath

from perfdoctor.record.errors import UserError
from perfdoctor.record.gate import CANDIDATE
from perfdoctor.record.recording import Recording, Run
from perfdoctor.settings.descriptions import about

_WORKLOAD: tuple[str, ...] = ("prompt_tokens", "gen_tokens", "depth", "chat", "stream", "request")
_WORKLOAD += ("clients", "turns", "system_tokens", "tools", "calls", "task")


def pick_run(recording: Recording, side: str, name: str | None, engine: str | None) -> Run:
    """The run that was named; else a gate's candidate, the only run, or the only one of the other side's engine."""
    timed = {piece.run for piece in recording.slices if piece.kind == "timed" and piece.stage == "compare"}
    runs = [run for run in recording.user_runs if run.name in timed or run.status == "failed"]
    if not runs:
        raise UserError(f"The {side} recording has nothing timed in it. Save one with compare --out or gate --out.")
    if name is None and recording.kind == "gate" and len(runs) > 1:
        name = CANDIDATE
    fitting = [run for run in runs if (run.name == name if name else len(runs) == 1 or run.engine == engine)]
    if len(fitting) != 1:
        names = ", ".join(repr(run.name) for run in runs)
        raise UserError(f"The {side} recording holds the runs {names}. Choose one with --{side}-run NAME.")
    return fitting[0]


def as_side(recording: Recording, run: Run, side: str, paired: bool = False) -> Recording:
    """That run alone, renamed. Unless `paired`, its blocks get numbers that the other side cannot have."""
    shift = 0 if paired else 2**41 if side == CANDIDATE else 2**40
    slices = [piece for piece in recording.slices if piece.run == run.name and piece.stage == "compare"]
    return replace(
        recording,
        profile=recording.profile and replace(recording.profile, depth=run.depth or recording.profile.depth),
        model=run.model or recording.model,
        runs=[replace(run, name=side, depth=None, line=None, model=None)],
        slices=[replace(piece, run=side, block=piece.block + shift) for piece in slices],
        samples=[replace(sample, run=side) for sample in recording.samples if sample.run == run.name],
        experiments=[],
    )


def joined(baseline: Recording, candidate: Recording) -> Recording:
    return replace(
        candidate,
        kind="gate",
        finished=baseline.finished and candidate.finished,
        runs=baseline.runs + candidate.runs,
        slices=baseline.slices + candidate.slices,
        samples=baseline.samples + candidate.samples,
    )


def mismatches(baseline: Recording, candidate: Recording) -> list[str]:
    """Why the figures of two recordings say nothing of each other. What either does not know is no mismatch."""
    machine = baseline.host.differences_from(candidate.host) if baseline.host and candidate.host else []
    return [*_model(baseline, candidate), *_workload(baseline, candidate), *(f"the machine ({it})" for it in machine)]


def unverified(baseline: Recording, candidate: Recording) -> list[str]:
    """What one of them does not record. The machine behind a URL is not the one that measured it."""
    unknown = [name for name in ("model", "profile") if not (getattr(baseline, name) and getattr(candidate, name))]
    if any(not side.host or about(side.runs[0].engine).source == "url" for side in (baseline, candidate)):
        unknown.append("machine")
    return unknown


def _model(baseline: Recording, candidate: Recording) -> Iterator[str]:
    if (old := baseline.model) and (new := candidate.model):
        if old.fingerprint != new.fingerprint:
            names = [f"{m.name or 'unnamed'} {m.quantisation or ''} of {m.size_bytes:,} bytes" for m in (old, new)]
            yield f"the model ({names[0]} against {names[1]})"
        return
    if named := different_models(baseline.runs[0], candidate.runs[0]):
        yield f"the model ({named})"


def different_models(old: Run, new: Run) -> str | None:
    """By what the engines say. A server at a URL gives a path or an alias where a log gives the model's own name."""
    alike = (about(old.engine).source == "url") == (about(new.engine).source == "url")
    for name in ("model_name", "quantisation") if alike else ("quantisation",):
        was, now = (PureWindowsPath(getattr(run.facts, name) or "").name for run in (old, new))
        if was and now and was != now:
            return f"{was} against {now}"
    return None


def _workload(baseline: Recording, candidate: Recording) -> Iterator[str]:
    if not (old := baseline.profile) or not (new := candidate.profile):
        return
    if old != new and (baseline.asked_profile or old) == (candidate.asked_profile or new):
        yield "the workload (compare fitted its lengths to each side's speed, which --profile ci would not)"
        return
    differing = [name for name in _WORKLOAD if getattr(old, name) != getattr(new, name)]
    if differing := differing + ["prompt"] * (old.prompt != new.prompt):
        yield f"the workload ({', '.join(differing)} of the profile)"
