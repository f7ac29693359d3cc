"""`watch` on llama-server's router: a real one, and scripted times for what its loads cost."""

import json
import shutil
from dataclasses import replace

import httpx
import pytest

from perfdoctor import api
from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.engines.running.target import Target, find_target
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Recording, Run
from perfdoctor.record.store import open_recording
from perfdoctor.watch.relayed.clients import run_of
from perfdoctor.watch.router import RoutedModel
from perfdoctor.watch.watcher import Watcher
from tests.watch.relayed.real import KEY, llama_server, words
from tests.watch.relayed.scripted import Server, exchange_of

ROUTER = Facts(front_end="llama-server")


def scripted_router(names="ab"):
    server = Server(ROUTER)
    for name in names:
        server.ledger.routed[name] = RoutedModel(name, told=Facts(model_path=f"{name}.gguf", n_parallel=1))
    return server


def asked(model, at, first, status, timed=True):
    """Its prompt takes 0.1 s to read, and its answer 1 s."""
    last = {"stop": True, "timings": {"prompt_n": 5, "cache_n": 0, "prompt_ms": 100} if timed else {}}
    events = [(first + step / 20, {"content": "a"}) for step in range(21)]
    exchange = exchange_of({"model": model, "prompt": words(5, at), "stream": True}, [*events, (first + 1, last)], at)
    exchange.statuses = {model: status}
    return exchange


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_swapping_models_is_loading_and_the_fix_makes_room_for_all(names):
    server = scripted_router(names)
    for turn, name in enumerate(names * 3):
        assert server.take(asked(name, 9 * turn, 9 * turn + 3.1, "unloaded")).load_ms == 3000
    clients = server.ledger.clients.all()
    servers = [Run("server", "endpoint", facts=replace(ROUTER, model_path=f"{name}.gguf")) for name in names]
    result = diagnose(Recording("watch", finished=True, runs=list(map(run_of, clients, servers))))
    assert (result.wait.load_s, result.wait.prompt_s) == pytest.approx((9 * len(names), 0.3 * len(names)))
    assert {(each.cause, each.status) for each in result.findings} == {("model-reloads", "likely")}
    assert all(f"--models-max {len(names)}" in each.fix for each in result.findings)


def test_short_loads_that_add_up_over_the_clients_are_not_harmless():
    server = scripted_router()
    for turn, name in enumerate("ababab"):
        server.take(asked(name, 9 * turn, 9 * turn + 0.8, "unloaded"))
    assert server.findings()["model-reloads"].status == "likely"


def test_a_slow_prompt_on_a_loaded_model_is_no_load():
    assert scripted_router().take(asked("a", 0, 30, "loaded")).load_ms is None


def test_two_requests_wait_for_one_load_and_the_second_then_queues():
    server = scripted_router()
    server.take(asked("a", 0, 3.1, "unloaded"), asked("a", 1, 4.2, "loading"))
    assert [(each.load_ms, each.queue_ms) for each in server.requests] == [(3000, 0), (2000, 1100)]
    assert server.ledger.clients.all()[0].activity.loads.count == 1


def test_without_the_servers_timers_a_load_ends_when_the_model_is_seen_ready():
    server = scripted_router()
    server.ledger.routed["a"].status, server.ledger.routed["a"].seen_at = "loaded", 3
    assert server.take(asked("a", 0, 8, "unloaded", timed=False)).load_ms == 3000


def test_waking_is_no_eviction_and_an_alias_is_no_other_model():
    server = scripted_router()
    server.ledger.routed["alias"] = server.ledger.routed["a"]
    server.take(asked("alias", 0, 1, "loaded"))
    server.take(asked("a", 900, 904, "sleeping"))
    [client] = server.ledger.clients.all()
    assert list(client.activity.reloads) == ["slept"]


@pytest.fixture
def router(b9222, tiny_model, tmp_path, monkeypatch):
    """Starts one that holds one of its two models at a time. They differ in their context."""
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("perfdoctor.watch.watcher._POLL_SECONDS", 0.02)
    presets = ""
    for name, context in (("first", 512), ("second", 768)):
        presets += f"[{name}]\nmodel = {shutil.copy(tiny_model, tmp_path / f'{name}.gguf')}\nctx-size = {context}\n"
    (tmp_path / "presets.ini").write_text(presets)
    flags = ["--models-preset", tmp_path / "presets.ini", "--models-max", 1, "-np", 1]
    return lambda *more: llama_server(b9222, None, *flags, *more)


def complete(url, model):
    body, headers = {"model": model, "prompt": "Hello", "n_predict": 4}, {"Authorization": f"Bearer {KEY}"}
    httpx.post(f"{url}/completion", json=body, headers=headers, trust_env=False, timeout=120).raise_for_status()


@pytest.mark.engines
@pytest.mark.parametrize("keyed", [False, True], ids=["on this machine", "elsewhere, with a key that was not given"])
def test_through_the_relay_each_model_has_its_loads(router, monkeypatch, keyed):
    models = ["first", "first", "second", "first", "second", "second"]
    if keyed:
        monkeypatch.setattr("perfdoctor.engines.running.target._listener", lambda _: None)
    with router(*["--api-key", KEY] * keyed) as url:
        result = api.watch(url, run=lambda relay: [complete(relay, each) for each in models]).to_dict()
    runs = {run["facts"]["model_name"]: run for run in result["runs"]}
    loads = {name: [bool(each["load_ms"]) for each in run["traffic"]["requests"]] for name, run in runs.items()}
    assert loads == {"first": [True, False, True], "second": [True, True, False]}
    assert "model-reloads" in [each["cause"] for each in result["findings"]] and KEY not in json.dumps(result)
    if not keyed:
        assert [(run["facts"]["n_ctx"], run["facts"]["n_threads"]) for run in runs.values()] == [(512, 1), (768, 1)]


class Done(Exception):
    pass


def polled(target, folder, steps):
    """Takes one step after each look, and looks once more after the last."""
    steps = iter(steps)

    def step(*_):
        if (action := next(steps, None)) is None:
            raise Done
        action()

    with pytest.raises(Done):
        Watcher(target).watch(folder, None, step)
    return open_recording(folder)


@pytest.mark.engines
def test_polling_sees_each_models_requests_and_counts_the_loads(router, tmp_path):
    with router() as url:
        steps = [lambda name=name: complete(url, name) for name in ("first", "second", "first", "second")]
        recording = polled(find_target(url, None), tmp_path / "out", steps)
    assert [(run.facts.model_name, run.facts.n_ctx) for run in recording.runs] == [("first", 512), ("second", 768)]
    activity = recording.runs[0].facts.activity
    assert (activity.loads.count, activity.reloads["evicted"].count) == (4, 2)
    [finding] = [each for each in diagnose(recording).findings if each.cause == "model-reloads"]
    assert "--models-max 2" in finding.fix and "--slots" not in str(recording.notes)


@pytest.mark.engines
def test_watching_loads_no_model_and_asks_for_slots_only_where_they_are_off(router, tmp_path):
    with router("--no-slots") as url:
        idle = polled(Target(url), tmp_path / "idle", [lambda: None] * 2)
        listed = httpx.get(f"{url}/v1/models", trust_env=False, timeout=120).json()["data"]
        used = polled(Target(url), tmp_path / "used", [lambda: complete(url, "first")])
    assert {each["status"]["value"] for each in listed} == {"unloaded"} and idle.runs[0].facts.model_path is None
    assert "--slots" not in str(idle.notes) and "--slots" in str(used.notes)
