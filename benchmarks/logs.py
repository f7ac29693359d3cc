"""Time and memory of `perfdoctor diagnose` on big logs: python -m benchmarks.logs [--megabytes N] [KIND...]"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

import psutil

SECONDS_PER_100_MB, MEMORY_MB = 10, 150
GROWTH = 1.5  # allowed on top of the size's own ratio
LOAD = Path(__file__).parents[1] / "tests" / "logs" / "recorded" / "server-9222.log"
OLLAMA = LOAD.parents[1] / "written" / "ollama-2025.log"


def requests(rng: random.Random) -> Iterator[str]:
    """One load, then a day of a server's traffic. About a fifth of the bytes are lines that never recur."""
    yield LOAD.read_text("utf-8").partition("all slots are idle")[0] + "\n"
    words = ["".join(rng.choices("etaoinshrdlucm", k=rng.randint(2, 9))) for _ in range(5000)]
    for task in range(10**9):
        prompt, answer = rng.randint(20, 9000), rng.randint(5, 900)
        slot = f"id  {task % 4} | task {task} |"
        lines = (
            f"I slot get_availabl: {slot} selected slot by LCP similarity, sim_best = {rng.random():.3f} "
            f"(> 0.100 thold), f_keep = {rng.random():.3f}",
            f"I slot launch_slot_: {slot} processing task, is_child = 0",
            f"I slot update_slots: {slot} new prompt, n_ctx_slot = 16384, n_keep = 0, task.n_tokens = {prompt}",
            f"I slot update_slots: {slot} cached n_tokens = 0, memory_seq_rm [0, end)",
            f"I srv        update:    - prompt 0x{rng.getrandbits(48):012x}: {prompt:7} tokens, checkpoints:  0",
            f"D srv  log_server_r: request: {json.dumps(' '.join(rng.choices(words, k=rng.randint(5, 25))))}",
            f"D srv  update_chat_: Parsing chat message: {' '.join(rng.choices(words, k=rng.randint(5, 25)))}",
            f"I slot print_timing: {slot} prompt eval time = {prompt * 2:10.2f} ms / {prompt:5} tokens "
            "(    2.00 ms per token,   500.00 tokens per second)",
            f"I slot print_timing: {slot}        eval time = {answer * 25:10.2f} ms / {answer:5} tokens "
            "(   25.00 ms per token,    40.00 tokens per second)",
            f"I slot print_timing: {slot}       total time = {prompt * 2 + answer * 25:10.2f} ms "
            f"/ {prompt + answer} tokens",
            f"I slot      release: {slot} stop processing: n_tokens = {prompt + answer}, truncated = 0",
            "I srv  update_slots: all slots are idle",
            "I srv  log_server_r: done request: POST /v1/chat/completions 127.0.0.1 200",
        )
        stamp = f"{task // 60}.{task % 60:02}.{rng.randrange(1000):03}.{rng.randrange(1000):03}"
        yield "".join(f"{stamp} {line}\n" for line in lines)


def one_line(rng: random.Random) -> Iterator[str]:
    return (piece.replace("\n", " ") for piece in requests(rng))


def docker_json(rng: random.Random) -> Iterator[str]:
    for piece in requests(rng):
        yield "".join(json.dumps({"log": line, "stream": "stderr"}) + "\n" for line in piece.splitlines(True))


def reloads(rng: random.Random) -> Iterator[str]:
    whole = LOAD.read_text("utf-8")
    while True:
        yield whole


def ollama(rng: random.Random) -> Iterator[str]:
    """Weeks of a service's journal: request lines, a client that polls, and a load now and then."""
    load = OLLAMA.read_text("utf-8")
    now = datetime(2026, 1, 1)
    while True:
        yield load
        for _ in range(500):
            took = rng.uniform(0.2, 30)
            now += timedelta(seconds=took + rng.uniform(0, 5))
            start = f"{now:%b %d %H:%M:%S} box ollama[7]: [GIN] {now:%Y/%m/%d - %H:%M:%S} | 200 |"
            yield f'{start} {took:12.9f}s |       127.0.0.1 | POST     "/api/chat"\n'
            yield f'{start} {rng.uniform(20, 900):11.3f}µs |       127.0.0.1 | GET      "/api/ps"\n'


def ollama_reloads(rng: random.Random) -> Iterator[str]:
    whole = OLLAMA.read_text("utf-8")
    while True:
        yield whole


def tables(rng: random.Random) -> Iterator[str]:
    """llama-bench, run again and again."""
    head = "| model | size | params | backend | ngl | test | t/s |\n| --- | ---: | ---: | --- | --: | ---: | ---: |\n"
    row = "| llama 8B Q4_0 | 4.33 GiB | 8.03 B | CUDA | 99 | {} | {:.2f} ± 0.50 |\n"
    while True:
        yield head + row.format("pp512", rng.uniform(900, 999)) + row.format("tg128", rng.uniform(90, 99)) + "\n"


def junk(rng: random.Random) -> Iterator[str]:
    """One load, then lines that never recur and are none of llama.cpp's."""
    yield LOAD.read_text("utf-8")
    while True:
        yield "".join(rng.choices("etaoinshrdlucm  é:=\n", k=2000))


KINDS: dict[str, Callable[[random.Random], Iterator[str]]] = {
    kind.__name__.replace("_", "-"): kind
    for kind in (requests, one_line, docker_json, reloads, ollama, ollama_reloads, tables, junk)
}


def write(path: Path, kind: str, megabytes: float) -> None:
    with path.open("wb") as file:
        for piece in KINDS[kind](random.Random(0)):
            if file.tell() >= megabytes * 1e6:
                return
            file.write(piece.encode())


def diagnose(path: Path) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    with tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, "-m", "perfdoctor", "diagnose", str(path), "--json"], stdout=output)
        while process.poll() is None:
            try:
                peak = max(peak, process.memory_info().rss)
                process.wait(0.02)
            except (psutil.TimeoutExpired, subprocess.TimeoutExpired, psutil.NoSuchProcess):
                continue
        seconds = time.perf_counter() - started
        output.seek(0)
        if process.returncode or not any(
            run["wait"]["requests"] or run["wait"]["loads"] or run["facts"]["gen_tps"]
            for run in json.load(output)["runs"]
        ):
            sys.exit(f"diagnose did not read {path.name}")
    return seconds, peak / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--megabytes", type=float, default=100)
    options = parser.parse_args()
    allowed, missed = max(2.0, SECONDS_PER_100_MB * options.megabytes / 100), 0
    print(f"{options.megabytes:g} MB; target: {allowed:g} s, {MEMORY_MB} MB, at most {4 * GROWTH:g}x a quarter's time")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "big.log"
        for kind in options.kinds:
            write(path, kind, options.megabytes / 4)
            quarter, _ = diagnose(path)
            write(path, kind, options.megabytes)
            seconds, memory = diagnose(path)
            met = seconds <= allowed and memory <= MEMORY_MB and seconds / quarter <= 4 * GROWTH
            missed += not met
            print(
                f"{kind:12} {seconds:6.2f} s {memory:5.0f} MB {seconds / quarter:5.1f}x  {'met' if met else 'MISSED'}"
            )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
