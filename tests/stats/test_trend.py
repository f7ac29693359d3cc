"""Steps, creep and spikes in made-up series."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.history import STEP, made_up, ours, shares
from perfdoctor.stats.trend import trend_of


def noisy(shape, count=120, noise=0.012, series=60):
    rng = random.Random(1)
    return [trend_of([shape(at) + rng.gauss(0, noise) for at in range(count)]) for _ in range(series)]


def test_a_step_is_placed_and_a_flat_series_gets_none():
    placed, alarmed = shares(ours, 200)
    assert placed >= 0.95 and alarmed < 0.02


def test_a_steps_interval_covers_its_size():
    trends = [trend_of([math.log(rate) for rate in made_up(seed, True)[0]]) for seed in range(200)]
    assert sum(any(abs(step.log - math.log(STEP)) <= step.margin for step in each.steps) for each in trends) >= 186


@pytest.mark.parametrize(
    "shape", [lambda at: -0.1 * at / 119, lambda at: -0.1 * min(1, max(0, at - 40) / 40)], ids=["slope", "ramp"]
)
def test_a_creep_is_no_flight_of_steps(shape):
    trends = noisy(shape)
    assert sum(not each.steps and [round(creep.log, 1) for creep in each.creeps] == [-0.1] for each in trends) >= 54


def test_a_step_on_a_slope_is_both():
    trends = noisy(lambda at: -0.1 * at / 119 - 0.06 * (at >= 70))
    assert sum([step.after for step in each.steps] == [70] and bool(each.creeps) for each in trends) >= 50


def test_steps_of_two_percent_are_steps_on_a_steady_machine():
    for trend in noisy(lambda at: -0.02 * (at // 20), noise=0.0017, series=10):
        assert [step.after for step in trend.steps] == [20, 40, 60, 80, 100]


def test_two_spikes_in_a_row_are_no_step_and_a_lone_last_point_is_only_noted():
    (trend,) = noisy(lambda at: -0.3 * (at in (0, 50, 51, 119)), series=1)
    assert (trend.steps, trend.spikes, trend.latest.after) == ([], [0, 50, 51, 119], 119)


def test_a_new_level_that_starts_unevenly_starts_at_its_first_point():
    (trend,) = noisy(lambda at: 0.6 * (at >= 60) + {60: 0.03, 61: -0.03}.get(at, 0), noise=0.002, series=1)
    assert [step.after for step in trend.steps] == [60]


def test_a_restless_stretch_in_a_steady_series_has_its_two_steps_and_few_more():
    rng = random.Random(2)
    trends = noisy(lambda at: rng.gauss(-0.7, 0.05) if 60 <= at < 90 else 0.0, count=200, noise=0.002, series=20)
    assert all({60, 90} <= {step.after for step in trend.steps if abs(step.log) > 0.5} for trend in trends)
    assert sum(len(trend.steps) - 2 for trend in trends) <= 10


def test_one_point_shows_a_step_where_something_is_known_to_have_changed():
    assert not trend_of([0.0, 0.01, -0.3]).steps
    assert [step.after for step in trend_of([0.0, 0.01, -0.3], marks=[2]).steps] == [2]


def test_a_long_flat_series_stays_whole():
    (trend,) = noisy(lambda at: 0.0, count=5000, series=1)
    assert not trend.steps and not trend.creeps


@given(
    st.lists(st.floats(-27, 27) | st.sampled_from([0.0, 0.05]), min_size=1, max_size=40), st.sets(st.integers(1, 39))
)
def test_any_series_gets_finite_figures(logs, marks):
    trend = trend_of(logs, {mark for mark in marks if mark < len(logs)})
    assert len(trend.fitted) == len(logs) and all(math.isfinite(math.exp(value)) for value in trend.fitted)
    for move in [*trend.steps, *trend.creeps, *filter(None, [trend.latest])]:
        assert 0 <= move.before < move.after < len(logs) and 0 < move.margin < abs(move.log) < 300
