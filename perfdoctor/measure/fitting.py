"""Fits the lengths of a workload to a slow machine, where the user has chosen none."""

import math
from dataclasses import replace
from statistics import median

from perfdoctor.measure.pace import Costs
from perfdoctor.record.profile import Call, Profile

_SHORTEST_PROMPT = 32
# A job reads some forty prompts, so one may take that share of the budget.
_PROMPTS_A_JOB, _ALWAYS_AFFORDABLE = 40, 3.0
# A replay is played this often: to find its faults, and on both sides of an experiment.
_ROUNDS_A_JOB, _AFFORDABLE_ROUND = 12, 10.0
_REPLAY_PROBE = 64
_LEAST_REPEATED, _LEAST_ANSWER = 96, 6  # tokens: less would hide a prompt that is read again, or give no rate


def probe_for(profile: Profile) -> Profile:
    """Return the work of the job's first request, which is short since nothing is yet known of the speed."""
    return replace(
        profile, prompt_tokens=min(profile.prompt_tokens, _REPLAY_PROBE if profile.calls else _SHORTEST_PROMPT)
    )


def fitted(profile: Profile, probed: Costs, probe_tokens: int, seconds: float, context: int | None) -> Profile:
    """Return the profile with prompts and answers as long as `seconds` can hold.

    `context` is what one request may hold. A prompt that overflows it is a fault to be found, and keeps its length.
    """
    # The first request may also have paid for reading the file. A prompt's token never costs more than an answer's.
    a_prompt_token = min(probed.prompt_seconds / probe_tokens, probed.token_seconds)
    if profile.calls:
        if context and profile.prompt_tokens + profile.gen_tokens > context:
            return profile
        return _replay(profile, a_prompt_token, probed.token_seconds, max(_AFFORDABLE_ROUND, seconds / _ROUNDS_A_JOB))
    affordable = max(_ALWAYS_AFFORDABLE, seconds / _PROMPTS_A_JOB) / a_prompt_token
    while profile.prompt_tokens > max(affordable, _SHORTEST_PROMPT):
        profile = replace(profile, prompt_tokens=profile.prompt_tokens // 2, gen_tokens=profile.gen_tokens // 2)
    return profile


def _replay(profile: Profile, a_prompt_token: float, a_token: float, seconds: float) -> Profile:
    """Shrink every request, and the pauses between them, by one factor, so that the traffic keeps its shape."""
    work = sum((c.prompt_tokens - c.shared_tokens) * a_prompt_token + c.gen_tokens * a_token for c in profile.calls)
    factor = seconds / work
    if factor >= 1:
        return profile
    repeated = [call.steady_tokens for call in profile.calls if call.steady_tokens >= _LEAST_REPEATED]
    typical = median(repeated or [call.prompt_tokens for call in profile.calls])
    of_prompts = min(1.0, max(factor, _LEAST_REPEATED / typical))
    calls = [_shrunk(call, of_prompts, factor) for call in profile.calls]
    prompt_tokens = max(call.prompt_tokens for call in calls)
    return replace(profile, calls=calls, prompt_tokens=prompt_tokens, gen_tokens=max(c.gen_tokens for c in calls))


def _shrunk(call: Call, of_prompts: float, of_answers: float) -> Call:
    return replace(
        call,
        at=round(call.at * of_answers, 3),
        prompt_tokens=max(min(call.prompt_tokens, _SHORTEST_PROMPT), math.ceil(call.prompt_tokens * of_prompts)),
        gen_tokens=max(min(call.gen_tokens, _LEAST_ANSWER), round(call.gen_tokens * of_answers)),
        shared_tokens=math.ceil(call.shared_tokens * of_prompts),
        steady_tokens=math.ceil(call.steady_tokens * of_prompts),
    )
