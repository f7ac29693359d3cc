"""A profile that has the shape of relayed traffic: its lengths, shared starts, arrival times and settings."""

import math
from pathlib import Path
from typing import Any

from perfdoctor.record.errors import UserError
from perfdoctor.record.profile import Call, Profile
from perfdoctor.record.recording import Recording
from perfdoctor.record.relayed import Relayed
from perfdoctor.record.store import open_recording
from perfdoctor.workloads.captured import wordless_profile

# A measurement plays the traffic several times over, so it gets a stretch of it.
MOST_CALLS, _FEWEST_CALLS = 40, 4
_BUSY_SECONDS = 60.0
_LONGEST_PAUSE_S = 0.5
_LONGEST_ANSWER, _LONGEST_PROMPT = 512, 2_000_000
_UNTEMPLATED = ("completion", "completions", "infill")

_Sent = tuple[str, Relayed]  # by which client


def profile_from_recording(path: Path) -> Profile:
    recording = open_recording(path)
    sent = [(run.name, each) for run in recording.runs if run.traffic for each in run.traffic.requests]
    # A prompt that was refused for its length has a count, and is part of what a fix must serve.
    sent = sorted((each for each in sent if each[1].prompt_tokens > 0), key=lambda each: each[1].at)
    if not sent:
        raise UserError(
            f"{path} holds no relayed request to replay. Record some with `perfdoctor watch URL --listen PORT`."
        )
    stretch = _costliest_stretch(sent)
    requests = [request for _, request in stretch]
    profile = Profile("replay", f"{len(stretch)} of {len(sent)} relayed requests, with filler for their text.")
    profile.calls, profile.request = _calls(stretch), _settings(recording, stretch)
    profile.chat = 2 * sum(each.route in _UNTEMPLATED for each in requests) < len(requests)
    profile.prompt_tokens = max(call.prompt_tokens for call in profile.calls)
    profile.gen_tokens = max(call.gen_tokens for call in profile.calls)
    return profile


def _costliest_stretch(sent: list[_Sent]) -> list[_Sent]:
    """The one with most queueing and re-reading; of equals the longest, and then the earliest."""
    stretches = [_stretch(sent[start : start + MOST_CALLS]) for start in range(len(sent))]
    return max(stretches, key=lambda each: (round(sum(_lost(request) for _, request in each), 1), len(each)))


def _lost(request: Relayed) -> float:
    return (request.queue_ms or 0.0) / 1000 + (request.reread_s or 0.0)


def _stretch(sent: list[_Sent]) -> list[_Sent]:
    times = _arrivals(sent)
    return sent[: max(_FEWEST_CALLS, sum(at <= _BUSY_SECONDS for at in times))]


def _arrivals(sent: list[_Sent]) -> list[float]:
    """From the first, with each pause in which the server had nothing to do cut short."""
    times, busy_until = [], sent[0][1].at
    removed = busy_until
    for _, request in sent:
        removed += max(0.0, request.at - busy_until - _LONGEST_PAUSE_S)
        busy_until = max(busy_until, request.at + min(max(request.seconds, 0.0), 3600.0))
        times.append(round(request.at - removed, 3))
    return times


def _calls(sent: list[_Sent]) -> list[Call]:
    """A program that has several requests open at once is played by as many clients."""
    calls: list[Call] = []
    places: dict[int, int] = {}
    lanes: list[tuple[str, float]] = []  # whose, and when it is free
    for (name, request), at in zip(sent, _arrivals(sent), strict=True):
        follows = places.get(request.follows) if request.follows is not None else None
        # A client sends its next request on the last event, a moment before the connection closes.
        free = [lane for lane, (owner, until) in enumerate(lanes) if owner == name and until <= request.at + 0.02]
        lane = (
            calls[follows].client
            if follows is not None and calls[follows].client in free
            else min(free or [len(lanes)])
        )
        lanes[lane : lane + 1] = [(name, request.at + request.seconds)]
        prompt = min(request.prompt_tokens, _LONGEST_PROMPT)
        call = Call(lane, at, prompt, min(max(request.gen_tokens, 2), _LONGEST_ANSWER), follows)
        if follows is not None:
            most = min(prompt, calls[follows].prompt_tokens)
            call.shared_tokens = min(max(request.shared_tokens, 0), most)
            call.steady_tokens = min(max(request.steady_tokens, call.shared_tokens), most)
        places[request.number] = len(calls)
        calls.append(call)
    return calls


def _settings(recording: Recording, sent: list[_Sent]) -> dict[str, Any]:
    """Those of the client that waited longest."""
    waited = {name: math.fsum(each.seconds for owner, each in sent if owner == name) for name, _ in sent}
    profile = recording.run(max(waited, key=waited.__getitem__)).profile
    # A recording may come from a stranger, so it is sifted again.
    return wordless_profile(profile.request, "").request if profile else {}
