"""Times one request to embed texts, or to rank them against a query."""

from collections.abc import Callable
from typing import Any

from perfdoctor.engines.engine import OnPhase, Request
from perfdoctor.engines.http.completions import accepted
from perfdoctor.engines.http.wire import Wire
from perfdoctor.record.errors import EngineError
from perfdoctor.record.profile import Task
from perfdoctor.record.recording import Answer

_PATHS = {"embed": "/v1/embeddings", "rerank": "/v1/rerank"}


def embedded(
    wire: Wire,
    request: Request,
    model: str | None,
    on_phase: OnPhase,
    pids: list[int],
    failure: Callable[[str], EngineError],
) -> Answer:
    """The answer is one chunk, which holds the tokens that were read."""
    on_phase("generation", pids)
    try:
        reply = wire.post(_PATHS[request.task], _body(request.task, request.prompt, request.inputs, model))
    finally:
        on_phase("idle", pids)
    counted = accepted(reply, failure).count("prompt_tokens", "total_tokens")
    if reply.broken or not reply.reads:
        raise failure(reply.broken or "it gave an empty answer")
    tokens = counted or sum(len(text.split()) for text in request.inputs)
    return Answer([reply.reads[-1][0]], [tokens], prompt_tokens=tokens)


def task_served(wire: Wire) -> Task:
    """llama-server refuses both routes unless it was started for that work."""
    tasks: tuple[Task, ...] = ("rerank", "embed")
    served = (task for task in tasks if wire.post(_PATHS[task], _body(task, "word", ["word"], None)).status == 200)
    return next(served, "generate")


def _body(task: Task, query: str, texts: list[str], model: str | None) -> dict[str, Any]:
    body = {"input": texts} if task == "embed" else {"query": query, "documents": texts}
    return {**body, "model": model} if model else body
