import contextlib
import json
import threading
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.paced_server import Pace, paced_server
from perfdoctor.engines.adapters.server_base import free_port
from perfdoctor.engines.chunks import answer_from, unstreamed
from perfdoctor.engines.discovery.inspect import server_facts
from perfdoctor.engines.engine import Request
from perfdoctor.engines.http import wire
from perfdoctor.engines.http.events import read_stream
from perfdoctor.engines.http.props import facts_from_props
from perfdoctor.record.errors import EngineError
from perfdoctor.record.recording import Answer
from perfdoctor.settings.command import Command
from tests.engines.driving import ignore, started


class ScriptedPace(Pace):
    """Time moves only when the server writes, and it writes again only when the client has read the clock."""

    time = 0.0
    read = None

    def now(self):
        return self.time

    def deliver(self, at, write):
        self.time, self.read = at, threading.Event()
        write()
        self.read.wait(60)

    def perf_counter(self):
        now, read = self.time, self.read
        if read:
            read.set()
        return now


@contextlib.contextmanager
def serving(pace):
    with paced_server(pace) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("chat_only", [False, True])
@pytest.mark.parametrize("usage", [True, False])
@pytest.mark.parametrize(("packed", "tokens"), [(1, 128), (4, 128), (5, 128), (3, 16), (8, 20)])
def test_the_delivered_rate_of_a_server_that_misreports_itself(packed, tokens, usage, chat_only, monkeypatch):
    pace = ScriptedPace(50, 0.3, packed, usage, chat_only)
    monkeypatch.setattr(wire, "time", SimpleNamespace(perf_counter=pace.perf_counter))
    with serving(pace) as url, started(f"{url}/v1") as engine:
        answer = engine.ask(Request("Hello", tokens), ignore)
    assert answer.gen_tokens == tokens
    assert 1 / answer.token_seconds == pytest.approx(50, rel=0.02)
    assert answer.times[0] == pytest.approx(0.3 + (packed - 1) / 50)
    assert answer.reported_gen_tps == 500


def test_a_request_carries_only_what_was_set():
    pace = Pace(1e6, 0)
    with serving(pace) as url, started(Command("endpoint", url=url, request={"top_k": 5, "min_p": None})) as engine:
        engine.ask(Request("Hello", 2, fields={"top_k": 1, "min_p": 0.1, "top_p": 0.5}), ignore)
    workload = {"model": "paced", "prompt": "Hello", "max_tokens": 2, "stream": True}
    assert pace.bodies == [{**workload, "stream_options": {"include_usage": True}, "top_k": 5, "top_p": 0.5}]


def test_keys_are_sent_and_loopback_uses_no_proxy(monkeypatch):
    with serving(Pace(api_key="another")) as proxy, serving(Pace(1e6, 0, api_key="sesame")) as url:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with started(f"{url} --api-key sesame") as engine:
            assert engine.ask(Request("Hello", 2), ignore).gen_tokens == 2
        assert server_facts(url, "sesame").model_name == "paced"
        with pytest.raises(EngineError, match="API key"), started(url):
            pass


def test_nothing_listens():
    with pytest.raises(EngineError, match="does not answer"), started(f"http://127.0.0.1:{free_port()}"):
        pass


def test_an_answer_that_comes_whole_is_timed_by_difference():
    def send(request):
        return Answer([(0.5 if request.fresh else 0.1) + (request.tokens - 1) / 40], [request.tokens])

    answer = unstreamed(send, Request("Hello", 21, stream=False), ignore, [])
    assert (answer.times[0], answer.gen_tokens) == (0.5, 21)
    assert answer.token_seconds == pytest.approx(1 / 40)


@given(st.lists(st.integers(0, 50), min_size=1, max_size=40), st.integers(1, 300))
def test_every_token_lands_in_a_chunk(sizes, total):
    answer = answer_from(list(enumerate(sizes)), total)
    assert answer.gen_tokens == total and min(answer.tokens) >= 1
    assert len(answer.times) == len(answer.tokens) and answer.times == sorted(set(answer.times))


@given(st.sets(st.integers(1, 200)), st.sampled_from(["\n\n", "\r\n\r\n"]))
def test_a_stream_may_be_cut_anywhere(cuts, gap):
    events = [{"choices": [{"text": text}]} for text in ("é", "", "data: [DONE]", "語")]
    data = (": ping" + gap + "".join(f"data: {json.dumps(e, ensure_ascii=False)}{gap}" for e in events)).encode()
    edges = [0, *sorted(cuts), len(data) + 200]
    stream = read_stream([(0.0, data[edges[i] : edges[i + 1]]) for i in range(len(edges) - 1)])
    assert [size for _, size in stream.chunks] == [1, 12, 1] and not stream.done


KEYS = st.sampled_from(
    "choices delta text content usage completion_tokens prompt_tokens timings prompt_n predicted_per_second stop "  # noqa: SIM905
    "tokens tokens_predicted finish_reason error data meta size default_generation_settings params top_k top_p".split()
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4))


@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=4) | st.binary(max_size=20), max_size=4))
def test_any_reply_gives_a_consistent_answer(events):
    payloads = (e if isinstance(e, bytes) else json.dumps(e).encode() for e in events)
    answer = read_stream([(at, b"data: " + payload + b"\n\n") for at, payload in enumerate(payloads)]).answer(8)
    assert len(answer.times) == len(answer.tokens) and all(count > 0 for count in answer.tokens)
    assert all(facts_from_props(e, e).front_end in (None, "llama-server", "python-server") for e in events)
