"""The gate's RMS error beside llama-bench's, each given the same wall time, taking turns in one run.

Against itself the truth is 1. For the slowdown, the gate's truth is a separate, long measurement, whose own error
counts against the gate. llama-bench leaves out sampling and so has another truth: it is given the mean of its own
trials, which forgives it any bias.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.gate_bench import Bench, against_target, parser_for, run_gate
from perfdoctor.analysis.figures.ratios import compare_runs
from perfdoctor.analysis.figures.readings import pair_up, readings
from perfdoctor.record.store import open_recording

SCHEDULES = ("side-by-side", "one-at-a-time")
_BARE = "one-at-a-time without the yardstick"
_TARGETS_IF_QUIET = {"side-by-side": 1 / 4, "one-at-a-time": 1 / 3}
_TARGETS_IF_BUSY = {"side-by-side": 1 / 10, "one-at-a-time": 1 / 3}
# Another job on one core, which works and rests in turn, for two seconds on average. It ends with its parent.
_NEIGHBOUR = """
import os, random, sys, time
parent, rng = os.getppid(), random.Random(sys.argv[1])
while os.getppid() == parent:
    ends = time.monotonic() + rng.expovariate(0.5)
    while time.monotonic() < ends:
        pass
    time.sleep(rng.expovariate(0.5))
"""
_TOKENS = 128


def llama_bench(bench: Bench, model: Path, repetitions: int) -> float:
    command = [bench.programs / "llama-bench", "-m", model, "-t", bench.arguments.threads, "-p", 0, "-n", _TOKENS]
    command += ["-r", repetitions, "-o", "json"]
    return json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)[0]["avg_ts"]


class BenchPairs:
    """llama-bench once for each side, with as many repetitions as fill the time."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        began = time.monotonic()
        self._a_repetition = _TOKENS / llama_bench(bench, bench.model, 2)
        self._start = max(0.0, time.monotonic() - began - 2 * self._a_repetition)

    def ratio(self, candidate: Path, seconds: float) -> tuple[float, float]:
        repetitions = max(2, round((seconds / 2 - self._start) / self._a_repetition))
        began = time.monotonic()
        old, new = (llama_bench(self._bench, model, repetitions) for model in (self._bench.model, candidate))
        self._a_repetition = (_TOKENS / old + _TOKENS / new) / 2
        return new / old, time.monotonic() - began


def reference(bench: Bench, slower: Path, seconds: float) -> float:
    with tempfile.TemporaryDirectory() as folder:
        lines = bench.server(bench.model), bench.server(slower)
        trial = run_gate(*lines, 10_000, "--budget", seconds, "--no-early-stop", "--side-by-side", out=Path(folder))
        recording = open_recording(Path(folder))
    pairs = pair_up(*(readings(recording, name, "gen_tps", "compare") for name in ("candidate", "baseline")))
    # No trimming and no model: a check on the estimator's bias.
    plain = sum(math.exp(-old.log) for _, old in pairs) / sum(math.exp(-new.log) for new, _ in pairs)
    seen = trial.generation["comparison"]
    print(
        f"reference: {trial.ratio:.4f} ({seen['low']:.4f} to {seen['high']:.4f}); by total time {plain:.4f}", flush=True
    )
    bench.keep(case="reference", **seen, by_total_time=plain)
    return trial.ratio


def without_yardstick(folder: Path) -> float:
    recording = open_recording(folder)
    for piece in recording.slices:
        piece.yardstick_ms = None
    return compare_runs(recording, "candidate", "baseline", "gen_tps").ratio


def rms(ratios: list[float], truth: float | None) -> float:
    logs = [math.log(ratio) for ratio in ratios]
    return (
        statistics.stdev(logs)
        if truth is None
        else math.sqrt(statistics.fmean((x - math.log(truth)) ** 2 for x in logs))
    )


@contextlib.contextmanager
def neighbours(count: int) -> Iterator[None]:
    started = [subprocess.Popen([sys.executable, "-c", _NEIGHBOUR, str(seed)]) for seed in range(count)]
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.wait()


def main() -> None:
    parser = parser_for(__doc__, "gate_precision")
    parser.add_argument("--trials", type=int, default=8, help="each takes about 6 times --seconds")
    parser.add_argument("--seconds", type=float, default=10, help="the gate's budget in one trial")
    parser.add_argument("--reference-seconds", type=float, default=90)
    parser.add_argument("--cases", nargs="+", choices=("self", "slowdown"), default=["self", "slowdown"])
    parser.add_argument("--schedules", nargs="+", choices=SCHEDULES, default=list(SCHEDULES))
    parser.add_argument("--keep", type=Path, help="a new folder for the recordings")
    parser.add_argument("--busy", action="store_true", help="run a job that comes and goes beside it, for each core")
    arguments = parser.parse_args()
    if arguments.trials < 2:
        parser.error("--trials must be at least 2")
    with neighbours(os.cpu_count() if arguments.busy else 0):
        measure(arguments)


def measure(arguments: argparse.Namespace) -> None:
    bench = Bench(arguments)
    models = {case: bench.model if case == "self" else bench.slower_model() for case in arguments.cases}
    truths = {
        case: 1.0 if case == "self" else reference(bench, models[case], arguments.reference_seconds) for case in models
    }
    pairs = BenchPairs(bench)

    results: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for seed in range(arguments.trials):
        for case, model in models.items():
            seen = {}
            for schedule in arguments.schedules:
                lines = bench.server(bench.model), bench.server(model)
                with tempfile.TemporaryDirectory() as temporary:
                    out = Path(arguments.keep or temporary) / f"{case}-{schedule}-{seed}"
                    flags = "--budget", arguments.seconds, "--no-early-stop", f"--{schedule}"
                    trial = run_gate(*lines, seed, *flags, out=out)
                    seen[schedule] = trial.ratio, trial.wall
                    if schedule == "one-at-a-time":
                        seen[_BARE] = without_yardstick(out), trial.wall
            seen["llama-bench"] = pairs.ratio(model, max(wall for _, wall in seen.values()))
            for method, (ratio, wall) in seen.items():
                results.setdefault((case, method), []).append((ratio, wall))
                bench.keep(case=case, method=method, seed=seed, ratio=ratio, wall=wall)
            figures = ", ".join(f"{method} {ratio:.4f} in {wall:.1f} s" for method, (ratio, wall) in seen.items())
            print(f"trial {seed + 1}/{arguments.trials} {case}: {figures}", flush=True)

    met = True
    for case, truth in truths.items():
        ratios, walls = zip(*results[case, "llama-bench"], strict=True)
        theirs = rms(list(ratios), truth if case == "self" else None)
        print(f"{case}, llama-bench: RMS {theirs:.2%} in {statistics.fmean(walls):.1f} s a trial")
        for schedule in (method for of, method in results if of == case and method != "llama-bench"):
            ratios, walls = zip(*results[case, schedule], strict=True)
            ours = rms(list(ratios), truth)
            figure = f"RMS {ours:.2%} in {statistics.fmean(walls):.1f} s a trial, {ours / theirs:.2f} of llama-bench's"
            if target := (_TARGETS_IF_BUSY if arguments.busy else _TARGETS_IF_QUIET).get(schedule):
                met &= against_target(f"{case}, {schedule}", figure, f"{target:.2f}", ours <= target * theirs)
            else:
                print(f"{case}, {schedule}: {figure}")
    print(f"raw results: {arguments.raw}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
