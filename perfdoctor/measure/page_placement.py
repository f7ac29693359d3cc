"""Placing a model's cached pages. Each stays on the NUMA node whose thread read it first.

A prompt and a generated token divide the weights among the threads differently, so it must be generation that reads
them first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from perfdoctor.engines.engine import Engine, Request
from perfdoctor.engines.open import open_engine
from perfdoctor.probes.memory import pages
from perfdoctor.record.errors import EngineError
from perfdoctor.record.model import Model
from perfdoctor.settings.command import Command

Say = Callable[[str], None]

_SHORTEST_PROMPT = "The"
_TOKENS = 32
# A mixture reads only some experts for each token, so it is asked until hardly any new page comes in.
_MOST_ANSWERS = 8
_SETTLED = 0.005


def place_pages(command: Command, model: Model) -> None:
    """An engine that fails here will fail again when it is measured, and is reported then."""
    if command.url:
        return
    pages.evict(model.shards)
    with suppress(EngineError), loaded(command, lambda _: None) as engine:
        read_by_generation(engine, model)


@contextmanager
def loaded(command: Command, say: Say) -> Iterator[Engine]:
    engine = open_engine(command)
    try:
        engine.start(lambda *_: None, say)
        yield engine
    finally:
        engine.stop()


def token_seconds(engine: Engine, seed: int) -> float | None:
    return engine.ask(Request(_SHORTEST_PROMPT, _TOKENS, seed=seed), lambda *_: None).token_seconds


def read_by_generation(engine: Engine, model: Model) -> None:
    cached = None
    for seed in range(_MOST_ANSWERS if model.n_expert else 1):
        token_seconds(engine, seed)
        earlier, cached = cached, pages.cached_share(model.shards)
        if cached is not None and earlier is not None and cached - earlier < _SETTLED:
            return
