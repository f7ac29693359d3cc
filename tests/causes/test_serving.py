import pytest

from perfdoctor.record.facts import ConfigIni
from tests.causes.logged import WHOLE, cuda, live
from tests.causes.logged import answer as answer_of
from tests.logs.served import (
    IDLE,
    accused,
    config,
    finding,
    finish,
    launch,
    load,
    request,
    result_of,
    said,
    swap,
    swapped_in,
    turns,
    visit,
)

TTL = "<a> Unloading model, TTL of 60s reached"


@pytest.mark.parametrize(
    ("log", "fix"),
    [
        ([visit(0), visit(400), visit(800)], "OLLAMA_KEEP_ALIVE=-1"),
        ([config(KEEP_ALIVE="0s"), visit(0), visit(30), visit(60)], 'Environment="OLLAMA_KEEP_ALIVE=-1"'),
        ([visit(0), visit(30, context=32768), visit(60)], "OLLAMA_CONTEXT_LENGTH=32768"),
        (
            [config(MAX_LOADED_MODELS=1), visit(0), visit(30, model="bb"), visit(60), visit(90, model="bb")],
            "OLLAMA_MAX_LOADED_MODELS=2",
        ),
    ],
    ids=["idle", "no keep-alive", "contexts", "evictions"],
)
def test_reloads_claim_their_seconds_and_are_mended_by_their_reason(log, fix):
    (found,) = [each for each in result_of(*log).findings if each.cause == "model-reloads"]
    assert (found.status, found.seconds) == ("likely", 40) and fix in found.fix


def test_llama_swap_reloads():
    idle = finding(
        "model-reloads", swapped_in(0, "a"), swap(80, TTL), swapped_in(100, "a"), swap(180, TTL), swapped_in(200, "a")
    )
    assert (idle.status, idle.seconds) == ("likely", 24) and "ttl: 0" in idle.fix
    assert "swap: false" in finding("model-reloads", *(swapped_in(20 * at, name) for at, name in enumerate("abab"))).fix


@pytest.mark.parametrize(
    "log",
    [
        [visit(0), visit(30, model="bb"), request(60, 70)],
        [config(), visit(0), config(), visit(60)],
        [visit(0), *(request(at, at + 50) for at in range(60, 600, 60)), visit(4000)],
    ],
    ids=["two models", "a restart", "one long pause"],
)
def test_loads_that_are_no_fault(log):
    assert accused(*log) == []


def test_a_reload_of_unknown_reason_asks_for_the_debug_log():
    assert "OLLAMA_DEBUG=1" in finding("model-reloads", visit(0), visit(30), visit(60)).open_reason


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("llama-server -m a.gguf --sleep-idle-seconds 60", "--sleep-idle-seconds"),
        ("models:\n  a:\n    ttl: 60\n    cmd: llama-server --port ${PORT} -m a.gguf\n", "ttl: 0"),
    ],
)
def test_a_setting_that_will_unload_is_a_hint(text, fix):
    found = finding("model-reloads", text)
    assert found.status == "possible" and fix in found.fix and found.open_reason


def test_a_sleeping_server_is_reported_and_not_experimented_on():
    found = answer_of("model-reloads", live(cuda(), WHOLE, other={"--sleep-idle-seconds": "30"}))
    assert "30 idle seconds" in found.summary and not found.changes
    assert answer_of("model-reloads", live(cuda(), WHOLE, other={"--sleep-idle-seconds": "-1"})) is None


@pytest.mark.parametrize(
    ("keys", "on_the_line", "removed"),
    [
        (["t"], [], "--sleep-idle-seconds"),
        (["sleep-idle-seconds"], [], "sleep-idle-seconds from config.ini"),
        (["sleep-idle-seconds"], ["sleep-idle-seconds"], "--sleep-idle-seconds and sleep-idle-seconds from config.ini"),
    ],
)
def test_the_fix_for_a_sleeping_server_names_each_place_that_sets_it(keys, on_the_line, removed):
    files = [ConfigIni("config.ini", keys, on_the_line)]
    found = answer_of("model-reloads", live(cuda(), WHOLE, other={"--sleep-idle-seconds": "30"}, config_ini=files))
    assert found.advice == f"Remove {removed}, or raise it above your pauses"


def test_requests_queue_behind_one_slot_and_not_behind_four():
    burst = [request(100, 100 + 30 * at) for at in (1, 2, 3)]
    found = finding("requests-queue", load(0), *burst)
    assert (found.status, found.seconds) == ("likely", 90) and "OLLAMA_NUM_PARALLEL=3" in found.fix
    assert accused(load(0, slots=4), *burst) == []
    assert "number of slots" in finding("requests-queue", *burst).open_reason
    assert finding("requests-queue", load(0), request(100, 400), request(396, 700)).status == "harmless"


def test_a_full_queue():
    assert accused(request(0, 1, status=503), request(0, 1, status=503)) == ["requests-queue"]


def together(rate, prompt=20):
    began = launch(2000, 20, slot=1) + launch(2001, prompt, slot=2)
    return began + finish(2000, 20, slot=1, rate=rate) + finish(2001, prompt, slot=2, rate=rate) + IDLE


def test_slots_that_share_the_compute_lose_against_one_alone():
    found = finding("concurrent-slots", turns((20, 20)), together(20))
    assert (found.status, found.seconds, found.fix) == ("likely", 6, "-np 1")
    assert finding("concurrent-slots", turns((20, 20)), together(47)).status == "harmless"
    assert "alone" in finding("concurrent-slots", together(20)).open_reason
    assert "stall" in finding("concurrent-slots", together(5, prompt=9000)).summary


def test_a_request_whose_end_was_cut_from_the_paste_is_no_company():
    later = (launch(task, 20, slot=1) + finish(task, 20, slot=1) for task in (500, 900))
    assert finding("concurrent-slots", launch(0, 20), *later) is None


def cut(at):
    return said(at, 'msg="truncating input prompt" limit=4096 prompt=9000 keep=4 new=4096', "runner") + request(
        at, at + 9
    )


def test_prompts_that_are_cut_get_a_context_that_holds_them():
    found = finding("prompt-exceeds-context", load(0), cut(30), cut(60))
    assert found.status == "likely" and "OLLAMA_CONTEXT_LENGTH=12288" in found.fix
    assert "the context of 4096," in found.summary
    assert accused(load(0), cut(30), *(request(at, at + 5) for at in range(60, 600, 10))) == []
    shifts = "slot update_slots: id  0 | task 3 | slot context shift, n_keep = 0, n_left = 511, n_discard = 255\n"
    assert finding("prompt-exceeds-context", 4 * shifts).open_reason


@pytest.mark.parametrize("has_runner", [True, False])
@pytest.mark.parametrize(
    ("context", "slots", "limit", "keep"),
    [(4096, 1, 2051, 5), (4096, 2, 2050, 4), (32768, 1, 16396, 24), (4096, 1, 4095, 4)],
)
def test_the_length_that_ollama_cuts_down_to_is_not_its_context(context, slots, limit, keep, has_runner):
    command = f"/lib/llama-server --model /m/sha256-aa --port 4000 -c {context * slots} -np {slots}"
    started = said(0, f'msg="starting llama-server" cmd="{command}"', "llama_server")
    line = f'msg="truncating input prompt" limit={limit} prompt=90000 keep={keep} new={limit}'
    cuts = [said(at, line, "llama_server") + request(at, at + 9) for at in (30, 60)]
    summary = finding("prompt-exceeds-context", started if has_runner else "", *cuts).summary
    assert f"the context of {context}" in summary
    assert ("about half" in summary) == (limit != context - 1)
