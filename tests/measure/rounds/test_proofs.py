"""Several clients and long conversations on a simulated server, whose true speeds are known."""

import json

import pytest

from perfdoctor import api
from perfdoctor.record.facts import Facts, Said
from perfdoctor.record.store import open_recording
from tests.cli.running import invoked, statuses
from tests.reports.page.test_page import browser, sections, show

__all__ = ["browser", "show"]
CLIENTS = ["--clients", 4, "--budget", 600]
AGENT = ["--profile", "agent", "--budget", 600]


def leading(result):
    finding = result["findings"][0]
    return finding, {effect["metric"]: effect["ratio"] for effect in finding["effects"]}


def test_clients_behind_one_slot_queue_and_more_slots_are_a_trade(server, compare):
    result = compare("-np 1 -c 2048", flags=CLIENTS)
    (run,), (finding, effects) = result["runs"], leading(result)
    assert [client["gen_tps"] for client in run["clients"]] == pytest.approx([50] * 4, rel=0.05)
    assert run["ttft_p95_ms"] > 10 * min(client["ttft_ms"] for client in run["clients"])
    assert run["wait"]["queue_s"] > run["wait"]["generation_s"]
    assert (finding["cause"], finding["status"]) == ("requests-queue", "confirmed")
    assert finding["changes"][0]["settings"] == {"n_parallel": 4, "n_ctx": 8192}
    assert "keeps its context of 2048" in finding["behaviour"]
    assert effects["ttft_ms"] < 0.6 and effects["gen_tps"] < 0.7 and effects["total_tps"] > 1.5


def test_each_client_gets_a_slot_however_many_there_were(server, compare):
    finding, _ = leading(compare("-np 2 -c 4096", flags=["--clients", 6, "--no-experiments"]))
    assert finding["changes"][0]["settings"] == {"n_parallel": 6, "n_ctx": 12288}


def test_many_clients_on_as_many_slots_fit_a_budget_that_one_slot_would_not(server, compare):
    server.company = 0.0
    (run,) = compare("-np 64 -c 65536", flags=["--clients", 64, "--budget", 15, "--no-experiments"])["runs"]
    assert len(run["clients"]) == 64 and run["gen_tps"]


def test_enough_slots_get_no_finding(server, compare):
    result = compare("-np 4 -c 8192", flags=CLIENTS)
    assert set(statuses(result).values()) <= {"harmless", "ruled-out"}
    assert not result["runs"][0]["wait"]["queue_s"]


def test_slots_that_only_share_the_compute_are_proved(server, compare):
    server.company = 2.0
    finding, effects = leading(compare("-np 4 -c 8192", flags=CLIENTS))
    assert (finding["cause"], finding["status"]) == ("concurrent-slots", "confirmed")
    assert effects["gen_tps"] > 2 and effects["total_tps"] > 1.1


def test_a_kept_cache_gets_no_finding_and_each_turn_is_reported(server, compare):
    result = compare("-c 8192", flags=AGENT)
    (run,) = result["runs"]
    assert set(statuses(result).values()) <= {"harmless", "ruled-out"}
    assert [turn["turn"] for turn in run["turns"]] == list(range(1, 9))
    assert all(turn["cached_share"] > 0.85 for turn in run["turns"][1:])
    assert run["turns"][-1]["prompt_tokens"] > run["turns"][0]["prompt_tokens"] + 700


def test_a_cache_that_is_off_is_proved(server, compare):
    finding, effects = leading(compare("-c 8192 --no-cache-prompt", flags=AGENT))
    assert (finding["cause"], finding["status"]) == ("prompt-cache-miss", "confirmed")
    assert effects["ttft_ms"] < 0.25


def test_a_sliding_window_that_loses_the_cache_is_proved(machine, server, compare):
    server.rewinds = False
    forced = Said("slot update_slots: id 0 | task 9 | forcing full prompt re-processing due to lack of cache data", 5)
    machine.facts = lambda facts: Facts(said=[] if facts.swa_full else [forced])
    result = compare("-c 8192", flags=AGENT)
    finding, effects = leading(result)
    assert (finding["cause"], finding["status"]) == ("swa-reprocess", "confirmed")
    assert "--swa-full" in finding["fix"] and effects["ttft_ms"] < 0.25
    assert statuses(result).get("prompt-cache-miss") != "confirmed"


def test_a_conversation_that_outgrows_the_context_is_proved(server, compare):
    finding, _ = leading(compare("-c 2048", flags=AGENT))
    assert (finding["cause"], finding["status"]) == ("prompt-exceeds-context", "confirmed")
    assert finding["changes"][0]["settings"]["n_ctx"] >= 4096


@pytest.mark.parametrize(("slots", "outcome"), [(4, "passed"), (1, "regression")])
def test_the_gate_holds_the_total_rate_and_the_slowest_first_tokens(server, tiny_model, slots, outcome):
    sides = [f"llama-server -m '{tiny_model}' -c 8192 -np {each}" for each in (4, slots)]
    done = invoked("gate", "--baseline", sides[0], "--candidate", sides[1], *CLIENTS, "--json")
    checks = {check["name"]: check["outcome"] for check in json.loads(done.stdout)["gate"]["checks"]}
    assert (checks["total_tps"], checks["ttft_p95_ms"], done.exit_code) == (outcome, outcome, outcome != "passed")


def test_a_round_is_one_observation(server, compare, tmp_path):
    result = compare("-np 4", "-np 4 --metrics", flags=[*CLIENTS, "--no-experiments", "--out", tmp_path])
    rounds = [each for each in open_recording(tmp_path).slices if each.round and each.run == "llama-server"]
    assert {len(each.round) for each in rounds} == {4}
    assert {each["pairs"] for each in result["comparisons"] if each["metric"] == "total_tps"} == {len(rounds)}


@pytest.mark.parametrize("width", [1200, 390])
def test_the_page_and_the_frames_hold_each_client_and_turn(server, tiny_model, show, width):
    result = api.compare(runs=[f"llama-server -m '{tiny_model}' -np 2"], clients=2, turns=3, experiments=False)
    tokens = result.tokens_frame()
    assert set(zip(tokens.client, tokens.turn, strict=True)) == {(c, t) for c in (1, 2) for t in (1, 2, 3)}
    page = show(open_recording(result.folder), width)
    assert "rounds" in sections(page) and "t/s by client" in page.inner_text("#rounds")
    assert page.locator("#rounds circle").count() == 3
