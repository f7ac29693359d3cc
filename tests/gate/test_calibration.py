"""The gate's error rates and loads with default flags, on the simulated clock. The benchmark has more jobs."""

import statistics

import pytest

from benchmarks.calibration import BUDGETS, Setting
from benchmarks.gate_calibration import CASES, gates

SETTINGS = [Setting(load, one_at_a_time) for load in BUDGETS for one_at_a_time in (False, True)]
HELD = [name for name in CASES if not name.startswith("0.2%") and not (name.startswith("3%") and "history" in name)]


@pytest.mark.parametrize("name", HELD)
def test_verdicts_loads_and_intervals(name):
    case, least_right, most_loads = CASES[name]
    # In this cell little more than half of the jobs end at the target's loads, so its median takes many of them.
    close_call = Setting(0.2, True) if name == "1%, slower, with a history" else None
    cells = [gates(case, setting, jobs=100 if setting == close_call else 7) for setting in SETTINGS]
    jobs = [job for cell in cells for job in cell]
    assert statistics.fmean(job.outcome == case.verdict for job in jobs) >= least_right
    assert {job.outcome for job in jobs} <= {case.verdict, "inconclusive"}
    assert statistics.fmean(job.covers for job in jobs) >= 0.95
    assert max(statistics.median(job.loads for job in cell) for cell in cells) <= (most_loads or 26)
