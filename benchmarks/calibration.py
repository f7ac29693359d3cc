"""Whole jobs on scripted engines and a simulated clock: do the intervals and the proofs keep their promises?

Processes differ by 3% and requests by 1%, and a token takes 20 ms.
"""

import argparse
import contextlib
import random
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock, patch

from benchmarks.scripted import Machine
from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.compare.course import run_comparison
from perfdoctor.measure.job import Job
from perfdoctor.measure.plan import Plan
from perfdoctor.settings.parsing.line import parse_run
from perfdoctor.workloads.profiles import load_profile

# A load's seconds, and the budget that a user would give it.
BUDGETS = {0.2: 40, 15: 120, 120: 900}
TOKEN_MS = 20.0


@dataclass
class Setting:
    load: float
    one_at_a_time: bool

    @property
    def title(self) -> str:
        return f"{self.load:g} s, {'in turn' if self.one_at_a_time else 'together'}"


@dataclass
class Outcome:
    hit: bool
    loads: int
    budget_used: float


class _NoFiles:
    def __init__(self, folder, recording):
        self.add_slice, self.add_sample = recording.slices.append, recording.samples.append

    def save(self):
        pass

    close = save


@contextlib.contextmanager
def scripted_machine(setting, seed, **traits):
    traits = {"token_ms": lambda facts: TOKEN_MS, "noise": 0.01, "process_spread": 0.03, **traits}
    machine = Machine(load_seconds=setting.load, rng=random.Random(f"{setting} {seed}"), **traits)
    alone = MagicMock(**{"return_value.__enter__.return_value.present.return_value": False})
    with (
        machine.in_place_of_the_real_one(),
        patch.multiple("perfdoctor.measure.job", Writer=_NoFiles, Neighbours=alone, remember_latest=lambda _: None),
    ):
        yield machine


def plan_for(kind, lines, setting, seed):
    commands = {name: parse_run(f"llama-server -t 8 -c 4096 {line}") for name, line in lines.items()}
    profile, budget = load_profile("ci" if kind == "gate" else "quick"), BUDGETS[setting.load]
    return Plan(kind, commands, profile, budget, Path("unused"), setting.one_at_a_time, seed, quiet=True)


def _compare(lines, judge, setting, seed, **traits):
    with scripted_machine(setting, seed, **traits) as machine, Job(plan_for("compare", lines, setting, seed)) as job:
        run_comparison(job, None, experiments=True, early_stop=True)
    return Outcome(judge(diagnose(job.recording)), len(machine.started), machine.now / job.budget.seconds)


def _covers(result):
    gap = next(gap for gap in result.comparisons if gap.metric == "gen_tps")
    return gap.low is not None and gap.low <= 1 <= gap.high


def _has(status, result):
    return any(finding.status == status for finding in result.findings) or (
        status == "confirmed" and bool(result.fixed)
    )


def _one_thread_costs(times):
    return lambda facts: TOKEN_MS * (times if facts.n_threads == 1 else 1)


def _drifting(setting, seed):
    """By 9% over a load and its turn."""
    return _compare(_TWINS, _covers, setting, seed, drift=lambda now: 1 + 0.09 * now / (1.2 * setting.load + 3))


def _one_thread(status, times, runs="a"):
    lines = dict.fromkeys(runs, "-t 1")
    return partial(_compare, lines, partial(_has, status), token_ms=_one_thread_costs(times))


_TWINS = {"a": "", "b": ""}
# Each with the least and the most of the jobs in which it may happen.
CASES = {
    "The interval covers the truth": (partial(_compare, _TWINS, _covers), 0.95, 1),
    "The same, as the machine slows": (_drifting, 0.95, 1),
    "An idle change is confirmed": (_one_thread("confirmed", 1, "ab"), 0, 0.02),
    "A 6% gain is ruled out": (_one_thread("ruled-out", 1.06), 0, 0.05),
    "A halved speed is confirmed": (_one_thread("confirmed", 2), 0.95, 1),
}


def outcomes(case: str, setting: Setting, jobs: int) -> list[Outcome]:
    return [CASES[case][0](setting, seed) for seed in range(jobs)]


def table_options(description: str) -> tuple[argparse.Namespace, list[Setting]]:
    """Return the command line's arguments, and the setting of each column."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", type=int, default=100, help="for each cell of the table")
    parser.add_argument("--loads", type=float, nargs="+", choices=list(BUDGETS), default=list(BUDGETS))
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    return arguments, [Setting(load, alone) for load in arguments.loads for alone in (False, True)]


def main() -> None:
    arguments, settings = table_options(__doc__)
    cases = [case for case in CASES if arguments.only in case]
    heads = (each.title for each in settings)
    print("Share of jobs (median loads). A * marks a missed target.", f"| Load | {' | '.join(heads)} |", sep="\n")
    missed, longest = False, 0.0
    with ProcessPoolExecutor(arguments.workers) as pool:
        for case in cases:
            cells = []
            for seen in pool.map(partial(outcomes, case, jobs=arguments.jobs), settings):
                share, (_, least, most) = statistics.fmean(each.hit for each in seen), CASES[case]
                missed |= (miss := not least <= share <= most)
                longest = max(longest, *(each.budget_used for each in seen))
                cells.append(f"{share:.1%}{'*' * miss} ({statistics.median(each.loads for each in seen):g})")
            print(f"| {case} | {' | '.join(cells)} |", flush=True)
    print(f"{len(cases) * len(settings) * arguments.jobs:,} jobs; the longest took {longest:.2f} of its budget")
    sys.exit(missed or longest > 1.1)


if __name__ == "__main__":
    main()
