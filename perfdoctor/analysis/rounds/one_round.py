"""The figures of one round, which is one observation however many requests it holds."""

import math
from statistics import fmean

from perfdoctor.record.recording import Answer, Metric, RoundRequest


def answered(requests: list[RoundRequest]) -> list[RoundRequest]:
    return [each for each in requests if each.answer.times and each.answer.times[0] > 0]


def first_at(request: RoundRequest) -> float:
    return request.at + request.answer.times[0]


def end_of(request: RoundRequest) -> float:
    return request.at + request.answer.times[-1]


def tokens_read(answer: Answer) -> int:
    return max(0, (answer.prompt_tokens or 0) - (answer.cached_tokens or 0))


def queue_seconds(request: RoundRequest, requests: list[RoundRequest]) -> float:
    """Until the last other request that ended before its first token, and no more than the server's timer leaves."""
    first, answer = first_at(request), request.answer
    freed = (end_of(other) for other in requests if other.client != request.client and end_of(other) < first)
    waited = max(freed, default=0.0) - request.at
    if answer.reported_prompt_tps and answer.prompt_tokens:
        waited = min(waited, answer.times[0] - tokens_read(answer) / answer.reported_prompt_tps)
    return max(0.0, waited)


def token_seconds(requests: list[RoundRequest]) -> float | None:
    """A token's time as one client sees it. Texts to embed arrive whole, so their time is the request's."""
    if any(each.inputs for each in requests):
        seconds, tokens = sum(e.answer.times[-1] for e in requests), sum(e.answer.gen_tokens for e in requests)
    else:
        seconds = sum(each.answer.times[-1] - each.answer.times[0] for each in requests)
        tokens = sum(sum(each.answer.tokens[1:]) for each in requests)
    return seconds / tokens if seconds > 0 and tokens > 0 else None


def percentile(values: list[float], share: float) -> float:
    """By nearest rank, so that it is a wait that somebody had."""
    return sorted(values)[max(0, math.ceil(share * len(values)) - 1)]


def cost_of(requests: list[RoundRequest], metric: Metric) -> float | None:
    """Seconds a token for a rate, and milliseconds for a first token."""
    if not (requests := answered(requests)):
        return None
    if metric == "gen_tps":
        return token_seconds(requests)
    if metric == "total_tps":
        return max(map(end_of, requests)) / max(1, sum(each.answer.gen_tokens for each in requests))
    if metric == "prompt_tps":
        read = sum(tokens_read(each.answer) for each in requests)
        return sum(each.answer.times[0] - queue_seconds(each, requests) for each in requests) / read if read else None
    firsts = [1000 * each.answer.times[0] for each in requests if each.inputs <= 1] or [0.0]
    return fmean(firsts) if metric == "ttft_ms" else percentile(firsts, 0.95)
