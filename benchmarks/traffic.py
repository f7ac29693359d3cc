"""What the relay costs, and our clock under 64 clients, against a server of known speed."""

import argparse
import statistics
import subprocess
import sys
import tempfile

from benchmarks.clock import client_of
from benchmarks.paced_server import Pace, in_its_own_process
from perfdoctor import api
from perfdoctor.engines.engine import Request
from perfdoctor.workloads.prompts import filler

CLIENTS, TOKENS = 64, 128


def relay(pairs: int, folder: str) -> None:
    with in_its_own_process(Pace(400)) as url:
        command = [sys.executable, "-m", "perfdoctor", "watch", url, "--listen", "0", "--out", f"{folder}/watch"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as watch:
            try:
                sides = [client_of(url), client_of(watch.stderr.readline().split()[1])]
                for words in (100, 30_000):
                    _through_and_past(sides, words, pairs)
            finally:
                watch.terminate()
                watch.communicate()


def _through_and_past(sides, words: int, pairs: int) -> None:
    added, slower = [], []
    for pair in range(pairs):
        request = Request(filler(words, pair, 0), TOKENS)
        answers = {side: sides[side].ask(request, lambda *_: None) for side in (pair % 2, 1 - pair % 2)}
        added.append(1000 * (answers[1].times[0] - answers[0].times[0]))
        slower.append(100 * (answers[1].token_seconds / answers[0].token_seconds - 1))
    print(
        f"relay, {words:,} words: first token {statistics.median(added):+.2f} ms, "
        f"p95 {statistics.quantiles(added, n=20)[-1]:+.2f} (target 2); "
        f"a 400 t/s stream {statistics.mean(slower):+.2f}% slower (target 1)"
    )


def clients(folder: str, budget: float | None) -> None:
    pace = Pace(50, first_token_seconds=0.3)
    with in_its_own_process(pace) as url:
        result = api.compare(runs=[url], clients=CLIENTS, budget=budget, experiments=False, out=f"{folder}/{budget}")
    run = result.to_dict()["runs"][0]
    seconds = pace.first_token_seconds + (run["gen_tokens"] - 1) / pace.tps
    errors = {
        "the rate": run["gen_tps"] / pace.tps,
        "the worst client's": max((each["gen_tps"] / pace.tps for each in run["clients"]), key=lambda r: abs(r - 1)),
        "the total": run["total_tps"] / (CLIENTS * run["gen_tokens"] / seconds),
        "first token p50": run["ttft_p50_ms"] / 1000 / pace.first_token_seconds,
        "p95": run["ttft_p95_ms"] / 1000 / pace.first_token_seconds,
    }
    listed = ", ".join(f"{name} {ratio - 1:+.2%}" for name, ratio in errors.items())
    print(f"{CLIENTS} clients, answers of {run['gen_tokens']} tokens: {listed} (target 2%)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=40, help="of requests, one through the relay and one past it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        relay(options.pairs, folder)
        for budget in (None, 30):  # a small one shortens the answers
            clients(folder, budget)


if __name__ == "__main__":
    main()
