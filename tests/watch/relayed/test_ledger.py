"""The parts of each request's wait, on scripted times; and what the ledger does with odd or endless traffic."""

import gc
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import Facts
from perfdoctor.record.files import from_header_data, header_data
from perfdoctor.record.store import Writer
from perfdoctor.reports.terminal.result import as_text
from perfdoctor.watch.relayed import ledger
from perfdoctor.watch.relayed.replies import Reply
from perfdoctor.workloads.profiles import load_profile
from tests.watch.relayed.real import words
from tests.watch.relayed.scripted import LLAMA_SERVER, OLLAMA, TOKEN_S, Server, exchange_of


def crowd(server, rounds=2):
    for turn in range(rounds):
        arrived = server.now
        server.take(*[server.exchange({"prompt": words(500, f"{turn} {n}")}, arrived=arrived) for n in range(4)])


@pytest.mark.parametrize("tells", [True, False])
@pytest.mark.parametrize("facts", [LLAMA_SERVER, OLLAMA])
def test_the_queue_is_the_time_until_the_one_ahead_ends(facts, tells):
    crowd(server := Server(facts, tells))
    first = server.requests[:4]
    assert [each.queue_ms / 1000 for each in first] == pytest.approx([0, *(it.seconds for it in first[:3])], abs=0.005)
    assert all(each.gen_tps == pytest.approx(1 / TOKEN_S) for each in first)
    wait = diagnose(server.recording()).wait
    assert wait.seconds == pytest.approx(sum(each.seconds for each in server.requests), abs=0.01)
    assert server.findings()["requests-queue"].seconds == pytest.approx(wait.queue_s, abs=0.01)


def streamed(at, first, last, **how):
    events = [(first + (last - first) * step / 39, {"content": "a"}) for step in range(40)]
    return exchange_of({"stream": True, "prompt": words(9, at)}, [*events, (last, {"stop": True})], at, **how)


@pytest.mark.parametrize("slots", [2, None])
def test_requests_that_run_together_have_not_queued_and_a_third_has(slots):
    server = Server(Facts(n_parallel=slots))
    server.take(streamed(0, 1, 9), streamed(0.5, 3, 6), streamed(2, 7, 12))
    assert {each.at: each.queue_ms for each in server.requests} == {0: 0, 0.5: 0, 2: 4000}
    assert server.ledger.clients.all()[0].activity.most_at_once == 2


def test_a_client_that_gives_up_in_the_queue_has_waited_there():
    server = Server()
    left = exchange_of({"stream": True}, [], 1, status=0, ending="abandoned")
    left.ended = 5
    server.take(streamed(0, 0.5, 9), left)
    assert (server.requests[0].ending, server.requests[0].queue_ms) == ("abandoned", 4000)


def of_ollama(at, model, load_s, **more):
    last = {"done": True, "load_duration": int(load_s * 1e9), "eval_count": 9, "eval_duration": 10**9}
    body = {"model": model, "prompt": words(5, at), "stream": False, **more}
    return exchange_of(
        body, [(at + load_s + 1.5, json.dumps(last | {"response": "a"}).encode())], at, "ollama-generate"
    )


@pytest.mark.parametrize(
    ("why", "pause", "request_of"),
    [
        ("options", 20, lambda n: {"model": "a", "options": {"num_ctx": 4096 << n % 2}}),
        ("evicted", 20, lambda n: {"model": "ab"[n % 2]}),
        ("expired", 400, lambda n: {"model": "a"}),
    ],
)
def test_ollamas_loads_are_counted_and_explained(why, pause, request_of):
    server = Server(OLLAMA)
    for n in range(6):
        assert server.take(of_ollama(pause * n, load_s=8, **request_of(n))).ttft_ms == 8500
    assert {reason for each in server.ledger.clients.all() for reason in each.activity.reloads} == {why}
    assert server.findings()["model-reloads"].status == "likely"


def test_finding_a_loaded_model_is_no_load():
    server = Server(OLLAMA)
    assert [server.take(of_ollama(9 * n, "a", each)).load_ms for n, each in enumerate([6, 0.2, 0.6])] == [
        6000,
        None,
        None,
    ]


def test_a_stream_reads_alike_however_it_is_cut():
    delta = {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "é"}}
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 3, "cache_read_input_tokens": 7}}}
    events = [start, delta, delta, {"type": "message_delta", "usage": {"output_tokens": 5}}, {"type": "message_stop"}]
    text = "".join(f": ping\r\nevent: x\r\ndata: {json.dumps(each, ensure_ascii=False)}\r\n\r\n" for each in events)
    data = text.encode()
    for size in (1, 7, len(data)):
        reply = Reply()
        for at in range(0, len(data), size):
            reply.add(0.0, data[at : at + size])
        assert (reply.prompt_tokens, reply.read_tokens, reply.gen_tokens, reply.chunks) == (10, 3, 5, 2)
        assert reply.done and reply.reasoned


KEYS = """messages input prompt system tools role content type text options model stream choices delta usage timings
    prompt_n cache_n prompt_ms predicted_ms prompt_tokens cached_tokens load_duration eval_count error done num_ctx
    top_k temperature max_tokens response_format logprobs n_probs cache_prompt function arguments keep_alive"""
WORD = st.sampled_from(["zebra", "zebra " * 300, "system", "", "\ud800"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 5000) | st.just(10**400) | st.floats() | WORD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=6),
    max_leaves=12,
)
OBJECTS = st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=8) | st.binary(max_size=20)


@settings(max_examples=120)
@given(st.lists(st.tuples(OBJECTS, st.lists(OBJECTS, max_size=3), st.sampled_from([0, 200, 200, 400])), max_size=3))
def test_any_traffic_gives_a_recording_without_its_words(traffic):
    server = Server()
    for at, (body, events, status) in enumerate(traffic):
        server.take(exchange_of(body, [(at + n / 2, each) for n, each in enumerate(events)], at, status=status))
    data = header_data(server.recording())
    result = diagnose(from_header_data(data))
    assert sum(run.traffic.count for run in result.runs) == len(traffic)
    assert "zebra" not in json.dumps(data) + as_text(result) and "crashed" not in as_text(result)


def test_memory_is_flat_under_endless_new_prompts_and_clients(monkeypatch):
    monkeypatch.setattr(ledger, "MOST_REQUESTS", 50)
    monkeypatch.setattr(ledger, "_MOST_STAYS", 50)
    monkeypatch.setattr("perfdoctor.record.activity.MOST_SPANS", 10)
    book, sizes = ledger.Ledger(OLLAMA), []
    tracemalloc.start()
    try:
        for n in range(900):
            body = {"model": f"m{n // 10}", "prompt": f"{n} " * 200, "temperature": n / 1000}
            book.look([exchange_of(body, [(n + 0.5, {"content": "a", "stop": True})], n)])
            if n in (299, 899):
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000 and sum(each.traffic.count for each in book.clients.all()) == 900


def replay_of(server, folder):
    Writer(folder, server.recording()).close()
    return load_profile(str(folder))


def test_a_replay_has_a_client_for_each_open_request_and_no_long_pause(tmp_path):
    crowd(server := Server(), 1)
    busy, server.now = server.now - 1, server.now + 3600
    crowd(server, 1)
    calls = replay_of(server, tmp_path).calls
    assert sorted(call.client for call in calls) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert [call.at for call in calls] == pytest.approx([0] * 4 + [busy + 0.5] * 4, abs=0.01)


def test_a_replay_takes_the_stretch_that_cost_most_with_its_settings(tmp_path):
    server = Server()
    for turn in range(120):
        stamp = turn if 70 <= turn < 75 else 0
        server.ask({"prompt": f"{stamp} {words(900 + turn, 1)}", "top_k": 7, "grammar": "zebra"}, route="completion")
    profile = replay_of(server, tmp_path)
    assert len(profile.calls) <= 40 and not profile.chat
    assert sum(call.steady_tokens - call.shared_tokens > 800 for call in profile.calls) >= 5
    assert profile.request == {"top_k": 7, "response_format": {"type": "json_object"}}


def test_a_recording_without_traffic_is_no_profile(tmp_path):
    with pytest.raises(UserError, match=r"no relayed request.*--listen"):
        replay_of(Server(), tmp_path)
