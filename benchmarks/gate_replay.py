"""The gate's error rates over seeded replays of recorded noise, and the smallest slowdown that each budget catches.

With --record SECONDS it first measures llama-server against itself, and replaces the noise file.
"""

import json
import math
import statistics
import sys
import tempfile
from collections import Counter, deque
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.gate_bench import Bench, against_target, parser_for, run_gate
from benchmarks.gate_noise import replay, save_noise
from perfdoctor.analysis.figures.ratios import compare_runs
from perfdoctor.analysis.figures.readings import pair_up, readings
from perfdoctor.gate.decision import decide
from perfdoctor.gate.rules import TOLERANCES, Rules
from perfdoctor.record.gate import BASELINE, CANDIDATE, Verdict
from perfdoctor.record.recording import Recording
from perfdoctor.record.store import open_recording

Visits = list[dict[str, Any]]
# With no tolerance to hide behind, every sure difference is an alarm: the hardest test of the false-alarm budget.
# Such a gate never stops early and is slow to replay, so every fourth trial has one.
_NO_TOLERANCE = Rules(dict.fromkeys(TOLERANCES, 0.0))


def gate(visits: Visits, seed: int, budget: float, rules: Rules, ratio: float = 1.0) -> Verdict:
    """As the command does it: a look after every block, and a last one when the budget is spent."""
    for recording, clock in replay(visits, seed, budget, ratio):
        verdict = decide(recording, rules, clock, final=clock >= budget)
        if verdict.outcome != "inconclusive":
            break
    return verdict


def whole(visits: Visits, seed: int, budget: float, ratio: float = 1.0) -> Recording:
    return deque(replay(visits, seed, budget, ratio), maxlen=1)[0][0]


def no_change(visits: Visits, budget: float, seed: int) -> dict[str, Any]:
    verdict, recording = gate(visits, seed, budget, Rules()), whole(visits, seed, budget)
    shown = next(check.comparison for check in verdict.checks if check.name == "gen_tps")
    intervals = {"generation, where the gate stopped": shown}
    for label, metric in (("generation", "gen_tps"), ("first token", "ttft_ms")):
        intervals[f"{label}, whole budget"] = compare_runs(recording, CANDIDATE, BASELINE, metric)
    pairs = pair_up(*(readings(recording, name, "gen_tps", "compare") for name in (CANDIDATE, BASELINE)))
    logs = [new.log - old.log for new, old in pairs]
    ours = intervals["generation, whole budget"]
    return {
        "outcome": verdict.outcome,
        "seconds": verdict.seconds,
        "outcome with no tolerance": None if seed % 4 else gate(visits, seed, budget, _NO_TOLERANCE).outcome,
        "covered": {label: c.low <= 1 <= c.high for label, c in intervals.items() if c and c.low and c.high},
        "error": {
            "ours": ours and math.log(ours.ratio),
            "mean": statistics.fmean(logs),
            "median": statistics.median(logs),
        },
    }


def smallest_caught(visits: Visits, trials: int, budget: float) -> float | None:
    """In percent, to half a point, at which 19 of 20 fail by the last look alone. Early looks add a little to that."""

    def caught(percent: float) -> bool:
        recordings = (whole(visits, seed, budget, 1 - percent / 100) for seed in range(trials))
        return sum(decide(each, Rules(), budget).outcome == "regression" for each in recordings) >= 0.95 * trials

    missed, enough = TOLERANCES["gen_tps"], TOLERANCES["gen_tps"] + 64
    if not caught(enough):
        return None
    while enough - missed > 0.5:
        middle = (missed + enough) / 2
        missed, enough = (missed, middle) if caught(middle) else (middle, enough)
    return enough


def report(rows: list[dict[str, Any]]) -> bool:
    outcomes = Counter(row["outcome"] for row in rows)
    print(f"no change: {dict(outcomes)}, median {statistics.median(row['seconds'] for row in rows):.0f} s")
    met = []
    for key, label in (("outcome", "false alarms"), ("outcome with no tolerance", "false alarms at tolerance 0")):
        alarms = [row[key] == "regression" for row in rows if row[key]]
        share = statistics.fmean(alarms)
        met.append(against_target(label, f"{share:.2%} of {len(alarms)}", "at most 1%", share <= 0.01))
    for label in dict.fromkeys(label for row in rows for label in row["covered"]):
        share = statistics.fmean(row["covered"][label] for row in rows if label in row["covered"])
        met.append(against_target(f"coverage of {label}", f"{share:.1%}", "at least 93%", share >= 0.93))
    errors = {name: math.sqrt(statistics.fmean(row["error"][name] ** 2 for row in rows)) for name in rows[0]["error"]}
    print("RMS error across pairs: " + ", ".join(f"{name} {error:.2%}" for name, error in errors.items()))
    return all(met)


def main() -> None:
    parser = parser_for(__doc__, "gate_replay")
    parser.add_argument("--noise", type=Path, default=Path(__file__).with_name("gate_noise.json"))
    parser.add_argument("--record", type=float, metavar="SECONDS")
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--budgets", type=float, nargs="*", default=[15, 30, 60, 120, 300])
    parser.add_argument("--power-trials", type=int, default=200, help="for each slowdown that is tried")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    if arguments.record:
        bench = Bench(arguments)
        print(f"recording {arguments.record:.0f} s of noise", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            line = bench.server(bench.model)
            run_gate(line, line, 0, "--budget", arguments.record, "--no-early-stop", "--side-by-side", out=Path(folder))
            save_noise(open_recording(Path(folder)), arguments.noise)
    if not arguments.noise.is_file():
        parser.error(f"{arguments.noise} does not exist: make it with --record 180")
    noise = json.loads(arguments.noise.read_text(encoding="utf-8"))
    visits = noise["visits"]
    print(f"noise: {noise['source']}; {len(visits)} visits, {sum(len(v['blocks']) for v in visits)} pairs", flush=True)
    if not arguments.trials:
        return

    rows = []
    with ProcessPoolExecutor(arguments.workers) as pool:
        for row in pool.map(partial(no_change, visits, arguments.budget), range(arguments.trials), chunksize=10):
            rows.append(row)
            if len(rows) % 200 == 0:
                print(f"{len(rows)}/{arguments.trials} trials", flush=True)
        met = report(rows)
        smallest = pool.map(partial(smallest_caught, visits, arguments.power_trials), arguments.budgets)
        for budget, percent in zip(arguments.budgets, smallest, strict=True):
            print(
                f"budget {budget:.0f} s catches a slowdown of {f'{percent:g}%' if percent else 'no size tried'}",
                flush=True,
            )
            rows.append({"budget": budget, "smallest caught": percent})
    arguments.raw.parent.mkdir(parents=True, exist_ok=True)
    arguments.raw.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    print(f"raw results: {arguments.raw}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
