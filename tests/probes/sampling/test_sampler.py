import itertools
import queue
import subprocess
import sys
import threading
import time

import psutil
import pytest

from perfdoctor.analysis.figures.usage import usage_by_phase
from perfdoctor.probes.sampling import sampler as sampler_module
from perfdoctor.probes.sampling.allowance import CPU_SHARE, Allowance
from perfdoctor.probes.sampling.sampler import Sampler
from tests.probes.trees import amd_card, machine

pytestmark = pytest.mark.usefixtures("without_nvidia")


@pytest.fixture
def busy():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        yield process.pid
        process.kill()


@pytest.fixture(autouse=True)
def short_spans(monkeypatch):
    monkeypatch.setattr(sampler_module, "LONGEST_SPAN", 0.05)


def first(samples, wanted):
    return next(sample for sample in iter(lambda: samples.get(timeout=120), None) if wanted(sample))


def test_samples_carry_the_run_and_phase_that_was_marked(busy):
    samples = queue.Queue()
    with Sampler(time.monotonic, samples.put) as sampler:
        sampler.mark("a", "load", [busy])
        loading = first(samples, lambda sample: sample.run == "a" and sample.process_cpu and sample.cpu_per_core)
        sampler.mark("b", "generation", [busy])
        generating = first(samples, lambda sample: sample.run == "b")
    assert (loading.phase, generating.phase, sampler.failure) == ("load", "generation", None)
    assert generating.at >= loading.at + loading.seconds - 1e-6
    assert len(loading.cpu_per_core) >= psutil.cpu_count() and loading.rss_mib > 0


@pytest.mark.skipif(sys.platform != "linux", reason="sysfs names hold colons and links")
def test_gpus_are_sampled_in_the_hosts_order(tmp_path):
    amd_card(machine(tmp_path), 0)
    amd_card(tmp_path, 1, files={"gpu_busy_percent": 3})
    samples = queue.Queue()
    with Sampler(time.monotonic, samples.put, tmp_path) as sampler:
        sampler.mark("a", "generation", [])
        sample = first(samples, lambda sample: sample.run == "a" and sample.gpus)
    assert [gpu.busy for gpu in sample.gpus] == [97, 3]


def test_all_the_time_is_accounted_for_however_little_is_sampled():
    now, samples = [0.0], []
    with Sampler(lambda: now[0], samples.append) as sampler:
        for run, (phase, seconds) in itertools.product("ab" * 50, [("prompt", 0.03), ("generation", 0.2)]):
            sampler.mark(run, phase, [])
            now[0] += seconds
            time.sleep(0)
    for run in "ab":
        usage = usage_by_phase(samples, run)
        assert (usage["prompt"].seconds, usage["generation"].seconds) == pytest.approx((1.5, 10), abs=0.25)


def test_mark_does_not_wait_for_a_slow_consumer():
    entered, release = threading.Event(), threading.Event()
    with Sampler(time.monotonic, lambda sample: entered.set() or release.wait()) as sampler:
        assert entered.wait(120)
        sampler.mark("a", "prompt", [])
        release.set()
    assert sampler.failure is None


def test_a_failure_ends_the_sampling_and_not_the_job():
    failed = threading.Event()

    def full_disk(sample):
        failed.set()
        raise OSError("No space left on device")

    with Sampler(time.monotonic, full_disk) as sampler:
        assert failed.wait(120)
        sampler.mark("a", "prompt", [])
    assert "No space left" in sampler.failure


@pytest.mark.parametrize("cost", [0.0005, 0.02], ids=["small host", "large host"])
def test_the_allowance_keeps_the_budget_whatever_a_span_costs(cost):
    allowance, spent, slices = Allowance(free_tries=0), 0.0, 10_000
    for _ in range(slices):
        if allowance.affords_span:
            allowance.cpu -= cost
            spent += cost
        allowance.earn(0.05)
    assert spent == pytest.approx(CPU_SHARE * slices * 0.05, rel=0.02)


def test_only_generation_is_sampled_once_the_whole_budget_is_spent(monkeypatch):
    monkeypatch.setattr(sampler_module, "has_room", lambda spent, elapsed: False)
    samples = queue.Queue()
    with Sampler(time.monotonic, samples.put) as sampler:
        sampler.mark("a", "prompt", [])
        sampler.mark("a", "generation", [])
        assert samples.get(timeout=120).phase == "generation"


@pytest.mark.skipif(sys.platform != "linux", reason="its card is one of Linux's /sys")
def test_untimed_work_has_its_gpus_read_although_the_budget_is_spent(busy, tmp_path, monkeypatch):
    monkeypatch.setattr(sampler_module, "Allowance", lambda: Allowance(cpu=-1e6, gpu=-1e6, free_tries=0))
    root, samples = machine(tmp_path), queue.Queue()
    amd_card(root)
    with Sampler(time.monotonic, samples.put, root) as sampler, sampler.untimed():
        sampler.mark("a", "generation", [busy])
        assert first(samples, lambda sample: sample.run == "a").gpus[0].busy is not None
