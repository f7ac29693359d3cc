"""A run's rounds by client, by turn and by batch size."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean, median

from perfdoctor.analysis.rounds.one_round import answered, percentile, queue_seconds, token_seconds
from perfdoctor.record.recording import RoundRequest
from perfdoctor.record.result import BatchSummary, ClientSummary, RunSummary, TurnSummary


def add_breakdown(summary: RunSummary, rounds: list[list[RoundRequest]], by_turn: bool) -> None:
    rounds = [answered(each) for each in rounds]
    if not (requests := [request for each in rounds for request in each]):
        return
    firsts = [1000 * each.answer.times[0] for each in requests if each.inputs <= 1] or [0.0]
    summary.ttft_p50_ms, summary.ttft_p95_ms = median(firsts), percentile(firsts, 0.95)
    summary.cached_share = _cached_share(requests)
    if any(each.inputs for each in requests):
        summary.batches = [_batch(size, alike) for size, alike in _by(requests, lambda each: each.inputs)]
        return
    queued = {id(request): queue_seconds(request, each) for each in rounds for request in each}
    for client, own in _by(requests, lambda each: each.client):
        seconds, waited = token_seconds(own), 1000 * fmean(queued[id(each)] for each in own)
        summary.clients.append(ClientSummary(client, len(own), seconds and 1 / seconds, _first_ms(own), waited))
    for turn, alike in _by(requests, lambda each: each.turn) if by_turn else []:
        sizes = [each.answer.prompt_tokens for each in alike if each.answer.prompt_tokens]
        size = round(median(sizes)) if sizes else None
        summary.turns.append(TurnSummary(turn, size, _first_ms(alike), _cached_share(alike)))


def _by(requests: list[RoundRequest], key: Callable[[RoundRequest], int]) -> list[tuple[int, list[RoundRequest]]]:
    groups = defaultdict(list)
    for request in requests:
        groups[key(request)].append(request)
    return sorted(groups.items())


def _first_ms(requests: list[RoundRequest]) -> float:
    return 1000 * fmean(each.answer.times[0] for each in requests)


def _cached_share(requests: list[RoundRequest]) -> float | None:
    told = [each.answer for each in requests if each.answer.prompt_tokens and each.answer.cached_tokens is not None]
    return sum(a.cached_tokens or 0 for a in told) / sum(a.prompt_tokens or 0 for a in told) if told else None


def _batch(size: int, requests: list[RoundRequest]) -> BatchSummary:
    seconds = sum(each.answer.times[-1] for each in requests)
    return BatchSummary(size, size * len(requests) / seconds, sum(e.answer.gen_tokens for e in requests) / seconds)
