"""The statistics, on scripted times."""

import math
import random

import pytest

from perfdoctor.analysis.figures.ratios import compare_runs, level
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Answer
from perfdoctor.stats.estimate import trimmed
from tests.gate.scripted import answer, scripted


def generation(recording, **options):
    return compare_runs(recording, "candidate", "baseline", "gen_tps", **options)


def of(recording, name):
    return [piece for piece in recording.slices if piece.run == name]


def stretch(piece, factor):
    piece.answer.times = [factor * time for time in piece.answer.times]


def test_each_metric_is_candidate_over_baseline():
    recording = scripted(slower=1.25, later=2, larger=1.5)
    expected = {"gen_tps": 0.8, "ttft_ms": 2, "prompt_tps": 0.5, "peak_memory_mib": 1.5}
    for metric, ratio in expected.items():
        seen = compare_runs(recording, "candidate", "baseline", metric)
        assert ratio * 0.97 < seen.low < ratio < seen.high < ratio * 1.03
        assert seen.paired and seen.counts_processes


def test_level_is_the_runs_own_rate():
    value, low, high = level(scripted(400), "baseline", "gen_tps")
    assert 190 < low < value < high < 210


def test_what_was_not_measured_is_none():
    recording = scripted(1)
    assert generation(recording).low is None
    assert generation(recording, stage="another") is None
    recording.runs[0].loads.clear()
    assert compare_runs(recording, "candidate", "baseline", "peak_memory_mib") is None


def test_warm_ups_cached_prompts_and_short_answers_are_left_out():
    recording = scripted(40, per_process=40)
    pieces = of(recording, "candidate")
    for piece in pieces[:15]:
        piece.kind, piece.answer = "warmup", answer(1.0, 1.0)
    for piece in pieces[15:30]:
        piece.fresh, piece.answer = False, answer(1.0, 1e-4, tokens=3)
    for metric in ("gen_tps", "ttft_ms"):
        seen = compare_runs(recording, "candidate", "baseline", metric)
        assert (seen.pairs, seen.ratio) == (10, pytest.approx(1, abs=0.02))


def test_short_answers_serve_when_there_is_nothing_else():
    assert generation(scripted(tokens=5, slower=2)).ratio == pytest.approx(0.5, rel=0.02)


def test_an_answer_that_is_not_streamed_is_timed_whole():
    recording = scripted(10)
    recording.profile = Profile(stream=False)
    for piece in recording.slices:
        piece.answer = Answer([0.2 if piece.run == "candidate" else 0.1], [21])
    assert generation(recording).ratio == pytest.approx(0.5)


def test_a_stall_on_every_tenth_token_is_seen():
    assert generation(scripted(stall_every=10, stall=0.01)).ratio == pytest.approx(1 / 1.2, rel=0.02)


def test_the_machines_stalls_are_shed():
    recording, rng = scripted(200), random.Random(1)
    for piece in rng.sample(recording.slices, 40):
        stretch(piece, rng.uniform(1.5, 4))
    seen = generation(recording)
    assert 0.99 < seen.low < 1 < seen.high < 1.01


@pytest.mark.parametrize(("metric", "expected"), [("gen_tps", 1 / 1.2), ("ttft_ms", 1.2)])
def test_rare_stalls_that_keep_to_one_side_count_in_full(metric, expected):
    recording = scripted(200)
    for piece in of(recording, "candidate")[::10]:
        stretch(piece, 3)
    seen = compare_runs(recording, "candidate", "baseline", metric)
    assert seen.ratio == pytest.approx(expected, rel=0.02)
    assert not seen.low <= 1 <= seen.high


def test_two_stalls_on_one_side_widen_the_interval_and_leave_the_estimate():
    recording = scripted(40)
    for piece in of(recording, "candidate")[::20]:
        stretch(piece, 6)
    seen = generation(recording)
    assert seen.low < 0.82 and seen.ratio == pytest.approx(1, abs=0.01) and seen.high > 1


def test_a_few_one_sided_stalls_widen_the_interval_and_leave_the_estimate():
    recording = scripted(40)
    for piece in of(recording, "candidate")[::8]:
        stretch(piece, 3)
    seen = generation(recording)
    assert seen.low < 0.82 and seen.ratio == pytest.approx(1, abs=0.01) and seen.high > 1


@pytest.mark.parametrize("side_by_side", [True, False])
def test_intervals_cover_when_processes_differ(side_by_side):
    made = (scripted(36, per_process=6, between=0.03, seed=seed, side_by_side=side_by_side) for seed in range(400))
    assert sum(seen.low <= 1 <= seen.high for seen in map(generation, made)) >= 0.93 * 400


def test_one_process_does_not_claim_to_count_processes():
    assert not generation(scripted(40, per_process=40)).counts_processes
    assert generation(scripted(40, per_process=1)).counts_processes


def test_one_process_a_side_carries_the_allowance_unless_the_server_was_already_running():
    recording = scripted(200, per_process=200)
    seen = generation(recording)
    assert math.log(seen.high / seen.low) / 2 == pytest.approx(1.96 * math.hypot(0.03, 0.03), rel=0.02)
    for run in recording.runs:
        run.engine = "endpoint"
    seen = generation(recording)
    assert seen.high / seen.low < 1.01


def test_one_visit_is_not_as_exact_as_its_many_slices_suggest():
    seen = generation(scripted(60, per_process=60, side_by_side=False))
    assert seen.high / seen.low > 1.1 and not seen.counts_processes


def test_runs_that_share_no_block_are_unpaired_and_allow_for_drift():
    recording = scripted()
    for piece in of(recording, "candidate"):
        piece.block += 1000
    seen = generation(recording)
    assert not seen.paired and seen.low < 1 / 1.1 and seen.high > 1.1


def test_equal_peaks_do_not_make_memory_exact():
    seen = compare_runs(scripted(larger=1.01), "candidate", "baseline", "peak_memory_mib")
    assert seen.low < 1 < seen.high


@pytest.mark.parametrize("heavy_tails", [False, True])
def test_a_look_after_every_pair_keeps_the_error_rate(heavy_tails):
    rng, trials = random.Random(2), 300
    missed = {True: 0, False: 0}
    for _ in range(trials):
        values = [rng.gauss(0, 1) * (math.exp(rng.gauss(0, 1)) if heavy_tails else 1) for _ in range(100)]
        looks = [trimmed(values[:count]) for count in range(5, 101)]
        for sequential in missed:
            missed[sequential] += any(abs(look.centre) > look.margin(0.05, sequential) for look in looks)
    assert missed[True] <= 0.05 * trials
    assert missed[False] > 0.15 * trials


def test_sequential_intervals_are_quick_to_confirm_and_to_rule_out():
    for seed in range(20):
        assert generation(scripted(8, slower=2, noise=0.05, seed=seed), sequential=True, alpha=0.01).high < 0.97
        null = generation(scripted(60, per_process=6, seed=seed), sequential=True)
        assert 0.97 < null.low < null.high < 1.03
