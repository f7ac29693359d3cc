"""The gate's decisions, on scripted times."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.gate_noise import replay
from perfdoctor.gate.decision import decide
from perfdoctor.gate.rules import Rules, exit_code, parse_tolerances, rules_from
from perfdoctor.gate.warnings import shared_library
from perfdoctor.gate.work import full_answer_to_retry
from perfdoctor.record.errors import UserError
from perfdoctor.record.finding import Finding
from perfdoctor.record.recording import ProcessSpread, Slice
from tests.gate.scripted import answer, scripted


def judged(recording, rules=None, **options):
    return decide(recording, rules or Rules(), 30.0, **options)


def failing(verdict):
    return [check.name for check in verdict.checks if check.outcome == "regression"]


@pytest.mark.parametrize("final", [True, False])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"slower": 1.03, "later": 1.1, "larger": 1.05}, []),
        ({"slower": 0.5, "later": 0.5, "larger": 0.5}, []),
        ({"slower": 1.1}, ["gen_tps"]),
        ({"stall_every": 10, "stall": 0.006}, ["gen_tps"]),
        ({"later": 1.25}, ["ttft_ms"]),
        ({"larger": 1.2}, ["peak_memory_mib"]),
    ],
)
def test_each_metric_has_its_own_tolerance(change, expected, final):
    verdict = judged(scripted(160, **change), final=final)
    assert failing(verdict) == expected
    assert verdict.outcome == ("regression" if expected else "passed")


def test_inconclusive_names_a_budget_that_settles_it():
    verdict = judged(scripted(40, noise=0.15, seed=3))
    assert verdict.outcome == "inconclusive" and verdict.settle_seconds > 30
    assert judged(scripted(round(40 * verdict.settle_seconds / 30), noise=0.15, seed=3)).outcome == "passed"


def test_a_change_of_exactly_the_tolerance_is_promised_no_budget():
    verdict = judged(scripted(larger=1.1))
    assert (verdict.outcome, verdict.settle_seconds) == ("inconclusive", None)


def test_one_stranded_process_neither_ends_the_gate_nor_fails_it():
    recording = scripted(120, per_process=12)
    for piece in recording.slices:
        if piece.run == "candidate" and piece.process == 0:
            piece.answer = answer(0.01, 0.1)
    slices, outcomes = recording.slices, []
    for blocks in range(1, 121):
        recording.slices = slices[: 2 * blocks]
        outcomes.append(judged(recording, final=False).outcome)
    assert "regression" not in outcomes
    assert judged(recording).outcome != "regression"


def test_with_one_process_a_side_the_last_look_decides_what_lies_beyond_the_allowance():
    for slower, outcome in ((0.95, "passed"), (1.0, "inconclusive"), (1.07, "inconclusive"), (1.2, "regression")):
        assert judged(scripted(40, per_process=40, slower=slower)).outcome == outcome


def test_repeated_looks_at_no_change_raise_no_alarm():
    rules, alarms = Rules({"gen_tps": 0.0, "ttft_ms": 0.0}), 0
    for seed in range(100):
        recording = scripted(48, per_process=6, noise=0.05, between=0.03, seed=seed)
        slices, outcomes = recording.slices, [judged(recording, rules).outcome]
        for blocks in range(1, 48):
            recording.slices = slices[: 2 * blocks]
            outcomes.append(judged(recording, rules, final=False).outcome)
        alarms += "regression" in outcomes
    assert alarms <= 1


def test_a_replay_has_the_ratio_that_was_planted_whatever_the_recorded_sides_did():
    visits = [{"seconds": 1.0, "mib": [100, 101], "blocks": [[5000, 5100, 9000, 9000]] * 4}]
    *_, (recording, clock) = replay(visits, 0, 200, ratio=0.8)
    seen = next(check.comparison for check in decide(recording, Rules(), clock).checks if check.name == "gen_tps")
    assert seen.ratio == pytest.approx(0.8, abs=0.006)


@pytest.mark.parametrize(
    ("side", "answered", "codes"),
    [("candidate", True, (1, 1)), ("candidate", False, (2, 125)), ("baseline", True, (2, 128))],
)
def test_a_side_that_fails_never_passes(side, answered, codes):
    recording = scripted(80 if answered else 0)
    recording.run(side).status, recording.run(side).reason = "failed", "killed by SIGSEGV"
    verdict = judged(recording)
    assert (exit_code(verdict, inconclusive_passes=True), exit_code(verdict, bisect=True)) == codes


def test_exit_codes_of_an_inconclusive_gate():
    verdict = judged(scripted(20, noise=0.3))
    assert [exit_code(verdict), exit_code(verdict, True), exit_code(verdict, bisect=True)] == [3, 0, 125]


@pytest.mark.parametrize("blocks", [2, 80])
def test_a_candidate_that_gives_fewer_tokens_never_passes(blocks):
    verdict = judged(scripted(blocks, tokens=8, slower=0.5))
    assert exit_code(verdict, inconclusive_passes=True) == (1 if blocks > 2 else 3)


def test_an_answer_that_now_and_then_ends_early_is_no_fault():
    recording = scripted()
    for piece in recording.slices[::11]:
        piece.answer = answer(0.005, tokens=4)
    assert judged(recording).outcome == "passed"


@pytest.mark.parametrize("fault", ["cut", "cached"])
def test_a_candidate_that_skips_the_prompt_fails(fault):
    recording = scripted()
    for piece in (piece for piece in recording.slices if piece.run == "candidate"):
        piece.answer.prompt_tokens, piece.fresh = (30, True) if fault == "cut" else (64, False)
    assert failing(judged(recording)) == ["work"]


@pytest.mark.parametrize(
    ("lengths", "outcome"),
    [([32], "inconclusive"), ([32, 128], "passed"), ([32, 90, 51], "passed"), ([32, 32, 32], "regression")],
)
def test_a_cap_on_long_answers_is_told_from_a_natural_end(lengths, outcome):
    recording = scripted()
    for name, tokens in [("baseline", 128), *(("candidate", length) for length in lengths)]:
        recording.slices.append(Slice(name, "compare", -1, 0, 0, 128, answer(0.005, tokens=tokens), kind="full"))
    assert judged(recording).outcome == outcome
    assert bool(full_answer_to_retry(recording)) == (outcome == "inconclusive")


def test_memory_that_cannot_be_had_is_left_out():
    recording = scripted()
    recording.runs[1].engine, recording.runs[1].loads = "endpoint", []
    verdict = judged(recording, final=False)
    assert verdict.outcome == "passed"
    assert [check.name for check in verdict.checks if check.outcome == "skipped"] == ["peak_memory_mib"]


def test_a_floor_replaces_the_default_tolerances():
    recording = scripted(slower=1.25, later=3)
    assert judged(recording, rules_from([], 0.7, None, 10, True)).outcome == "passed"
    assert failing(judged(recording, rules_from([], 0.9, None, 10, True))) == ["min-ratio"]
    assert failing(judged(recording, rules_from(["ttft=50"], 0.7, None, 10, True))) == ["ttft_ms"]


@pytest.mark.parametrize(
    ("old", "new", "level", "fails"),
    [
        (None, "likely", "likely", True),
        ("possible", "likely", "likely", True),
        ("likely", "likely", "likely", False),
        ("likely", "possible", "possible", False),
        (None, "possible", "likely", False),
        (None, "possible", "possible", True),
        (None, "harmless", "possible", False),
        (None, "likely", None, False),
    ],
)
def test_fail_on_is_for_new_findings(old, new, level, fails):
    findings = [Finding("ngl-zero", run, status) for run, status in (("baseline", old), ("candidate", new)) if status]
    assert failing(judged(scripted(), rules_from([], None, level, 10, True), findings=findings)) == ["findings"] * fails


def test_one_library_on_both_sides_is_warned_of():
    recording = scripted(1)
    assert shared_library(recording) == []
    recording.runs[1].facts.library = recording.runs[0].facts.library
    assert "/baseline/libllama.so" in shared_library(recording)[0]


def test_tolerances_as_typed():
    assert parse_tolerances(["3", "first-token=20%,memory=off", "prompt_tps=8"]) == {
        "gen_tps": 3,
        "ttft_ms": 20,
        "prompt_tps": 8,
    }


@pytest.mark.parametrize("text", ["", "-1", "100", "nan", "ttft=inf", "speed=5", "five"])
def test_a_bad_tolerance_is_refused(text):
    with pytest.raises(UserError, match="--tolerance"):
        parse_tolerances([text])


@given(st.lists(st.text(max_size=8) | st.from_regex(r"(gen=|ttft=)?-?\d{1,3}(e\d{1,3})?", fullmatch=True), max_size=3))
def test_any_tolerance_is_usable_or_refused(texts):
    try:
        tolerances = parse_tolerances(texts)
    except UserError:
        return
    assert judged(scripted(6), Rules(tolerances)).outcome in ("passed", "inconclusive", "regression")


@pytest.mark.parametrize(
    ("change", "code"),
    [({"slower": 1.045}, 0), ({"slower": 1.07}, 3), ({"later": 1.16}, 3), ({"larger": 1.11}, 3), ({"larger": 1.09}, 0)],
)
def test_a_sure_loss_that_is_estimated_beyond_the_tolerance_is_never_waived(change, code):
    verdict = judged(scripted(40, noise=0.03, seed=5, **change))
    assert verdict.outcome == "inconclusive"
    assert exit_code(verdict, inconclusive_passes=True) == code


def test_an_estimate_beyond_the_tolerance_that_may_be_noise_is_waived():
    verdict = judged(scripted(10, slower=1.08, noise=0.2, seed=2))
    seen = next(check.comparison for check in verdict.checks if check.name == "gen_tps")
    assert seen.ratio < 0.95 and seen.high > 1
    assert exit_code(verdict, inconclusive_passes=True) == 0


def test_two_processes_a_side_are_enough_only_where_earlier_gates_showed_their_spread():
    recording = scripted(30, per_process=15, noise=0.005)
    assert judged(recording, final=False).outcome == "inconclusive"
    recording.known_spreads = [ProcessSpread(metric, True, 0.005, 12) for metric in ("gen_tps", "ttft_ms")]
    assert judged(recording, final=False).outcome == "passed"
    for spread in recording.known_spreads:
        spread.side_by_side = False
    assert judged(recording, final=False).outcome == "inconclusive"


def test_a_steady_past_is_not_believed_over_processes_that_now_differ():
    outcomes = []
    for seed in range(200):
        recording = scripted(24, per_process=12, between=0.03, seed=seed)
        recording.known_spreads = [ProcessSpread("gen_tps", True, 0.002, 60)]
        outcomes.append(judged(recording, Rules({"gen_tps": 5.0}), final=False).outcome)
    assert outcomes.count("regression") <= 2
