"""Gives each run the scale that makes its lengths tokens, and gives all the runs of one model the same one."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

from perfdoctor.measure.counting import Count, count_alike, scale_from_engine, scale_from_file, tokens_a_turn
from perfdoctor.measure.fleet import Fleet
from perfdoctor.measure.pace import WARMUP_TOKENS
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Answer, Recording, Run
from perfdoctor.record.scale import Scale
from perfdoctor.settings.edit import model_of
from perfdoctor.settings.parsing.container import host_path
from perfdoctor.workloads.prompts import ONE_EACH, taken_by_engine

_LONG_TEMPLATE = 128  # tokens
_UNCOUNTED_NOTE = "{} does not say how many tokens it reads, so each word of its prompts was counted as one token."


class Lengths:
    """A scale is found before a run's first request, and is recorded in the run after that request's answer."""

    def __init__(self, recording: Recording, fleet: Fleet) -> None:
        self._recording, self._fleet = recording, fleet
        self._found: dict[str, Scale] = {}  # by run, until its first answer
        self._stated: dict[tuple[str, str], Scale | None] = {}  # by server and model
        self._from_file = cache(scale_from_file)
        # A resumed job goes on as it began.
        measured = any(piece.kind != "warmup" for piece in recording.slices)
        self._in_words = measured and not any(run.scale for run in recording.runs)

    def follow(self, saved: Recording) -> None:
        """Give every run the prompts that the only run of a saved recording got, unless it had another model."""
        ours, theirs = self._recording.model, saved.model
        if ours and theirs and ours.fingerprint != theirs.fingerprint:
            return
        self._in_words = saved.runs[0].scale is None
        for run in self._recording.user_runs:
            run.scale = saved.runs[0].scale

    def scale_of(self, name: str) -> Scale:
        run = self._fleet.root(name)
        return run.scale or self._found.get(run.name, ONE_EACH)

    def find(self, name: str, profile: Profile, count: Count) -> None:
        """Find the scale of a loaded run. Its engine is asked only if the model's file cannot tell."""
        run = self._fleet.root(name)
        if self._in_words or run.scale:
            return
        alike = [other for other in self._recording.user_runs if self._has_model_of(other, run)]
        settled = [other.scale for other in alike if other.scale]
        # A gate's sides get the same text whatever they make of it: a change in their counts is for the gate to judge.
        if settled and self._recording.kind == "gate":
            run.scale = settled[0]
            return
        own = self._read(run) or self._read_downloaded(name) or self._ask(run, profile, count)
        if shared := _first_like(own, settled):
            run.scale = shared
        elif found := _first_like(own, [self._read(other) for other in alike]) or own:
            turn = tokens_a_turn(count, found) if profile.turns > 1 else 0
            self._found[run.name] = replace(found, template=_room_for_template(profile), turn=turn)
        else:
            run.scale = ONE_EACH
            self._recording.notes.append(_UNCOUNTED_NOTE.format(run.name))

    def settle(self, name: str, profile: Profile, answer: Answer, count_again: Callable[[], int | None]) -> None:
        """Record the run's scale, once its first answer has shown what the engine adds to a whole prompt."""
        run = self._fleet.root(name)
        if run.scale or (found := self._found.pop(run.name, None)) is None:
            return
        run.scale = replace(found, template=0)
        # Some servers only estimate their counts, and the roundings of many short questions add up.
        was_stated = any(stated and stated.filler is found.filler for stated in self._stated.values())
        if answer.cut or not _is_all_filler(profile) or not (profile.is_templated or was_stated):
            return
        text = profile.system_tokens + profile.depth + profile.prompt_tokens - taken_by_engine(profile, found)
        if (around := (answer.prompt_tokens or count_again() or 0) - text) <= 0:
            return
        if profile.is_templated:
            run.scale = replace(found, template=around - found.added)
        else:
            run.scale = replace(found, added=around, template=0)

    def _has_model_of(self, run: Run, other: Run) -> bool:
        """A run whose file is unknown is taken to have the job's model."""
        ours, theirs = (self._recording.model_for(each.name) for each in (run, other))
        return (ours and ours.fingerprint) == (theirs and theirs.fingerprint)

    def _read(self, run: Run) -> Scale | None:
        """Return the scale of the file that the run's line names, or that its server has loaded."""
        command = self._fleet.commands.get(run.name)
        if command and command.behind and command.behind.model_file:
            return self._from_file(command.behind.model_file)
        if command is None or not (path := model_of(command)) or (command.url and not command.hosted):
            return None
        if command.container and not command.hosted:
            outside = host_path(command.container, path)
            return self._from_file(outside) if outside else None
        model = self._recording.model_for(run.name)
        return self._from_file(model.path) if model else None

    def _read_downloaded(self, name: str) -> Scale | None:
        """Return the scale of the file that an engine fetched for itself, which its log names."""
        command = self._fleet.commands[name]
        path = None if command.url or command.container else self._fleet.alone(name).facts().model_path
        return self._from_file(path) if path else None

    def _ask(self, run: Run, profile: Profile, count: Count) -> Scale | None:
        command = self._fleet.commands[run.name]
        model = command.hosted.name if command.hosted else command.request.get("model")
        key = command.url or run.line or run.name, str(model)
        if key not in self._stated:
            # The job's own profile has the least depth of a sweep, so that every run is asked the same questions.
            depth = (self._recording.profile or profile).depth
            self._stated[key] = scale_from_engine(count, depth + profile.prompt_tokens)
        return self._stated[key]


def _first_like(own: Scale | None, scales: Iterable[Scale | None]) -> Scale | None:
    """Return the first scale that counts as a run's own does. Any will do for a run that has none."""
    return next((scale for scale in scales if scale and (own is None or count_alike(own, scale))), None)


def _is_all_filler(profile: Profile) -> bool:
    """Whether all the text of the first prompt has a known length."""
    return profile.prompt is None and not profile.tools


def _room_for_template(profile: Profile) -> int:
    """Return the tokens that the first prompt leaves free, so that it fits although its template is not yet known."""
    unused = max(0, profile.gen_tokens - WARMUP_TOKENS) if profile.task == "generate" else 0
    return max(0, _LONG_TEMPLATE - unused) if profile.is_templated and _is_all_filler(profile) else 0
