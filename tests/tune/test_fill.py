"""Whole jobs on scripted engines, where the winner must serve a full context."""

import pytest

from perfdoctor import api
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Buffer, Facts
from tests.cli.running import invoked
from tests.tune.test_search import best_at_four_threads, flags_of

LONG = "-tb 8 -c 131072"


@pytest.fixture
def slow_prompts(machine, tune):
    """Flash attention is faster, and a full context takes about seven minutes."""
    machine.prompt_ms = lambda facts, new, tokens: 3.0 * new
    machine.token_ms = lambda facts: best_at_four_threads(facts) / (1.5 if facts.flash_attn else 1)


def test_a_line_that_the_budget_could_not_fill_is_not_handed_back_until_it_has_been(slow_prompts, tune, tmp_path):
    out = tmp_path / "out"
    result = tune(f"-t 4 {LONG}", budget=100, out=out)
    tuned = result["tuning"]
    assert not tuned["proved"] and not result["fixed"] and tuned["command"] == result["runs"][0]["command"]
    assert flags_of(tuned["candidate"]) == f"-t 4 {LONG} -fa on"
    assert result["verdict"].endswith("Another is faster, but has yet to show that it serves a full context.")
    said = " ".join(invoked("diagnose", out).stdout.split())
    assert "not yet shown to be safe" in said and "survived" not in said

    resumed = api.tune(resume=out).to_dict()["tuning"]
    assert resumed["command"] == tuned["candidate"] and resumed["filled_tokens"] > 125_000


def test_the_changes_that_need_no_fill_are_handed_back_without_those_that_do(machine, slow_prompts, tune):
    tuned = tune(f"-t 1 {LONG}", budget=200)["tuning"]
    assert tuned["proved"] and flags_of(tuned["command"]) == f"-t 4 {LONG}"
    assert "a full context with -fa on" in tuned["untried"] and machine.now < 220


def test_a_line_whose_buffers_fit_in_ram_needs_no_whole_fill(machine, slow_prompts, tune):
    machine.host.available_mib, machine.noise = 20000, 0.005
    machine.facts = lambda facts: Facts(buffers=[Buffer("CPU", kind, 900) for kind in ("model", "kv", "compute")])
    tuned = tune(f"-t 4 {LONG}", budget=100)["tuning"]
    assert flags_of(tuned["command"]) == f"-t 4 {LONG} -fa on" and tuned["filled_tokens"] < 40_000


def test_without_a_budget_a_fill_that_is_needed_takes_as_long_as_it_must(machine, slow_prompts, tune):
    tuned = tune("-t 4 -tb 8 -c 262144", budget=None)["tuning"]
    assert tuned["proved"] and tuned["filled_tokens"] > 250_000 and machine.now > 750


def test_ctrl_c_in_the_fill_hands_back_nothing(machine, slow_prompts, tune):
    def interrupted(facts, new, tokens):
        if tokens > 3000:
            raise KeyboardInterrupt
        return 0.3 * new

    machine.prompt_ms = interrupted
    with pytest.raises(api.Interrupted) as interruption:
        tune(f"-t 4 {LONG}", budget=None)
    tuned = interruption.value.result.to_dict()["tuning"]
    assert tuned["gain_low"] > 1 and tuned["candidate"] and not tuned["proved"]


def test_a_winner_that_fails_only_beside_other_requests_is_not_handed_back(machine, slow_prompts, tune):
    def prompt_ms(facts, new, tokens):
        if facts.flash_attn and tokens > 1500 and machine.requests[-1].in_company:
            raise EngineError("it ran out of memory")
        return 0.3 * new

    machine.prompt_ms = prompt_ms
    tuned = tune("-t 1 -tb 8 -c 4096 -np 2")["tuning"]
    assert flags_of(tuned["command"]) == "-t 4 -tb 8 -c 4096 -np 2"
    assert (tuned["slots"], tuned["slot_context_tokens"]) == (2, 2048) and tuned["filled_slot_tokens"] > 1900
    assert any((each["failure"] or "").startswith("on 2 prompts at once") for each in tuned["tried"])
