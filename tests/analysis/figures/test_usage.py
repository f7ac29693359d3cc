import pytest

from perfdoctor.analysis.figures.usage import usage_by_phase
from perfdoctor.record.samples import GpuSample, Sample


def generating(*samples):
    parts = [Sample(at, run="a", phase="generation", **fields) for at, fields in enumerate(samples)]
    strangers = [Sample(9, 5, "b", "generation", process_cpu=1), Sample(9, 5, "a", "load", process_cpu=1)]
    return usage_by_phase(parts + strangers, "a")["generation"]


def test_rates_are_weighted_by_time_and_unknown_is_not_zero():
    total = generating(
        {"seconds": 3, "process_cpu": 100, "cpu_per_core": [100, 0], "rss_mib": 10},
        {"seconds": 1, "process_cpu": 20, "cpu_per_core": [0, 40], "rss_mib": 30},
        {"seconds": 6},
    )
    assert (total.seconds, total.process_cpu, total.cpu_per_core, total.rss_mib) == (10, 80, [75, 10], 30)
    assert (total.steal, total.threads_created, total.throttled_seconds, total.gpus) == (None, None, None, [])


def test_counts_cover_the_time_that_was_skipped_or_unreadable():
    total = generating(
        {"seconds": 0.5, "threads_created": 100, "throttled_seconds": 0.1},
        {"seconds": 0.5, "threads_created": 100, "throttled_seconds": 0.1, "skipped_seconds": 3},
        {"seconds": 0.2, "skipped_seconds": 0.8},
    )
    assert (total.seconds, total.threads_created, total.throttled_seconds) == pytest.approx((5, 1000, 1))


def test_a_gpu_keeps_its_best_link_and_only_lasting_throttle_reasons():
    total = generating(
        {"seconds": 9, "gpus": [GpuSample(busy=100, pcie_width=16, throttle=["thermal"]), GpuSample()]},
        {"seconds": 1, "gpus": [GpuSample(busy=0, pcie_width=1, throttle=["hw-slowdown"]), GpuSample()]},
        {"seconds": 50},
    )
    assert total.gpus == [GpuSample(busy=90, pcie_width=16, throttle=["thermal"]), GpuSample()]


@pytest.mark.parametrize(("others", "busy"), [((0, 4, 95, 2), 2), ((90, 95, 100, 85), 90), ((80,), 80)])
def test_one_burst_of_other_work_is_no_busy_machine(others, busy):
    assert generating(*({"seconds": 0.1, "other_cpu": other} for other in others)).other_cpu == pytest.approx(busy)
