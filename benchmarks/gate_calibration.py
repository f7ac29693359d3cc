"""Whole gates with default flags, on scripted engines and a simulated clock: how often is the verdict right?

A token takes 20 ms, and requests differ by 1%. The slowdown makes every token take a tenth longer.
"""

import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from benchmarks.calibration import TOKEN_MS, Setting, plan_for, scripted_machine, table_options
from perfdoctor.gate.decision import decide
from perfdoctor.gate.measuring import measure_gate
from perfdoctor.gate.rules import Rules
from perfdoctor.gate.sides import Sides
from perfdoctor.history.entries import gate_entry
from perfdoctor.record.history import Entry

_EARLIER_JOBS = 5


def _stalls(facts, place, made):
    return 150.0 if "new" in facts.command and made % 100 == 0 else 0.0


def _slows_late(facts, place, made):
    return TOKEN_MS if "new" in facts.command and place >= 24 else 0.0


@dataclass(frozen=True)
class Case:
    spread: float
    slower: float = 1.0  # the candidate's time over the baseline's
    has_history: bool = False
    has_budget: bool = False
    fault: str = ""  # what makes it that much slower, if not every token

    @property
    def verdict(self) -> str:
        return "regression" if self.slower > 1 else "passed"

    @property
    def traits(self) -> dict:
        if self.fault == "stalls":
            return {"token_ms": lambda facts: 5.0, "extra_ms": _stalls}
        if self.fault == "late":
            return {"extra_ms": _slows_late}
        return {"token_ms": lambda facts: TOKEN_MS * (self.slower if "new" in facts.command else 1)}


@dataclass
class Gated:
    outcome: str
    covers: bool  # whether generation's interval holds the truth
    loads: int
    entry: Entry | None


# Each with the least share of right verdicts, and the most loads at the median.
CASES = {
    "0.2%, unchanged": (Case(0.002), 0.98, 8),
    "0.2%, slower": (Case(0.002, 1.1), 0.98, 8),
    "1%, unchanged": (Case(0.01), 0.98, 8),
    "1%, slower": (Case(0.01, 1.1), 0.98, 8),
    "1%, unchanged, with a history": (Case(0.01, has_history=True), 0.98, 4),
    "1%, slower, with a history": (Case(0.01, 1.1, has_history=True), 0.98, 4),
    "3%, unchanged": (Case(0.03), 0.9, None),
    "3%, slower": (Case(0.03, 1.1), 0.9, None),
    "3%, unchanged, with a history": (Case(0.03, has_history=True), 0.9, None),
    "3%, slower, with a history": (Case(0.03, 1.1, has_history=True), 0.9, None),
    "3%, stalls that cost 23%": (Case(0.03, 1.3, fault="stalls"), 0.9, None),
    "3%, half as fast from token 24": (Case(0.03, 1 + 40 / 63, fault="late"), 0.95, None),
    "3%, unchanged, within a budget": (Case(0.03, has_budget=True), 0.15, None),
}


def gate(case: Case, setting: Setting, seed: int, earlier: list[Entry]) -> Gated:
    plan = plan_for("gate", {"baseline": "", "candidate": "--alias new"}, setting, seed)
    plan = plan if case.has_budget else replace(plan, budget=None)
    with scripted_machine(setting, f"{case} {seed}", process_spread=case.spread, **case.traits) as machine:
        measured = measure_gate(Sides(plan.commands), plan, Rules(), earlier=earlier)
    verdict = decide(measured.recording, measured.rules, measured.seconds, not measured.stopped_early)
    seen = next(check.comparison for check in verdict.checks if check.name == "gen_tps")
    truth = 1 / case.slower
    covers = seen.low is not None and seen.low <= truth <= seen.high
    entry = gate_entry(measured.recording, "") if case.has_history else None
    return Gated(verdict.outcome, covers, len(machine.started), entry)


def gates(case: Case, setting: Setting, jobs: int) -> list[Gated]:
    """With a history, each job has the five before it, so that no one lucky history serves them all."""
    done: list[Gated] = []
    unseen = _EARLIER_JOBS if case.has_history else 0
    for seed in range(unseen + jobs):
        done.append(gate(case, setting, seed, [each.entry for each in done[-_EARLIER_JOBS:] if each.entry]))
    return done[unseen:]


def main() -> None:
    arguments, settings = table_options(__doc__)
    heads = (each.title for each in settings)
    print("Right verdicts (median loads). A * marks a missed target.")
    print(f"| Processes differ by | {' | '.join(heads)} | Wrong | Covered |")
    missed = False
    with ProcessPoolExecutor(arguments.workers) as pool:
        for name, (case, least, most_loads) in CASES.items():
            if arguments.only not in name:
                continue
            cells, row = [], []
            for seen in pool.map(partial(gates, case, jobs=arguments.jobs), settings):
                right = statistics.fmean(each.outcome == case.verdict for each in seen)
                loads = statistics.median(each.loads for each in seen)
                miss = right < least or loads > (most_loads or loads)
                cells.append(f"{right:.0%} ({loads:g}){'*' * miss}")
                row += seen
            wrong = statistics.fmean(each.outcome not in (case.verdict, "inconclusive") for each in row)
            covered = statistics.fmean(each.covers for each in row)
            cells += [f"{wrong:.1%}{'*' * (wrong > 0.01)}", f"{covered:.1%}{'*' * (covered < 0.95)}"]
            missed |= any("*" in cell for cell in cells)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
