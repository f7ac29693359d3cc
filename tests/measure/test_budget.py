import time

import pytest

from perfdoctor.measure import progress
from perfdoctor.measure.budget import Budget
from perfdoctor.measure.fitting import fitted
from perfdoctor.measure.pace import Costs
from perfdoctor.record.profile import Call, Profile
from tests.cli.running import wait_for

REPLAY = Profile(
    calls=[Call(0, 0, 2000, 200), *(Call(0, 60 * n, 2000 + 100 * n, 200, n - 1, 10, 1900) for n in range(1, 5))],
    prompt_tokens=2400,
    gen_tokens=200,
)


def test_time_is_kept_back_by_its_present_need_until_its_step_has_come():
    budget, needs = Budget(100, True, lambda: 10), [20]
    with budget.keep_back(lambda: needs[0]), budget.keep_back(lambda: 5):
        needs[0] = 30
        assert (budget.spare(), budget.remaining()) == (55, 90)
    assert budget.spare() == 90


@pytest.mark.parametrize(
    ("prompt_tps", "gen_tps", "budget", "length"),
    [(500, 30, 120, 128), (30, 8, 120, 64), (10, 5, 120, 32), (1, 1, 120, 32), (10, 5, 600, 128), (1, 60, 120, 128)],
)
def test_lengths_are_cut_only_as_far_as_the_time_asks(prompt_tps, gen_tps, budget, length):
    profile = fitted(Profile(), Costs(1 / gen_tps, 32 / prompt_tps, 0), 32, budget, 4096)
    assert (profile.prompt_tokens, profile.gen_tokens) == (length, length)


def test_a_replay_shrinks_no_further_than_a_missed_cache_still_shows():
    calls = fitted(REPLAY, Costs(0.2, 12.8, 0), 128, 120, 4096).calls
    assert all(64 < call.steady_tokens - call.shared_tokens < call.prompt_tokens < 150 for call in calls[1:])
    assert all(call.gen_tokens > 2 for call in calls) and calls[-1].at < 10


def test_a_replay_that_overflows_the_context_keeps_its_lengths():
    assert fitted(REPLAY, Costs(0.2, 12.8, 0), 128, 120, 2048) == REPLAY


def test_a_long_step_does_not_keep_a_pipe_silent(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LONGEST_SILENCE", 0.01)
    lines = []
    with progress.Progress(budget=Budget(60, True, time.process_time)) as shown:
        shown.step("Measuring")
        shown.detail("loading")
        wait_for(lambda: lines.extend(capsys.readouterr().err.splitlines()) or len(lines) > 2)
    assert lines[-1].endswith(" of 60 s] Measuring: loading")
