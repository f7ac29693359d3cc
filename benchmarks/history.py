"""How well `history` finds steps, on made-up series, beside the established detectors that are installed.

With a CSV of real results, it lists the steps on which it and each of those disagree.
"""

import argparse
import csv
import importlib.util
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.gate_bench import against_target
from perfdoctor import api
from perfdoctor.stats.estimate import scatter
from perfdoctor.stats.trend import trend_of

POINTS, NOISE, STEP = 120, 0.012, 0.94

# Is given rates, and returns the index of the first point after each step.
Detector = Callable[[list[float]], list[int]]


def made_up(seed: int, has_step: bool, points: int = POINTS) -> tuple[list[float], int]:
    """Return the rates and the place of the step. Two points are spikes of 10% to 40%, three in four of them down."""
    rng = random.Random(f"{seed} {has_step}")
    place = rng.randrange(5, points - 5)
    rates = [40 * (STEP if has_step and at >= place else 1) * rng.gauss(1, NOISE) for at in range(points)]
    for at in rng.sample(range(points), 2):
        rates[at] *= 1 + rng.choice([-1, -1, -1, 1]) * rng.uniform(0.1, 0.4)
    return rates, place


def ours(rates: list[float]) -> list[int]:
    """A creep in these series is as wrong as a step."""
    trend = trend_of([math.log(rate) for rate in rates])
    return [move.after for move in trend.steps] + [-1 for _ in trend.creeps]


def by_asv(rates: list[float]) -> list[int]:
    from asv.step_detect import detect_steps

    return [level[0] for level in detect_steps(rates)[1:]]


def by_otava(rates: list[float]) -> list[int]:
    from otava.series import Metric, Series

    series = Series("made up", None, list(range(len(rates))), {"rate": Metric(1, 1.0)}, {"rate": rates}, {})
    return [change.index for change in series.analyze().change_points["rate"]]


def by_ruptures(rates: list[float]) -> list[int]:
    """It has no default penalty. This is its outlier-proof cost, with the best of the factors 2, 4, 6, 8 and 12."""
    import ruptures

    logs = np.log(rates)
    noise = max(scatter(np.diff(logs).tolist()) / math.sqrt(2), 0.002)
    return ruptures.Pelt("l1", min_size=3, jump=1).fit(logs).predict(pen=12 * noise)[:-1]


OTHERS: dict[str, Detector] = {"asv": by_asv, "otava": by_otava, "ruptures": by_ruptures}


def shares(detector: Detector, count: int) -> tuple[float, float]:
    """Return the share of the steps that are found alone and within one point, and that of the flat series with one."""
    stepped = (made_up(seed, True) for seed in range(count))
    placed = sum(len(found := detector(rates)) == 1 and abs(found[0] - place) <= 1 for rates, place in stepped)
    alarmed = sum(bool(detector(made_up(seed, False)[0])) for seed in range(count))
    return placed / count, alarmed / count


def seconds_for(points: int) -> dict[str, float]:
    """Return the whole command's time for so many of llama-bench's results, as JSONL and as CSV."""
    recorded = json.loads((Path(__file__).parents[1] / "tests/logs/recorded/bench-6191.json").read_bytes())[1]
    rows = []
    for at, rate in enumerate(made_up(0, True, points)[0]):
        row = {key: value for key, value in recorded.items() if not isinstance(value, list)}
        row |= {"build_commit": f"{at:07x}", "build_number": 1000 + at, "avg_ts": rate}
        row |= {
            "avg_ns": round(1e9 * row["n_gen"] / rate),
            "test_time": time.strftime("%FT%TZ", time.gmtime(1e9 + 600 * at)),
        }
        rows.append(row)
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "JSONL").write_text("".join(json.dumps(row) + "\n" for row in rows))
        with open(Path(folder, "CSV"), "w", newline="") as file:
            csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
        for kind in ("JSONL", "CSV"):
            began = time.monotonic()
            subprocess.run(
                [sys.executable, "-m", "perfdoctor", "history", Path(folder, kind)], check=True, capture_output=True
            )
            seconds[kind] = time.monotonic() - began
    return seconds


def disagreements(table: Path, others: dict[str, Detector]) -> None:
    all_series = api.history(table).to_dict()["series"]
    print(f"{len(all_series)} series; ours has {sum(len(series['steps']) for series in all_series)} steps")
    for name, detector in others.items():
        agreed, only_ours, only_theirs = 0, [], []
        for series in all_series:
            rates = [point["value"] for point in series["points"]]
            found = {step["first_index"]: step["ratio"] for step in series["steps"]}
            theirs = detector(rates)
            agreed += sum(any(abs(at - other) <= 1 for other in theirs) for at in found)
            only_ours += [ratio for at, ratio in found.items() if all(abs(at - other) > 1 for other in theirs)]
            for (start, at), (_, stop) in pairwise(pairwise([0, *theirs, len(rates)])):
                if all(abs(at - other) > 1 for other in found):
                    ratio = np.median(rates[at:stop]) / np.median(rates[start:at])
                    only_theirs.append((ratio, any(point["spike"] for point in series["points"][at - 1 : at + 1])))
        at_spikes = sum(is_spike for _, is_spike in only_theirs)
        print(f"{name}: {agreed} agree within one point")
        print(f"  only ours: {len(only_ours)}, {_sizes(only_ours)}")
        rest = [ratio for ratio, is_spike in only_theirs if not is_spike]
        print(f"  only theirs: {at_spikes} at a spike, and {len(rest)} more, {_sizes(rest)}")


def _sizes(ratios: list[float]) -> str:
    sizes = [abs(math.log(ratio)) for ratio in ratios]
    return f"{sum(size < 0.01 for size in sizes)} under 1% and {sum(size > 0.1 for size in sizes)} over 10%"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, nargs="?", help="real results")
    parser.add_argument("--series", type=int, default=500, help="with a step, and as many flat ones")
    arguments = parser.parse_args()
    others = {name: detector for name, detector in OTHERS.items() if importlib.util.find_spec(name)}
    placed, alarmed = shares(ours, arguments.series)
    met = against_target("steps placed", f"{placed:.1%}", "95%", placed >= 0.95)
    met &= against_target("flat series with one", f"{alarmed:.1%}", "under 2%", alarmed < 0.02)
    for kind, seconds in seconds_for(10_000).items():
        met &= against_target(f"10,000 points of {kind}", f"{seconds:.1f} s", "5 s", seconds < 5)
    for name, detector in others.items():
        placed, alarmed = shares(detector, arguments.series)
        print(f"{name}: {placed:.1%} placed, {alarmed:.1%} of flat series", flush=True)
    if arguments.table:
        disagreements(arguments.table, others)
    sys.exit(not met)


if __name__ == "__main__":
    main()
