import math
import random
from itertools import islice

import pytest

from perfdoctor.measure.pace import Costs, burst_tokens, pace_for
from perfdoctor.measure.visits.stage import balanced_orders
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Device, Facts
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Answer
from perfdoctor.record.store import latest_folder, open_recording

PLAIN = ["--no-experiments"]


def rate_gap(result):
    return next(c for c in result["comparisons"] if c["metric"] == "gen_tps")


def slow_with_small_context(facts):
    return 5.0 if facts.n_ctx == 1024 else 4.0


def test_every_order_is_followed_by_its_reverse():
    orders = list(islice(balanced_orders(["a", "b", "c"], random.Random(0)), 20))
    assert all(orders[i] == orders[i + 1][::-1] for i in range(0, 20, 2))
    assert len({tuple(order) for order in orders}) > 2


@pytest.mark.parametrize(("rate", "tokens"), [(2, 3), (5, 7), (8, 11), (50, 11), (400, 11), (2000, 41), (0.05, 3)])
def test_slices_are_sized_from_the_speed(rate, tokens):
    assert pace_for([Costs(1 / rate, 0.01, 0.0)] * 2, Profile(), 120).tokens == tokens


@pytest.mark.parametrize(
    "answer",
    [Answer([0.1 * n for n in range(1, 9)], [4] * 8), Answer([0.1 * (n // 4) + n * 1e-5 for n in range(32)], [1] * 32)],
    ids=["packed", "drafted"],
)
def test_a_slice_spans_ten_bursts_when_tokens_arrive_together(answer):
    assert pace_for([Costs(0.025, 0.1, 0.0, burst_tokens(answer))], Profile(), 120).tokens == 41


def test_a_costly_prompt_is_not_repeated_for_every_slice():
    assert pace_for([Costs(0.01, 5.0, 0.0)] * 2, Profile(), 120).fresh_every == 8
    assert pace_for([Costs(0.05, 0.05, 0.0)] * 2, Profile(), 120).fresh_every == 1


@pytest.mark.parametrize("schedule", ["--side-by-side", "--one-at-a-time"])
def test_a_gap_is_found_under_a_drift_larger_than_itself(machine, compare, schedule):
    machine.token_ms = slow_with_small_context
    machine.drift = lambda now: 1 + 0.3 * math.sin(now / 10)
    gap = rate_gap(compare("-c 2048", "-c 1024", flags=[*PLAIN, schedule, "--no-early-stop", "--budget", 60]))
    assert gap["run"] == "llama-server-2"
    assert gap["ratio"] == pytest.approx(0.8, abs=0.015)
    assert gap["low"] < 0.8 < gap["high"]
    assert gap["counts_processes"]
    assert machine.most_loaded == (2 if schedule == "--side-by-side" else 1)


@pytest.mark.parametrize("token_ms", [500.0, 2.5])
def test_the_budget_is_kept_at_any_speed(machine, compare, token_ms):
    machine.token_ms = lambda facts: token_ms
    result = compare("", "", flags=[*PLAIN, "--no-early-stop", "--budget", 60])
    assert 45 < machine.now < 66
    assert [run["gen_tps"] for run in result["runs"]] == pytest.approx([1000 / token_ms] * 2, rel=0.06)


def test_the_default_budget_grows_to_one_pass_over_slow_loads(machine, compare):
    machine.load_seconds = 300
    result = compare("", "", flags=[*PLAIN, "--one-at-a-time"])
    assert all(run["gen_tps"] for run in result["runs"])
    assert rate_gap(result)["paired"]


def test_no_difference_is_an_answer_and_comes_early(machine, compare):
    result = compare("", "", flags=PLAIN)
    assert result["verdict"].startswith("No measurable difference:")
    assert machine.now < 45


def test_each_run_gets_one_full_answer_and_new_prompts(machine, compare):
    result = compare("", "", flags=PLAIN)
    assert [run["gen_tokens"] for run in result["runs"]] == [128, 128]
    recording = open_recording(latest_folder())
    assert sorted(piece.run for piece in recording.slices if piece.kind == "full") == ["llama-server", "llama-server-2"]
    prompts = [request.prompt for request in machine.requests if request.fresh and request.tokens > 10]
    assert max(prompts.count(prompt) for prompt in prompts) == 2


def test_an_engine_that_gave_way_to_another_is_loaded_again_alone(machine, compare):
    def placed(facts):
        layers = 33 if len(machine.loaded) == 1 else 12
        return Facts(layers_offloaded=layers, layers_total=33, devices=[Device("CUDA")])

    machine.facts = placed
    result = compare("", "", flags=PLAIN)
    assert [run["facts"]["layers_offloaded"] for run in result["runs"]] == [33, 33]
    assert not any(piece.side_by_side for piece in open_recording(latest_folder()).slices if piece.kind == "timed")


def test_running_out_of_memory_beside_another_is_no_failure(machine, compare):
    def token_ms(facts):
        if len(machine.loaded) > 1:
            raise EngineError("it ran out of GPU memory")
        return 4.0

    machine.token_ms = token_ms
    result = compare("", "", flags=PLAIN)
    assert [run["status"] for run in result["runs"]] == ["ok", "ok"]
    assert "one at a time" in result["workload"]


@pytest.mark.parametrize("schedule", ["--side-by-side", "--one-at-a-time"])
@pytest.mark.parametrize("fails_at", [0, 3])
def test_the_others_go_on_when_one_fails(machine, compare, schedule, fails_at):
    def token_ms(facts):
        if facts.n_ctx == 1024 and machine.now > fails_at:
            raise EngineError("it crashed", ["last words"])
        return 4.0

    machine.token_ms = token_ms
    runs = compare("", "-c 1024", "", flags=[*PLAIN, schedule, "--no-early-stop", "--budget", 15])["runs"]
    assert [run["status"] for run in runs] == ["ok", "failed", "ok"]
    assert (runs[1]["reason"], runs[1]["last_lines"]) == ("it crashed", ["last words"])
    assert runs[0]["slices"] > 8
