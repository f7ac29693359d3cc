"""Whole jobs on scripted engines that load slowly, differ from process to process, stall and drift."""

import json
import re
import statistics

import pytest

from benchmarks.calibration import CASES, Setting, outcomes
from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.measure.naming import names_for
from perfdoctor.record.facts import Facts
from perfdoctor.record.store import latest_folder, open_recording
from perfdoctor.reports.terminal.result import as_text
from perfdoctor.settings.parsing.line import parse_run
from tests.cli.running import invoked, statuses
from tests.reports.scripted import comparison

SCHEDULES = ["--side-by-side", "--one-at-a-time"]
NO_OPENMP = Facts(build=5600, graph_splits=98, features={"AVX2": 1, "LLAMAFILE": 1, "REPACK": 1}, features_whole=True)


def rate_gap(result):
    return next(c for c in result["comparisons"] if c["metric"] == "gen_tps")


def stalls(facts, place, made):
    return 150.0 if "new" in facts.command and made % 100 == 0 else 0.0


@pytest.fixture
def gate(machine, tiny_model):
    def run(candidate, *flags):
        line = f"llama-server -t 8 -m '{tiny_model}'"
        done = invoked("gate", "--baseline", line, "--candidate", f"{line} {candidate}", *flags, "--json")
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("one_at_a_time", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_calibration_with_loads_of_15_seconds(case, one_at_a_time):
    """Ten jobs can show only a gross failure. The benchmark has the rates."""
    seen, (_, least, most) = outcomes(case, Setting(15, one_at_a_time), jobs=10), CASES[case]
    assert least - 0.1 <= statistics.fmean(each.hit for each in seen) <= most + 0.05
    assert max(each.budget_used for each in seen) <= 1.1


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("others", [[], [""]])
def test_the_headline_rate_holds_rare_stalls(machine, compare, schedule, others):
    machine.token_ms, machine.extra_ms, machine.noise = lambda facts: 5.0, stalls, 0.005
    result = compare("--alias new", *others, flags=[schedule, "--budget", 30])
    assert result["runs"][0]["gen_tps"] == pytest.approx(154, rel=0.05)


def test_a_fault_that_halves_the_speed_is_confirmed_in_five_loads(machine, compare):
    machine.token_ms, machine.load_seconds = lambda facts: 40.0 if facts.n_threads == 1 else 20.0, 20
    result = compare("-t 1", "", flags=["--one-at-a-time", "--budget", 120])
    assert statuses(result)["threads-too-few"] == "confirmed"
    assert len(machine.started) <= 5 and machine.now <= 132
    assert "-t 1" not in result["fixed"][0]["command"]


def test_suspects_are_tried_together_first_and_that_command_is_handed_back(machine, compare):
    machine.load_seconds = 30
    machine.token_ms = lambda facts: 10.0 + 10 * (facts.n_threads == 1)
    machine.first_ms = lambda facts: 50.0 + 500 * (facts.n_ubatch == 1)
    result = compare("-t 1 -ub 1", "", flags=["--one-at-a-time", "--budget", 200])
    (fixed,) = result["fixed"]
    assert "-t 8" in fixed["command"] and "-ub 1" not in fixed["command"]
    assert "confirmed" not in statuses(result).values()
    assert result["verdict"].endswith("Two changes close the gap.")
    assert "threads-too-few" in result["accounts"][0]["parts"][0][0]

    shared_out = compare(flags=["--resume", latest_folder(), "--budget", 600])
    assert statuses(shared_out)["threads-too-few"] == statuses(shared_out)["batch-too-small"] == "confirmed"


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_slow_model_gets_its_answer_within_the_budget_and_a_tenth(machine, compare, schedule):
    machine.token_ms, machine.first_ms, machine.load_seconds = lambda facts: 500.0, lambda facts: 14000.0, 0.1
    result = compare("", "", flags=[schedule, "--budget", 40])
    assert machine.now <= 44
    assert [run["gen_tps"] for run in result["runs"]] == pytest.approx([2, 2], rel=0.1)
    assert [run["ttft_ms"] for run in result["runs"]] == pytest.approx([14000] * 2, rel=0.1)


def test_a_budget_that_cannot_hold_every_run_is_kept_and_a_better_one_named(machine, compare):
    machine.load_seconds = 60
    result = compare("", "", flags=["--budget", 90])
    assert machine.now <= 99
    (left,) = (run for run in result["runs"] if run["status"] == "skipped")
    enough = left["reason"].rpartition("--budget ")[2]
    assert all(run["gen_tps"] for run in compare("", "", flags=["--budget", enough])["runs"])


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_suspended_job_charges_the_pause_to_nobody(machine, compare, schedule):
    machine.pause_at = [(2, 300.0), (305, 5.0)]
    result = compare("", "", flags=[schedule, "--no-early-stop", "--budget", 20])
    assert [run["gen_tps"] for run in result["runs"]] == pytest.approx([250, 250], rel=0.03)
    assert max(run["token_ms"]["max"] for run in result["runs"]) < 10
    assert 320 < machine.now < 328
    assert any("suspended" in note for note in result["notes"])


@pytest.mark.parametrize("follows", [True, False])
def test_the_yardstick_takes_out_what_it_follows_and_does_no_harm_otherwise(machine, compare, follows):
    moods = [machine.rng.lognormvariate(0, 0.15) for _ in range(999)]
    machine.load_seconds, machine.noise, machine.yardstick_follows = 10, 0.01, follows
    machine.drift = lambda now: moods[int(now / 2)] * moods[500 + int(now / 12)]
    with_it = rate_gap(compare("", "", flags=["--one-at-a-time", "--no-experiments", "--budget", 120]))
    recording = open_recording(latest_folder())
    for piece in recording.slices:
        piece.yardstick_ms = None
    without = next(gap for gap in diagnose(recording).comparisons if gap.metric == "gen_tps")
    if follows:
        assert with_it["high"] / with_it["low"] - 1 < (without.high / without.low - 1) / 2
    else:
        assert with_it["ratio"] == pytest.approx(without.ratio)


def test_the_gate_goes_on_timing_speed_after_another_metric_has_failed(machine, gate):
    machine.first_ms = lambda facts: 400.0 if "new" in facts.command else 40.0
    checks = {check["name"]: check["outcome"] for check in gate("--alias new")["gate"]["checks"]}
    assert (checks["ttft_ms"], checks["gen_tps"]) == ("regression", "passed")


def test_two_causes_with_one_cure_are_one_finding(machine, compare):
    machine.host.cpu_quota, machine.token_ms = 2.0, lambda facts: 4.0 * max(1, facts.n_threads / 4)
    result = compare("-t 32")
    threads = {cause: status for cause, status in statuses(result).items() if "thread" in cause or "quota" in cause}
    assert threads == {"cgroup-quota": "confirmed"}


@pytest.mark.parametrize("others", [[], [""]])
def test_thread_churn_is_not_confirmed_by_what_the_thread_count_alone_does(machine, compare, others):
    machine.token_ms = lambda facts: {1: 10.0, 32: 30.0}.get(facts.n_threads, 4.0)
    machine.facts = lambda facts: NO_OPENMP
    result = compare("-t 32", *others, flags=["--budget", 300])
    assert statuses(result, "llama-server")["threads-oversubscribed"] == "confirmed"
    assert statuses(result, "llama-server")["thread-churn"] != "confirmed"


def test_a_change_that_measured_slower_is_not_advised(machine, compare):
    machine.token_ms, machine.load_seconds = lambda facts: 20.0 if facts.n_threads == 1 else 23.0, 15
    result = compare("-t 1", flags=["--one-at-a-time", "--budget", 75])
    (finding,) = (finding for finding in result["findings"] if finding["cause"] == "threads-too-few")
    assert finding["effects"] and finding["fix"] is None


def test_an_unsettled_change_is_still_advised_if_its_first_token_makes_up_for_its_generation():
    recording = comparison(blocks=1)
    for piece in recording.slices_of("binding", "experiment-1"):
        piece.answer.times = [at + 5 for at in piece.answer.times]
    for piece in recording.slices_of("binding trial", "experiment-1"):
        piece.answer.times = [2 * at for at in piece.answer.times]
    result = diagnose(recording)
    (finding,) = (finding for finding in result.findings if finding.cause == "threads-too-few")
    assert finding.status != "confirmed" and finding.fix
    shown = " ".join(as_text(result).split())
    assert re.search(r"Not settled yet: generation \d+% slower, first token [\d.]+x sooner", shown)


def test_the_figures_agree_the_account_is_open_and_the_answer_fits_a_screen(machine, compare):
    machine.noise, machine.process_spread = 0.1, 0.03
    machine.token_ms = lambda f: 4.0 + 6 * (f.top_k == 0) + 4 * (f.n_threads == 1) + 2 * (f.repeat_penalty == 1.1)
    result = compare(
        "", "-t 1", "--top-k 0 -t 1", "--top-k 0 -t 1 --repeat-penalty 1.1 -c 999", flags=["--budget", 400]
    )
    runs = {run["name"]: run for run in result["runs"]}
    for gap in result["comparisons"]:
        assert runs[gap["run"]][gap["metric"]] / runs[gap["against"]][gap["metric"]] == pytest.approx(gap["ratio"])
    for account in result["accounts"]:
        assert account["parts"][-1][1] != 0 and account["margins"][-1] > 0

    text = as_text(diagnose(open_recording(latest_folder())), verbose=False)
    assert sum(-(-len(line) // 80) or 1 for line in text.splitlines()) <= 30
    assert text.count("confirmed  threads-too-few") == 1
    assert "Fixed llama-server-4" in text and "±" in as_text(diagnose(open_recording(latest_folder())))


@pytest.mark.parametrize(
    ("lines", "names"),
    [
        (("-c 512", "-c 999"), ["llama-server -c 512", "llama-server -c 999"]),
        (("", "--top-k 0 --api-key hunter2-hunter2"), ["llama-server", "llama-server --top-k 0"]),
        (
            ("--repeat-penalty 1.1 --top-k 1", "--repeat-penalty 1.1 --top-k 2", ""),
            ["llama-server --top-k 1", "llama-server --top-k 2", "llama-server"],
        ),
        (("", ""), ["llama-server", "llama-server #2"]),
    ],
)
def test_runs_of_one_front_end_are_named_for_what_differs(compare, lines, names):
    result = compare(*lines, flags=["--no-experiments", "--budget", 2], named=False)
    assert [run["name"] for run in result["runs"]] == names


def test_a_gap_that_two_loads_cannot_show_gets_more_and_then_its_experiment(machine, compare):
    machine.token_ms, machine.load_seconds = lambda facts: 23.0 if "--poll" in facts.other else 20.0, 20
    result = compare("", "--poll 0", flags=["--one-at-a-time", "--budget", 230])
    assert statuses(result)["setting-differs"] == "confirmed"
    assert "--poll" not in result["fixed"][0]["command"]


def test_one_at_a_time_the_gate_sees_the_end_of_a_slow_models_answer(machine, gate):
    machine.token_ms, machine.load_seconds = lambda facts: 100.0, 1
    machine.extra_ms = lambda facts, place, made: 100.0 if "new" in facts.command and place >= 32 else 0.0
    assert gate("--alias new", "--one-at-a-time", "--budget", 120)["gate"]["outcome"] == "regression"


def test_faults_that_mask_each_other_stay_open_under_the_command_that_mends_both(machine, compare):
    machine.token_ms = lambda facts: 8.0 if facts.n_threads == 1 or facts.n_ubatch == 1 else 4.0
    machine.noise = 0.005
    result = compare("-t 1 -ub 1", flags=["--budget", 300])
    assert "Two changes make it" in result["verdict"]
    assert statuses(result)["threads-too-few"] == statuses(result)["batch-too-small"] == "likely"


def test_a_machine_that_pauses_in_every_request_is_still_measured(machine, compare):
    machine.pause_at = [(0, 0.5)] * 2000
    assert compare("", flags=["--no-experiments", "--budget", 2])["runs"][0]["gen_tps"] < 100


def test_a_resumed_job_knows_what_an_experiment_costs(machine, compare):
    machine.token_ms, machine.first_ms, machine.load_seconds = lambda facts: 500.0, lambda facts: 14000.0, 20
    compare("-t 1", flags=["--budget", 50])
    began = machine.now
    assert compare(flags=["--resume", latest_folder(), "--budget", 60])["left_out"]
    assert machine.now - began <= 66


@pytest.mark.parametrize(
    "line", ["/mnt/c/Users/alice/llama-server", "HUB=hf_alicealicealicealicealicealicealice llama-server"]
)
def test_a_name_holds_no_person_and_no_part_of_a_token(line):
    assert "alice" not in str(names_for([parse_run(line), parse_run("llama-server")], []))


def test_an_engine_that_crawls_gets_its_proof_in_minutes_and_before_any_hint(machine, compare):
    machine.token_ms = lambda facts: 3500.0 if facts.n_threads > 8 else 20.0
    machine.first_ms, machine.load_seconds = lambda facts: 4000.0 if facts.n_threads > 8 else 400.0, 1.0
    result = compare("-t 32 --repeat-penalty 1.1")
    assert (result["findings"][0]["cause"], result["findings"][0]["status"]) == ("threads-oversubscribed", "confirmed")
    assert machine.now < 330
