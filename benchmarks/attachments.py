"""Attachments that are as costly as the limits let them be, and two honest days: python -m benchmarks.attachments"""

import json
import subprocess
import sys
import tempfile
import time
import zipfile
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace

import psutil

from perfdoctor.record.files import HEADER, SAMPLES, SLICES
from perfdoctor.record.limits import Room, TooLarge
from perfdoctor.record.store import IN_ZIP

SECONDS, MEMORY_MB, DAY = 20, 1000, 86_400
LOG = (Path(__file__).parents[1] / "tests/logs/recorded/server-9222.log").read_text("utf-8")


def run(name, **more):
    return {"name": str(name), "engine": "llama-server", "facts": {"n_threads": 1 + int(name) % 7}, **more}


def slices(tokens, runs=2, stages=("compare",)):
    for n in count():
        times = [round(0.1 + at * (0.02 + n % 11 / 1e4), 6) for at in range(tokens)]
        block, stage = n // runs, stages[n // runs // 8 % len(stages)]
        place = {"run": str(n % runs), "stage": stage, "block": block, "process": n % runs, "at": float(n)}
        yield {**place, "asked_tokens": tokens, "answer": {"times": times, "tokens": [1] * tokens, "prompt_tokens": 9}}


def samples(cores, gpus):
    gpu = {"busy": 55.0, "memory_busy": 31.0, "memory_mib": 9000.5, "power_w": 201.2, "clock_mhz": 1900.0}
    for n in count():
        load = {"cpu_per_core": [n % 100 + 0.5] * cores, "process_cpu": 350.5, "other_cpu": 2.5, "rss_mib": 900.5}
        yield {"at": n / 2, "seconds": 0.5, "run": "0", "phase": "generation", **load, "gpus": [gpu] * gpus}


def experiments(number):
    sides = {"run": "0", "control": "0", "trial": "1", "state": "measured", "cause": "threads-too-few"}
    return [{**sides, "stage": f"e{n}", "change": {"settings": {"n_threads": n}}} for n in range(number)]


TWO = {"runs": [run(0), run(1)]}
HONEST = {
    "a day's watch, 32 CPUs and a GPU": (TWO, SAMPLES, lambda: islice(samples(32, 1), 2 * DAY)),
    "a day's slices at 50 t/s": (TWO, SLICES, lambda: islice(slices(128), DAY * 50 // 128)),
}
COSTLY = {
    "long slices": (TWO, SLICES, lambda: slices(200_000)),
    "short slices": (TWO, SLICES, lambda: slices(2)),
    "slices of many runs": ({"runs": [run(n) for n in range(300)]}, SLICES, lambda: slices(12, 300)),
    "slices of many experiments": (
        TWO | {"experiments": experiments(300)},
        SLICES,
        lambda: slices(12, 2, ["compare", *(f"e{n}" for n in range(300))]),
    ),
    "bare samples": (TWO, SAMPLES, lambda: samples(0, 0)),
    "samples of many cores": (TWO, SAMPLES, lambda: samples(100_000, 0)),
    "samples of many GPUs": (TWO, SAMPLES, lambda: ({**each, "gpus": [{}] * 5000} for each in samples(0, 0))),
    "samples of many runs": ({"runs": [run(n) for n in range(300)]}, SAMPLES, lambda: samples(2, 0)),
    "logs": ({"runs": [run(n, log=LOG * 40) for n in range(16)]}, SLICES, lambda: slices(128)),
    "entries": (
        {"runs": [run(0, facts={"buffers": [{"device": "CPU", "kind": "kv", "mib": 1}] * 20_000})]},
        SLICES,
        list,
    ),
}


def write(path, header, name, lines, whole):
    """As many of the lines as the limits take, or all of them."""
    room, content = Room(trusted=whole), json.dumps({"format": 1, "finished": True, **header}).encode()
    room.take_header(content)
    room.take_runs(SimpleNamespace(**{"experiments": [], **header}))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(IN_ZIP + HEADER, content)
        with archive.open(IN_ZIP + name, "w") as file:
            for each in lines():
                try:
                    room.take_line(line := json.dumps(each, separators=(",", ":")).encode() + b"\n", name == SLICES)
                except TooLarge:
                    return
                file.write(line)


def diagnose(path):
    """The exit code, seconds, and peak memory in MB."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "perfdoctor", "diagnose", str(path)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, process.memory_info().rss)
            if time.perf_counter() - began > 3 * SECONDS:
                process.kill()
            process.wait(0.02)
        except (psutil.TimeoutExpired, subprocess.TimeoutExpired, psutil.NoSuchProcess):
            continue
    return process.returncode, time.perf_counter() - began, peak / 1e6


def main():
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        for title, case in (HONEST | COSTLY).items():
            if all(word in title for word in sys.argv[1:]):
                write(path := Path(folder, "attachment.zip"), *case, whole=title in HONEST)
                code, seconds, memory = diagnose(path)
                met = seconds <= SECONDS and memory <= MEMORY_MB and code in ((0,) if title in HONEST else (0, 2))
                missed += not met
                ending = "read" if code == 0 else "refused"
                print(
                    f"{title:34} {ending:8} {seconds:5.1f} s {memory:5.0f} MB  {'met' if met else 'MISSED'}", flush=True
                )
    sys.exit(missed > 0)


if __name__ == "__main__":
    main()
