"""A shared server that is busy, stalls behind keep-alives, or counts tokens that it does not send."""

import contextlib
import email.utils
import itertools
import json
import time
from types import SimpleNamespace

import pytest

from benchmarks.paced_server import Pace
from perfdoctor import api
from perfdoctor.engines.engine import Request
from perfdoctor.engines.http import wire
from perfdoctor.engines.http.events import read_stream
from perfdoctor.measure import fleet
from perfdoctor.record.errors import Busy, EngineError
from tests.engines.adapters.test_endpoint import ScriptedPace, serving
from tests.engines.driving import ignore, started
from tests.least_work import AMPLE_BUDGET, ending_after


def refusing(prompts, status, **headers):
    """The first prompt may be one that only counts tokens. The numbers go on once real work has been served."""
    pace, numbers = Pace(2000, 0), itertools.count(1)

    def refusal():
        is_counting = pace.bodies and all(body["max_tokens"] == 1 for body in pace.bodies)
        return (status, headers) if not is_counting and next(numbers) in prompts else None

    pace.refusal = refusal
    return pace


@pytest.fixture
def waits(monkeypatch):
    asked = []
    monkeypatch.setattr(fleet, "time", SimpleNamespace(**{**vars(time), "sleep": asked.append}))
    return asked


def gate_on(pace):
    with serving(Pace(2000, 0)) as baseline, serving(pace) as candidate, ending_after(blocks=1):
        tolerance = {"generation": 99, "first-token": "off"}
        return api.gate(baseline, candidate, budget=AMPLE_BUDGET, tolerance=tolerance).to_dict()


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("prompt", [1, 3])
def test_one_refusal_is_waited_out_and_counted(status, prompt, waits):
    result = gate_on(refusing([prompt], status, **{"Retry-After": "1"}))
    assert result["gate"]["outcome"] in ("passed", "inconclusive") and waits == [1.0]
    assert [(run["status"], run["turned_away"]) for run in result["runs"]] == [("ok", 0), ("ok", 1)]
    assert any("too busy for 1 of its requests" in note for note in result["notes"])


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "3600"}, {"Retry-After": "soon"}])
def test_a_server_that_stays_busy_is_no_regression(headers, waits):
    result = gate_on(refusing(range(3, 10**6), 429, **headers))
    assert result["gate"]["outcome"] in ("error", "inconclusive") and sum(waits) <= 60


def test_retry_after_can_be_a_date():
    later = email.utils.formatdate(time.time() + 3600, usegmt=True)
    with serving(refusing([1], 503, **{"Retry-After": later})) as url, started(url) as engine:
        with pytest.raises(Busy) as raised:
            engine.ask(Request("Hello", 2), ignore)
        assert 3000 < raised.value.retry_after <= 3600


@pytest.mark.parametrize("sent", [0, 3])
@pytest.mark.parametrize(
    "ping", [b": keep-alive\n\n", b'event: ping\ndata: {"type": "ping"}\n\n', b'data: {"choices": [{"text": ""}]}\n\n']
)
def test_only_tokens_are_progress(ping, sent, monkeypatch):
    class Stalling(ScriptedPace):
        def lines(self, tokens, chat):
            yield from itertools.islice(super().lines(tokens, chat), sent)
            yield from ((500.0 * n, ping) for n in range(1, 4))

        def deliver(self, at, write):
            with contextlib.suppress(OSError):
                super().deliver(at, write)

    pace = Stalling(50, 0.3)
    monkeypatch.setattr(wire, "time", SimpleNamespace(perf_counter=pace.perf_counter))
    with serving(pace) as url, started(url) as engine, pytest.raises(EngineError, match="keep-alives without a token"):
        engine.ask(Request("Hello", 8), ignore)


@pytest.mark.parametrize("says_so", [True, False])
@pytest.mark.parametrize("hidden", [0, 20, 64, 100])
def test_tokens_that_are_counted_and_never_sent_add_no_speed(hidden, says_so):
    usage = {"completion_tokens": 128, "completion_tokens_details": {"reasoning_tokens": hidden if says_so else None}}
    events = [(0.3 + n / 50, {"choices": [{"delta": {"content": " word"}}]}) for n in range(hidden, 128)]
    events.append((events[-1][0], {"choices": [{"finish_reason": "length"}], "usage": usage}))
    answer = read_stream([(at, f"data: {json.dumps(event)}\n\n".encode()) for at, event in events]).answer(128)
    assert 1 / answer.token_seconds == pytest.approx(50, rel=0.02)
