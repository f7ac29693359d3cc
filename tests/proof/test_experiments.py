import random
from itertools import groupby, pairwise

import pytest

from perfdoctor import api
from perfdoctor.measure.pace import WARMUP_TOKENS
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Facts
from perfdoctor.record.host import NumaNode
from tests.cli.running import finding, statuses

NO_OPENMP = Facts(build=5600, graph_splits=98, features={"AVX2": 1, "LLAMAFILE": 1, "REPACK": 1}, features_whole=True)


def weight_of(cause):
    return next(each.weight for each in api.diagnose("latest")._result.findings if each.cause == cause)


def sampler_costs(facts):
    return 4.0 + (12.0 if facts.top_k == 0 else 0.0)


def test_the_guilty_flag_is_confirmed_and_the_innocent_one_ruled_out(machine, compare):
    machine.token_ms = sampler_costs
    result = compare("", "--top-k 0 --repeat-penalty 1.1")
    assert result["findings"][0]["cause"] == "top-k-disabled"
    assert statuses(result)["top-k-disabled"] == "confirmed"
    assert statuses(result)["penalty-samplers"] == "ruled-out"
    effect = next(e for e in result["findings"][0]["effects"] if e["metric"] == "gen_tps")
    assert effect["low"] < 4 < effect["high"]
    assert result["verdict"].endswith("One change closes the gap.")

    (fixed,) = result["fixed"]
    assert fixed["command"].endswith(("--top-k 40 --repeat-penalty 1.1", "--repeat-penalty 1.1 --top-k 40"))
    assert fixed["gen_tps"] == pytest.approx(250, rel=0.06)
    assert fixed["behaviour"]


def test_the_account_sums_to_the_gap_and_owns_what_it_cannot_explain(machine, compare):
    machine.token_ms = lambda facts: sampler_costs(facts) + (3.0 if "other" in facts.command else 0.0)
    result = compare("", "--top-k 0 --alias other", flags=["--budget", 300])
    (account,) = result["accounts"]
    parts = dict(account["parts"])
    assert parts["top-k-disabled"] == pytest.approx(12, abs=0.7)
    assert sum(parts.values()) == pytest.approx(account["run_ms"] - account["against_ms"])
    assert sum(parts.values()) == pytest.approx(15, abs=0.7)
    assert list(parts)[-1] == "unexplained"


def test_one_run_is_enough(machine, compare):
    machine.token_ms = sampler_costs
    result = compare("--top-k 0")
    assert statuses(result)["top-k-disabled"] == "confirmed"
    assert "One change makes it" in result["verdict"]


def test_the_first_token_is_judged_apart_from_generation(machine, compare):
    machine.first_ms = lambda facts: 400.0 if facts.logits_all else 50.0
    result = compare("--n_threads 8", program="python -m llama_cpp.server --model")
    effects = {e["metric"]: e for e in finding(result, "logits-all")["effects"]}
    assert finding(result, "logits-all")["status"] == "confirmed"
    assert finding(result, "logits-all")["from_default"]
    assert effects["ttft_ms"]["high"] < 0.2
    assert effects["gen_tps"]["low"] < 1 < effects["gen_tps"]["high"]


def test_a_setting_that_no_cause_knows_is_found_among_harmless_ones(machine, compare):
    machine.token_ms = lambda facts: 8.0 if any("poll" in key for key in facts.other) else 4.0
    result = compare("", "-c 1024 --poll 0 --keep 4 --no-warmup --min-p 0.1")
    confirmed = [f for f in result["findings"] if f["status"] == "confirmed"]
    assert [f["cause"] for f in confirmed] == ["setting-differs"]
    assert "poll" in confirmed[0]["fix"]
    assert "--poll" not in result["fixed"][0]["command"]
    assert "--keep 4" in result["fixed"][0]["command"]


@pytest.mark.parametrize("seed", range(5))
def test_many_innocent_suspects_confirm_nothing(machine, compare, seed):
    machine.noise, machine.rng = 0.15, random.Random(seed)
    result = compare("--top-k 0 --repeat-penalty 1.1 -b 16 -t 2", flags=["--budget", 60])
    assert sum(bool(f["effects"]) for f in result["findings"]) >= 3
    assert "confirmed" not in statuses(result).values()


def test_a_wide_interval_rules_nothing_out(machine, compare):
    machine.noise = 0.6
    result = compare("--top-k 0", flags=["--budget", 15])
    assert statuses(result)["top-k-disabled"] == "possible"
    assert "too wide" in finding(result, "top-k-disabled")["open_reason"]


def test_a_search_finds_the_best_thread_count_for_the_machine(machine, compare):
    machine.token_ms = lambda facts: 4.0 + abs(facts.n_threads - 6)
    result = compare("-t 32")
    assert statuses(result)["threads-oversubscribed"] == "confirmed"
    assert finding(result, "threads-oversubscribed")["changes"][0]["settings"]["n_threads"] == 6


def test_a_trial_that_crashes_is_a_result(machine, compare):
    def token_ms(facts):
        if facts.top_k != 0:
            raise EngineError("it crashed")
        return 4.0

    machine.token_ms = token_ms
    result = compare("--top-k 0")
    assert result["runs"][0]["status"] == "ok"
    assert "the engine failed: it crashed" in finding(result, "top-k-disabled")["open_reason"]


def test_thread_churn_is_proved_by_the_gap_closing_although_one_thread_is_slower(machine, compare):
    def churns(facts):
        return "churn" in facts.command

    machine.token_ms = lambda facts: 80.0 if facts.n_threads == 1 else 30.0 if churns(facts) else 10.0
    machine.facts = lambda facts: NO_OPENMP
    result = compare("", "--alias churn", flags=["--budget", 400])
    assert statuses(result, "llama-server-2")["thread-churn"] == "confirmed"
    assert statuses(result, "llama-server").get("thread-churn") not in ("confirmed", "ruled-out")
    assert not any("-t 1" in fixed["command"] for fixed in result["fixed"])


def test_numa_sides_are_placed_anew_and_the_best_placement_is_left(machine, compare, monkeypatch):
    placed = []
    machine.host.numa_nodes = [NumaNode(0, [0, 1, 2, 3], 16384), NumaNode(1, [4, 5, 6, 7], 16384)]
    machine.token_ms = lambda facts: 4.0 if facts.numa == "distribute" else 8.0
    monkeypatch.setattr("perfdoctor.proof.trials.place_pages", lambda command, model: placed.append(command))
    result = compare("", flags=["--budget", 300])
    assert statuses(result)["numa"] == "confirmed"
    assert "distribute" in placed[-1].args
    assert any("distribute" not in command.args for command in placed)


def test_a_fixed_cost_a_token_is_not_taken_for_thread_churn(machine, compare):
    machine.token_ms = lambda facts: 32 / facts.n_threads + (4.0 if "slow" in facts.command else 0.0)
    machine.facts = lambda facts: NO_OPENMP
    result = compare("", "--alias slow", flags=["--budget", 400])
    churn = next(f for f in result["findings"] if (f["cause"], f["run"]) == ("thread-churn", "llama-server-2"))
    assert churn["status"] != "confirmed"
    assert "not shown to close" in churn["open_reason"]


def test_a_change_that_slows_the_whole_answer_is_no_fix(machine, compare):
    machine.token_ms = lambda facts: 4.0 if facts.n_batch == 16 else 12.0
    machine.first_ms = lambda facts: 60.0 if facts.n_batch == 16 else 40.0
    result = compare("-b 16")
    assert (finding(result, "batch-too-small")["status"], finding(result, "batch-too-small")["fix"]) == (
        "possible",
        None,
    )
    assert not result["fixed"]


def test_a_cause_that_both_runs_have_does_not_explain_their_gap(machine, compare):
    machine.token_ms = lambda facts: sampler_costs(facts) + (6.0 if facts.n_ctx == 8192 else 0.0)
    result = compare("--top-k 0 -c 512", "--top-k 0 -c 8192", flags=["--budget", 300])
    parts = dict(result["accounts"][0]["parts"])
    assert abs(parts.get("top-k-disabled", 0)) < 1.5
    assert parts["n_ctx"] == pytest.approx(6, abs=1)
    fixed = next(fixed for fixed in result["fixed"] if fixed["run"] == "llama-server-2")
    assert "the context is 512 tokens" in fixed["behaviour"]


def test_a_model_that_takes_minutes_to_load_still_gets_its_experiment(machine, compare):
    machine.token_ms, machine.load_seconds = lambda facts: 10 * sampler_costs(facts), 180
    result = compare("", "--top-k 0", flags=["--one-at-a-time", "--budget", 2400])
    assert statuses(result)["top-k-disabled"] == "confirmed"
    assert machine.now < 2400


def test_a_control_that_fails_is_not_blamed_on_the_change(machine, compare):
    def token_ms(facts):
        if facts.top_k == 0 and any(request.fields.get("top_k") for request in machine.requests):
            raise EngineError("device lost")
        return 4.0

    machine.token_ms = token_ms
    result = compare("--top-k 0")
    assert result["runs"][0]["status"] == "ok"
    assert result["left_out"][0]["reason"] == "a control failed: device lost"


def test_keys_reach_no_output(machine, compare):
    machine.token_ms = sampler_costs
    result = compare("--top-k 0 --api-key hunter2-hunter2")
    assert result["fixed"]
    assert "hunter2" not in str(result)


def test_a_fault_that_another_masks_is_tried_again(machine, compare):
    machine.token_ms = lambda facts: 16.0 if "--samplers" in facts.other else 4.0 + (facts.repeat_penalty == 1.1)
    result = compare("", "--samplers 'top_p;top_k' --repeat-penalty 1.1", flags=["--budget", 300])
    assert [f["cause"] for f in result["findings"] if f["status"] == "confirmed"] == [
        "setting-differs",
        "penalty-samplers",
    ]
    assert dict(result["accounts"][0]["parts"]) == pytest.approx(
        {"--samplers": 11, "penalty-samplers": 1, "unexplained": 0}, abs=0.5
    )


@pytest.mark.parametrize("schedule", ["--one-at-a-time", "--side-by-side"])
def test_sampler_experiments_share_one_load_and_the_printed_command_gets_its_own(machine, compare, schedule):
    machine.token_ms = lambda facts: 10 * sampler_costs(facts) + (20 if facts.repeat_penalty == 1.1 else 0)
    machine.load_seconds = 180
    result = compare("--top-k 0 --repeat-penalty 1.1", flags=[schedule, "--budget", 1500])
    assert statuses(result)["top-k-disabled"] == statuses(result)["penalty-samplers"] == "confirmed"
    assert not any(effect["metric"] == "peak_memory_mib" for effect in finding(result, "top-k-disabled")["effects"])
    *unchanged, last = dict.fromkeys(" ".join(command.args) for command in machine.started)
    assert len(unchanged) == 1
    assert "--top-k 40" in last
    assert result["fixed"][0]["command"].endswith(last.partition(".gguf")[2])


def test_samplers_are_proved_when_no_second_load_fits_the_budget(machine, compare):
    machine.token_ms = lambda facts: 10 * sampler_costs(facts) + (20 if facts.repeat_penalty == 1.1 else 0)
    machine.load_seconds = 600
    result = compare("--top-k 0 --repeat-penalty 1.1", flags=["--budget", 900])
    assert statuses(result)["top-k-disabled"] == statuses(result)["penalty-samplers"] == "confirmed"
    assert len(machine.started) == 1
    assert [left["cause"] for left in result["left_out"]] == ["fixed"]


def test_time_kept_for_the_last_measure_does_not_shut_out_a_likely_suspect(machine, compare):
    # More threads do harm here, so the try of all suspects together yields no command.
    machine.token_ms = lambda facts: (6.0 if facts.top_k == 0 else 4.0) * (2.5 if facts.n_threads > 1 else 1)
    machine.first_ms = lambda facts: 80.0 if facts.n_batch == 8 else 40.0
    machine.load_seconds = 1.5
    result = compare("--top-k 0 -b 8", program="llama-server -t 1 -m", flags=["--budget", 52])
    assert statuses(result)["batch-too-small"] == "confirmed"
    assert result["fixed"][0]["command"].endswith("--top-k 40 -b 512")
    assert machine.now <= 52


def test_sides_that_share_a_process_do_not_share_a_new_prompt(machine, compare):
    machine.token_ms = lambda facts: sampler_costs(facts) / 4
    compare("--top-k 0")
    visits = [list(visit) for _, visit in groupby(machine.requests, lambda request: request.tokens > WARMUP_TOKENS)]
    (requests,) = [visit for visit in visits if visit[0].tokens > WARMUP_TOKENS and any(r.fields for r in visit)]
    assert {request.fresh for request in requests} == {True, False}
    for before, request in pairwise(requests):
        assert (request.prompt != before.prompt) == request.fresh


def test_the_users_own_runs_never_share_a_process(machine, compare):
    compare("", "", flags=["--no-experiments"])
    assert machine.most_loaded == 2


def test_an_open_experiment_still_caps_what_its_cause_can_cost(machine, compare):
    machine.noise = 0.1
    before = finding(compare("-t 1", flags=["--no-experiments"]), "threads-too-few")
    guessed = weight_of("threads-too-few")
    after = finding(compare("-t 1", flags=["--budget", 25]), "threads-too-few")
    assert (before["status"], after["status"]) == ("likely", "likely")
    assert after["effects"]
    assert weight_of("threads-too-few") < guessed / 2


@pytest.mark.parametrize("flags", [[], ["--no-experiments"]])
def test_what_the_client_sends_is_mended_in_the_request_since_a_flag_would_lose(machine, compare, tmp_path, flags):
    machine.token_ms = sampler_costs
    (profile := tmp_path / "client.toml").write_text("[request]\ntop_k = 0\n")
    result = compare("", flags=["--profile", profile, *flags])
    assert finding(result, "top-k-disabled")["fix"] == '"top_k": 40 in each request'
