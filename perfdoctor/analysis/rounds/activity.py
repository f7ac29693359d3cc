"""perfdoctor's own rounds as the events that a log gives, so that one cause serves both."""

from perfdoctor.analysis.rounds.one_round import answered, end_of, first_at, queue_seconds, tokens_read
from perfdoctor.logs.rules import signs_of
from perfdoctor.record.activity import Activity, Reread, Tally
from perfdoctor.record.events import Request, count_cut, count_queue, count_request
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import RoundRequest, Run, Slice

# Shares are of words, and a template's tokens are not spread as evenly.
_LEAST_MISSED, _SHARE_MISSED = 64, 0.3
_OVERLAP = 0.2
_TEMPLATE_TOKENS = 24


def activity_in(run: Run, profile: Profile | None, slices: list[Slice]) -> Activity | None:
    """None for plain slices, which say nothing of a user's traffic unless their prompt did not fit."""
    timed = [piece for piece in slices if piece.kind == "timed"]
    if not profile or profile.task != "generate" or not any(piece.round or piece.answer.cut for piece in timed):
        return None
    activity = Activity()
    lost: Reread = "forced" if signs_of(run.facts).reprocessed else "dropped"
    for piece in timed:
        requests = piece.round or [RoundRequest(1, 1, 0.0, piece.answer)]
        _add_requests(activity, answered(requests), lost)
        _add_cuts(activity, requests, profile)
    for piece in slices:
        if piece.kind == "full" and (seconds := piece.answer.token_seconds):
            activity.alone.add(seconds * piece.answer.gen_tokens, piece.answer.gen_tokens)
    return activity


def _add_requests(activity: Activity, requests: list[RoundRequest], lost: Reread) -> None:
    waits = [queue_seconds(each, requests) for each in requests]
    served = [(each.at + wait, end_of(each)) for each, wait in zip(requests, waits, strict=True)]
    for asked, wait, (began, ended) in zip(requests, waits, served, strict=True):
        answer, first = asked.answer, first_at(asked)
        activity.placed += 1
        activity.longest_prompt = max(activity.longest_prompt, answer.prompt_tokens or 0)
        if wait:
            ahead = sum(asked.at < end <= began + 1e-9 for _, end in served) or 1
            count_queue(activity, wait, min(ahead, len({each.client for each in requests}) - 1))
        middle = (first + ended) / 2
        activity.most_at_once = max(activity.most_at_once, sum(start <= middle <= end for start, end in served))
        company = sum(max(0.0, min(ended, end) - max(first, start)) for start, end in served) - (ended - first)
        request = Request(
            prompt_s=first - began,
            read=tokens_read(answer),
            whole=answer.prompt_tokens if answer.cached_tokens is not None else None,
            rereads=_rereads(asked, first - began, lost),
            generation_s=ended - first,
            generated=answer.gen_tokens,
            timed_tokens=sum(answer.tokens[1:]),
            at_once=2 if company > _OVERLAP * (ended - first) else 1,
        )
        count_request(activity, request)


def _rereads(request: RoundRequest, seconds: float, lost: Reread) -> dict[Reread, Tally]:
    whole, cached = request.answer.prompt_tokens, request.answer.cached_tokens
    if not whole or cached is None:
        return {}
    missed: dict[Reread, float] = {
        lost: request.shared * whole - cached,
        "changed": request.steady * whole - max(cached, request.shared * whole),
    }
    return {
        why: Tally(1, seconds * tokens / max(1, whole - cached), round(tokens))
        for why, tokens in missed.items()
        if tokens > max(_LEAST_MISSED, _SHARE_MISSED * request.steady * whole)
    }


def _add_cuts(activity: Activity, requests: list[RoundRequest], profile: Profile) -> None:
    """A refusal ends a conversation, so the turns after it are counted too, at the length that they would have had."""
    cut = [each for each in requests if each.answer.cut]
    if not cut:
        return
    unsent = sum(profile.turns - each.turn for each in cut if not each.answer.times and not profile.calls)
    opening = max((each.answer.prompt_tokens or 0 for each in requests if each.turn == 1), default=0)
    opening = max(opening, profile.system_tokens + profile.depth + profile.prompt_tokens)
    grown = opening + (profile.turns - 1) * (profile.prompt_tokens + profile.gen_tokens + _TEMPLATE_TOKENS)
    longest = max((call.prompt_tokens for call in profile.calls), default=grown)
    count_cut(activity, longest, count=len(cut) + unsent)
