"""Asks any server one question, and checks that the reply is whole."""

from collections.abc import Callable
from typing import Any

from perfdoctor.engines.chunks import unstreamed
from perfdoctor.engines.engine import OnPhase, Request
from perfdoctor.engines.http.events import Stream, read_stream
from perfdoctor.engines.http.wire import Reply
from perfdoctor.engines.process.failure import CONTEXT_TOO_SMALL, context_exceeded
from perfdoctor.record.errors import Busy, EngineError
from perfdoctor.record.recording import Answer

Send = Callable[[Request, Callable[[], None] | None], Answer]
_WORKLOAD = ("prompt", "messages", "max_tokens", "max_completion_tokens", "n_predict", "stream", "stream_options")


def body_for(request: Request, fields: dict[str, Any]) -> dict[str, Any]:
    """OpenAI's form, which the binding's calls share. The workload replaces any prompt or length in `fields`."""
    body = {} if request.seed is None else {"seed": request.seed % 2**31}
    body |= {key: value for key, value in fields.items() if key not in _WORKLOAD}
    messages = request.messages or [{"role": "user", "content": request.prompt}]
    asked = {"messages": messages} if request.chat else {"prompt": request.prompt}
    return {**body, **asked, "max_tokens": request.tokens, "stream": request.stream}


def path_for(request: Request) -> str:
    return "/v1/chat/completions" if request.chat else "/v1/completions"


def in_phases(send: Send, request: Request, on_phase: OnPhase, pids: list[int]) -> Answer:
    try:
        if not request.stream:
            return unstreamed(lambda part: send(part, None), request, on_phase, pids)
        on_phase("prompt", pids)
        return send(request, lambda: on_phase("generation", pids))
    finally:
        on_phase("idle", pids)


def answer_to(request: Request, stream: Stream, generated: int | None = None) -> Answer:
    if request.on_text:
        request.on_text("".join(stream.texts))
    return stream.answer(request.tokens, generated)


def whole_stream(reply: Reply, failure: Callable[[str], EngineError]) -> Stream:
    stream = accepted(reply, failure)
    if not (stream.finish or stream.done):
        raise failure(reply.broken or f"the stream broke off after {len(stream.chunks)} chunks")
    return stream


def accepted(reply: Reply, failure: Callable[[str], EngineError]) -> Stream:
    stream = read_stream(reply.reads)
    if reply.status in (429, 503):
        raise Busy(reply.status, reply.retry_after)
    if reply.status in (401, 403):
        raise failure(f"it refused the request (HTTP {reply.status}): check the API key")
    if stream.error or reply.status not in (0, 200):
        if context_exceeded(reply.text[-2000:]):
            raise failure(CONTEXT_TOO_SMALL)
        words = stream.error or " ".join(reply.text[:200].split())
        raise failure(f"it answered with an error (HTTP {reply.status}): {words}")
    return stream
