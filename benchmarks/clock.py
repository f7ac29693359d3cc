"""Our clock against a server of known speed that misreports itself, and what the client costs for each token."""

import argparse
import statistics
import time

from benchmarks.paced_server import Pace, in_its_own_process
from perfdoctor.engines.engine import Request
from perfdoctor.engines.open import open_engine
from perfdoctor.settings.command import Command

TARGET_PERCENT = 2.0


def client_of(url: str):
    engine = open_engine(Command("endpoint", url=url))
    engine.start(lambda *_: None, lambda _: None)
    return engine


def measure(pace: Pace, tokens: int, repeats: int) -> tuple[float, float]:
    """The median rate, and the client's CPU seconds for each token."""
    with in_its_own_process(pace) as url:
        engine = client_of(url)
        cpu = time.process_time()
        answers = [engine.ask(Request("Hello", tokens), lambda *_: None) for _ in range(repeats)]
        cpu = time.process_time() - cpu
    return statistics.median(1 / answer.token_seconds for answer in answers), cpu / tokens / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    worst = 0.0
    print("true t/s  tokens a chunk  usage  measured   error  client CPU a token")
    for tps in (50, 400):
        for packed, usage in ((1, True), (4, True), (5, False)):
            rate, cpu = measure(Pace(tps, tokens_a_chunk=packed, usage=usage), options.tokens, options.repeats)
            error = (rate / tps - 1) * 100
            worst = max(worst, abs(error))
            print(f"{tps:8}  {packed:14}  {usage!s:5}  {rate:8.1f}  {error:+5.2f}%  {cpu * 1e6:15.0f} µs")
    print(f"worst error {worst:.2f}%, target {TARGET_PERCENT:g}%: {'met' if worst <= TARGET_PERCENT else 'MISSED'}")


if __name__ == "__main__":
    main()
