"""Whole jobs on scripted engines."""

import json
import shlex

import pytest

from perfdoctor import api
from perfdoctor.record.errors import EngineError, UserError
from perfdoctor.record.facts import Buffer, Facts
from tests.cli.running import invoked
from tests.reports.schema import valid


def best_at_four_threads(facts):
    return 4.0 * max(4 / facts.n_threads, facts.n_threads / 4) ** 0.7


def flags_of(command):
    return " ".join(shlex.split(command)[3:])


def test_it_finds_the_best_count_and_changes_nothing_else(machine, tune):
    machine.token_ms = best_at_four_threads
    result = valid("tune", tune("-t 1 -tb 8 --temp 0.3 --alias mine -c 512"))
    tuned, (fixed,) = result["tuning"], result["fixed"]
    assert flags_of(fixed["command"]) == "-t 4 -tb 8 --temp 0.3 --alias mine -c 512"
    assert tuned["proved"] and tuned["command"] == fixed["command"]
    true = (40 + 127 * 4 * 4**0.7) / (40 + 127 * 4)
    assert tuned["gain_low"] < true < tuned["gain_high"] and tuned["gain"] == pytest.approx(true, rel=0.03)
    assert [(each["change"], each["gain"]) for each in tuned["changes"]] == [("-t 4", tuned["gain"])]
    assert "threads-too-few" not in [finding["cause"] for finding in result["findings"]]


def test_the_best_line_comes_back_unchanged(machine, tune):
    machine.token_ms, machine.process_spread = best_at_four_threads, 0.02
    result = tune("-t 4 -tb 8")
    assert result["fixed"] == [] and result["tuning"]["command"] == result["runs"][0]["command"]
    assert result["verdict"] == "Your line is already as good as we can find, so it is unchanged."
    assert len(result["tuning"]["tried"]) >= 4


def test_a_line_that_was_only_lucky_is_not_handed_back(machine, tune):
    def lucky_once(facts):
        started = sum("-fa" in command.args for command in machine.started)
        return 3.0 if facts.flash_attn and started == 1 else 4.0

    machine.token_ms = lucky_once
    result = tune(keep=["threads,batch", "--no-mmap"])
    first = result["tuning"]["tried"][0]
    assert (first["change"], first["failure"]) == ("-fa on", "its gain did not hold on new processes")
    assert result["fixed"] == [] and result["tuning"]["candidate"] is None


def test_a_change_that_a_later_one_made_idle_is_dropped(machine, tune):
    machine.token_ms = lambda facts: 2.0 if facts.flash_attn else 4.0 if facts.n_threads == 8 else 8.0
    tuned = tune("-t 2 -tb 8")["tuning"]
    assert [each["change"] for each in tuned["tried"] if each["kept"]] == ["-t 8", "-fa on", "without -t 8"]
    assert flags_of(tuned["command"]) == "-t 2 -tb 8 -fa on"


def test_each_change_is_given_its_own_gain(machine, tune):
    machine.token_ms = lambda facts: 4.0 / (1.2 if facts.flash_attn else 1) * (8 / facts.n_threads) ** 0.5
    changes = tune("-t 2 -tb 8", goal="generation")["tuning"]["changes"]
    assert {each["setting"]: each["gain"] for each in changes if each["alone"]} == pytest.approx(
        {"threads": 2.0, "flash-attn": 1.2}, rel=0.05
    )


def test_a_candidate_that_crashes_is_a_result(machine, tune):
    def token_ms(facts):
        if facts.flash_attn:
            raise EngineError("it crashed: GGML_ASSERT(false) failed")
        return best_at_four_threads(facts)

    machine.token_ms = token_ms
    tuned = tune("-t 8 -tb 8")["tuning"]
    assert {each["change"]: each["failure"] for each in tuned["tried"] if each["failure"]} == {
        "-fa on": "it crashed: GGML_ASSERT(false) failed"
    }
    assert flags_of(tuned["command"]) == "-t 4 -tb 8"


def test_a_winner_that_fails_on_a_full_context_gives_way_to_one_that_does_not(machine, tune):
    def prompt_ms(facts, new, tokens):
        if facts.flash_attn and tokens > 3000:
            raise EngineError("it ran out of memory")
        return 0.3 * new

    machine.prompt_ms = prompt_ms
    machine.token_ms = lambda facts: best_at_four_threads(facts) / (1.3 if facts.flash_attn else 1)
    tuned = tune("-t 8 -tb 8 -c 4096", budget=200)["tuning"]
    assert flags_of(tuned["command"]) == "-t 4 -tb 8 -c 4096"
    assert 4000 < tuned["filled_tokens"] < tuned["context_tokens"] == 4096
    assert any("ran out of memory" in (each["failure"] or "") for each in tuned["tried"])


def test_a_context_too_long_for_the_budget_is_said_to_be_untested(machine, tiny_model):
    machine.prompt_ms, machine.token_ms = lambda facts, new, tokens: 3.0 * new, best_at_four_threads
    said = invoked("tune", "--run", f"llama-server -m '{tiny_model}' -t 1 -c 131072", "--budget", 60)
    assert machine.now < 66
    assert "of its context's 131,072 tokens, so a longer prompt is untested" in " ".join(said.stdout.split())
    assert "tune --resume" in said.stderr and len(said.stdout.splitlines()) <= 30


@pytest.mark.parametrize(
    ("goal", "line", "never"),
    [("generation", "-t 4 -tb 1 -ub 16", "-ub 512"), ("first-token", "-t 8 -tb 8 -ub 512", "-t 4")],
)
def test_only_the_part_of_the_wait_that_the_goal_names_is_searched(machine, tune, goal, line, never):
    machine.token_ms = best_at_four_threads
    machine.first_ms = lambda facts: 400 / facts.n_threads_batch * (2 if facts.n_ubatch < 64 else 1)
    tuned = tune("-t 8 -tb 1 -ub 16", goal=goal)["tuning"]
    assert flags_of(tuned["command"]).replace("-t 8 -ub", "-t 8 -tb 8 -ub") == line
    assert never not in [each["change"] for each in tuned["tried"]]


def test_what_changes_answers_moves_only_when_allowed_and_what_is_kept_never(machine, tune):
    machine.token_ms = lambda facts: best_at_four_threads(facts) * (3 if facts.top_k == 0 else 1)
    assert flags_of(tune("-t 8 -tb 8 --top-k 0")["tuning"]["command"]) == "-t 4 -tb 8 --top-k 0"
    machine.started.clear()
    result = tune("-t 8 --top-k 0", allow=["sampler"], keep=["-t"])
    assert flags_of(result["tuning"]["command"]) == "-t 8 --top-k 40"
    assert result["fixed"][0]["behaviour"] == ["only the 40 likeliest tokens can be chosen"]
    assert {command.args[command.args.index("-t") + 1] for command in machine.started} == {"8"}


def test_a_line_that_would_shorten_the_context_is_refused(machine, tune):
    machine.token_ms = lambda facts: 2.0 if facts.flash_attn else 4.0
    machine.facts = lambda facts: Facts(n_ctx=256 if facts.flash_attn else 512)
    result = tune()
    assert result["fixed"] == []
    assert "it shortens the context from 512 to 256 tokens" in [each["failure"] for each in result["tuning"]["tried"]]


def test_lookup_is_tried_only_on_the_users_own_text(machine, tune, tmp_path):
    machine.token_ms = lambda facts: 2.0 if facts.other.get("--spec-type") else 4.0
    assert tune()["fixed"] == []
    (profile := tmp_path / "edit.toml").write_text('prompt = "Say this again: one two three"\n')
    assert flags_of(tune(profile=profile)["tuning"]["command"]) == "--spec-type ngram-simple"


def test_the_binding_is_tuned_in_its_own_words(machine, tiny_model):
    machine.token_ms = lambda facts: 32 / facts.n_threads
    tuned = api.tune(run=f"Llama({str(tiny_model)!r}, n_ctx=512)", budget=100).to_dict()["tuning"]
    assert tuned["command"].endswith("n_ctx=512, n_threads=8)")


def test_ctrl_c_keeps_the_best_so_far_and_resume_loads_no_candidate_twice(machine, tiny_model, tmp_path):
    def interrupted(facts):
        if facts.n_threads == 4:
            raise KeyboardInterrupt
        return best_at_four_threads(facts)

    machine.token_ms, out = interrupted, tmp_path / "out"
    done = invoked("tune", "--run", f"llama-server -m '{tiny_model}' -t 1 -tb 8", "--out", out, "--json")
    result = valid("tune", json.loads(done.stdout))
    assert done.exit_code == 130 and not machine.loaded and "Best so far" in done.stderr
    assert result["fixed"] == [] and flags_of(result["tuning"]["candidate"]) == "-t 6 -tb 8"
    assert "The best so far, not proved" in invoked("diagnose", out).stdout

    machine.token_ms = best_at_four_threads
    machine.started.clear()
    resumed = api.tune(resume=out)
    assert flags_of(resumed.to_dict()["tuning"]["command"]) == "-t 4 -tb 8"
    assert not any(command.args[2:4] == ["-t", "8"] for command in machine.started)
    assert api.diagnose(out).to_dict() == resumed.to_dict()
    with pytest.raises(UserError, match="for another goal"):
        api.tune(resume=out, goal="generation")
    with pytest.raises(UserError, match="not a folder that `compare` wrote"):
        api.compare(resume=out)


def test_a_line_that_fails_ends_the_job_with_its_reason(machine, tiny_model):
    def fails(facts):
        raise EngineError("it ran out of memory")

    machine.token_ms = fails
    result = api.tune(run=f"llama-server -m '{tiny_model}'")
    assert result.verdict == "Your line failed, so there is nothing to tune." and len(machine.started) == 1
    with pytest.raises(UserError, match="could not be measured"):
        invoked("tune", "--run", f"llama-server -m '{tiny_model}'")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--for", "speed"], "answer, generation, first-token, throughput"),
        (["--keep", "thraeds"], "threads, threads-batch, affinity"),
        (["--keep", "threads=4"], "Put the value in your line"),
        (["--allow", "everything"], "sampler, cache-type, context"),
        (["--allow", "context", "--keep", "n_ctx"], "both --keep and --allow"),
        (["--run", "llama-server"], "one --run"),
        (["--depth", "1", "--depth", "2"], "one --depth"),
    ],
)
def test_bad_arguments_name_the_right_ones_before_any_load(machine, tiny_model, flags, said):
    with pytest.raises(UserError, match=said):
        invoked("tune", "--run", f"llama-server -m '{tiny_model}'", *flags)
    assert not machine.started


@pytest.mark.parametrize("lacking", ["-tb", "-c", "-fa", "-ub", "-b", "--no-mmap"])
def test_a_flag_that_the_engine_lacks_is_a_skipped_move(machine, tune, lacking):
    offered = [flag for flag in ("-t", "-tb", "-c", "-fa", "-ub", "-b", "-np", "--no-mmap", "--fit") if flag != lacking]
    gpu = [Buffer("CUDA0", "compute", 100)]  # so that -c goes with every change that takes memory
    machine.facts = lambda facts: Facts(n_ctx=512, flags=offered, buffers=gpu)
    machine.token_ms = best_at_four_threads
    assert flags_of(tune("-t 16")["tuning"]["command"]).startswith("-t 8")
    assert not any(lacking in command.args for command in machine.started)


@pytest.mark.parametrize(
    ("goal", "verdict", "change"),
    [
        ("generation", "generates 2.6x faster than yours (", "-t 4: 2.6x faster"),
        ("first-token", "gives its first token 4.0x sooner than yours (", "-ub 512: 4.0x sooner"),
    ],
)
def test_every_change_of_speed_has_its_direction(machine, tune, tiny_model, tmp_path, goal, verdict, change):
    machine.noise, machine.token_ms = 0.002, best_at_four_threads
    machine.first_ms = lambda facts: {16: 400, 512: 100}.get(facts.n_ubatch, 150)
    line, out, page = f"llama-server -m '{tiny_model}' -t 1 -tb 8 -ub 16 -c 512", tmp_path / "out", tmp_path / "a.html"
    done = invoked("tune", "--run", line, "--for", goal, "--out", out, "--verbose")
    api.report(out, output=page)
    for text in (done.stdout, page.read_text(encoding="utf-8")):
        assert verdict in " ".join(text.split()) and change.partition(": ")[2] in text
    assert change in done.stdout and f"Best so far, {change.partition(': ')[2]}" in done.stderr


def test_the_diagnosed_fixes_are_tried_first_and_together(machine, tune):
    machine.token_ms = lambda facts: 32 / facts.n_threads
    machine.first_ms = lambda facts: 400 if facts.n_batch < 64 else 100
    first = tune("-t 1 -b 8")["tuning"]["tried"][0]
    assert "-t 8" in first["change"] and "-b 512" in first["change"] and first["kept"]


@pytest.mark.parametrize("budget", [60, 70])
def test_a_gain_that_found_no_time_for_its_proof_is_not_called_nothing(machine, tune, budget):
    machine.load_seconds, machine.token_ms = 20, lambda facts: 24 if facts.n_threads == 1 else 20
    result = tune("-t 1", budget=budget, one_at_a_time=True)
    assert "not proved in time" in result["verdict"] and result["tuning"]["candidate"]
