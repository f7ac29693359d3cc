import random
import shlex

import pytest

from benchmarks.scripted import Machine
from benchmarks.tuning.card import CONTEXT
from benchmarks.tuning.simulated import on_card, traits_of
from perfdoctor import api
from perfdoctor.record.facts import Facts
from tests.measure.conftest import machine

__all__ = ["machine"]


@pytest.fixture
def tune(machine, tiny_model):
    """The JSON of a job on scripted engines. `line` is the flags of a llama-server."""
    machine.facts = lambda facts: Facts(n_ctx=facts.n_ctx or 512)
    machine.prompt_ms = lambda facts, new, tokens: machine.first_ms(facts)  # with this, answers count their prompt

    def run(line="", program="llama-server -m", **keywords):
        result = api.tune(run=f"{program} {shlex.quote(str(tiny_model))} {line}", **{"budget": 120} | keywords)
        assert not machine.loaded
        return result.to_dict()

    return run


@pytest.fixture
def tune_on():
    """The result of a job on a simulated card with 60 s loads, and the lines that it started."""

    def run(card, line, **keywords):
        machine = Machine(load_seconds=60, noise=0.005, rng=random.Random(1), **traits_of(card))
        context = "" if keywords.pop("fitted_context", False) else f"-c {CONTEXT}"
        with machine.in_place_of_the_real_one(), on_card(card):
            result = api.tune(run=f"llama-server -m mixture.gguf {context} {line}", **keywords)
        return result, [" ".join(command.args) for command in machine.started]

    return run
