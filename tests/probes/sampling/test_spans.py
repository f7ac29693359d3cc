"""Readings of real processes, taken on both sides of work that they are told to do."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from perfdoctor.probes.kernel_files import ROOT
from perfdoctor.probes.sampling.process_counters import ProcessCounters, from_psutil
from perfdoctor.probes.sampling.spans import Spans
from perfdoctor.probes.sampling.thread_births import ThreadBirths
from tests.probes.trees import machine, proc_stat, write

linux = pytest.mark.skipif(sys.platform != "linux", reason="these counters are Linux's")

WORKER = """
import mmap, os, sys, threading, time
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: pass
def churn(count):
    for _ in range(count):
        thread = threading.Thread(target=int); thread.start(); thread.join()
def spin_aside(seconds):
    done = threading.Event()
    threading.Thread(target=lambda: (spin(seconds), done.set(), threading.Event().wait()), daemon=True).start()
    done.wait()
def page_in(path):
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        mapped.madvise(mmap.MADV_RANDOM)
        return mapped[:: mmap.PAGESIZE]
for line in sys.stdin:
    eval(line); print(flush=True)
"""


@contextmanager
def worker(*wrapper):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*wrapper, sys.executable, "-c", WORKER], **pipes) as process:

        def do(work):
            print(work, file=process.stdin, flush=True)
            process.stdout.readline()

        do("None")
        process.do = do
        yield process


def sample_of(work, pids, root=ROOT):
    spans = Spans(time.monotonic, root)
    tree = spans.tree(tuple(pids))
    before = spans.read(tree)
    work()
    return spans.between(before, spans.read(tree), "run", "generation")


@linux
def test_the_engine_behind_a_wrapper_and_its_busiest_thread():
    with worker("sh", "-c", '"$@"; exit', "sh") as engine:
        sample = sample_of(lambda: engine.do("spin_aside(0.2)"), [engine.pid])
    cpu_seconds = [percent / 100 * sample.seconds for percent in (sample.process_cpu, sample.busiest_thread)]
    assert cpu_seconds == pytest.approx([0.2, 0.2], abs=0.06)
    assert sample.main_thread < sample.busiest_thread / 4
    assert (sample.threads, sample.threads_created) == (3, 1)


@linux
def test_threads_too_short_to_be_seen_are_counted():
    with worker() as engine:
        sample = sample_of(lambda: engine.do("churn(500)"), [engine.pid])
    assert sample.threads_created >= 500 and sample.threads <= 3


@linux
def test_another_processs_threads_and_load_are_not_the_engines():
    with worker() as engine, worker() as other:
        sample = sample_of(lambda: (other.do("churn(500), spin(0.3)"), engine.do("spin(0.05)")), [engine.pid])
    assert sample.threads_created == 0
    assert sample.other_cpu / 100 * sample.seconds > 0.1


@linux
def test_paging_shows_as_major_faults(disk_folder):
    from perfdoctor.probes.memory.pages import evict

    path = disk_folder / "weights"
    path.write_bytes(b"w" * 64 * os.sysconf("SC_PAGESIZE"))
    evict([path])
    with worker() as engine:
        assert sample_of(lambda: engine.do(f"page_in({str(path)!r})"), [engine.pid]).major_faults >= 8


def test_a_process_that_ends_leaves_its_figures_unknown():
    with worker() as engine:
        sample = sample_of(engine.communicate, [engine.pid])
    assert (sample.process_cpu, sample.other_cpu, sample.threads_created, sample.major_faults) == (None,) * 4


def test_psutil_reads_a_process_where_there_is_no_proc():
    with worker() as engine:
        engine.do("spin(0.1)")
        counters = from_psutil(engine.pid)
    assert counters.rss_mib > 1 and counters.thread_count >= 1
    assert from_psutil(engine.pid) is None


def test_cores_steal_and_a_quota_on_a_recorded_machine(tmp_path):
    def state(cpus, periods, waited):
        stat = f"nr_throttled {periods}\nthrottled_usec {waited}"
        write(tmp_path, {"proc/stat": proc_stat(cpus), "sys/fs/cgroup/engine/cpu.stat": stat})

    pid = os.getpid()
    write(machine(tmp_path), {f"proc/{pid}/cgroup": "0::/engine", "sys/fs/cgroup/engine/cpu.max": "200000 100000"})
    state({0: (5, 5, 0), 1: (5, 5, 0), 3: (5, 5, 0)}, 1, 10)
    now = [0.0]
    spans = Spans(lambda: now[0], tmp_path)
    before = spans.read(spans.tree((pid,)))
    state({0: (105, 5, 0), 1: (30, 80, 0), 3: (45, 35, 30)}, 5, 9_000_000)
    now[0] = 1.0
    sample = spans.between(before, spans.read(before.tree), "run", "generation")
    assert (sample.cpu_per_core, sample.steal) == ([100, 25, 0, 40], 10)
    assert (sample.cpu_quota, sample.throttled_seconds) == (2, pytest.approx(0.4))


def counters(cpu_seconds, ended, threads=None):
    return ProcessCounters(1, 0, cpu_seconds, 1, 1, threads=threads or {1: 0.0}, ended=ended)


def test_the_machines_usual_rate_is_taken_off_the_engines_count():
    births = ThreadBirths()
    assert births.count([], 200, 2.0) == 0
    assert births.count([(counters(0, (0, 0)), counters(1, (0.5, 0.5)))], 3100, 1.0) == 3000


def test_a_known_thread_that_ends_is_no_birth():
    pair = counters(9, (0, 0), {1: 1.0, 2: 8.0}), counters(10, (8, 8), {1: 2.0})
    assert ThreadBirths().count([pair], 500, 1.0) == 0


def test_a_reading_that_was_held_up_proves_nothing():
    assert ThreadBirths().count([(counters(0, (0, 0)), counters(1, (-0.1, 0.6)))], 500, 1.0) is None
