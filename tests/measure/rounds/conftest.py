from functools import partial

import pytest

from tests.measure.rounds.simulated import Server, SimulatedRound


@pytest.fixture
def server(machine, monkeypatch):
    machine.token_ms = lambda facts: 20.0
    monkeypatch.setattr("perfdoctor.measure.fleet.Round", partial(SimulatedRound, server := Server()))
    return server
