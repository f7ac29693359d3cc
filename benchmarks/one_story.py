"""Whole jobs on scripted engines with random faults: do the first line, the findings and the command agree?"""

import argparse
import json
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.calibration import Setting, scripted_machine
from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.analysis.verdict import is_slower
from perfdoctor.compare.course import run_comparison
from perfdoctor.measure.job import Job
from perfdoctor.measure.plan import Plan
from perfdoctor.record.facts import SETTINGS, Facts
from perfdoctor.record.tuning import Tuning
from perfdoctor.reports.terminal.result import as_text
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.parsing.line import parse_run
from perfdoctor.tune.course import run_tuning
from perfdoctor.workloads.profiles import load_profile

# Flags that may do harm, each with the test that tells it from the facts. No cause knows the last two.
FAULTS = {
    "-t 1": lambda facts: facts.n_threads == 1,
    "--top-k 0": lambda facts: facts.top_k == 0,
    "--repeat-penalty 1.3": lambda facts: facts.repeat_penalty == 1.3,
    "-ub 8": lambda facts: facts.n_ubatch == 8,
    "--poll 0": lambda facts: "--poll 0" in facts.command,
    "--no-repack": lambda facts: "--no-repack" in facts.command,
}
# No contradiction, but counted too: a request that is under way is never cut off, however slow its prompt is.
OVERRUN = "it took over a tenth longer than it said"
_COUNTS = {"One": 1, "Two": 2, "Three": 3}


def job_of(seed):
    """Return the result of one random job, and the share of its announced time that it took."""
    rng = random.Random(seed)
    on_tokens = {flag: rng.choice([1, 1, 1.06, 1.3, 2]) for flag in FAULTS}
    on_prompts = {flag: rng.choice([1, 1, 1, 0.4, 3]) for flag in FAULTS}
    token_ms, load = rng.choice([20, 50, 200]), rng.choice([0.5, 4, 15, 60])

    def slowed(ms, factors):
        def of(facts):
            total = ms
            for flag, is_there in FAULTS.items():
                total *= factors[flag] if is_there(facts) else 1
            return total

        return of

    kind = "tune" if seed % 4 == 3 else "compare"
    lines = [
        " ".join(rng.sample(list(FAULTS), rng.randint(0, 3))) for _ in range(1 if kind == "tune" else rng.randint(1, 3))
    ]
    commands = {f"run{n}": parse_run(f"llama-server -t 8 -c 4096 {line}") for n, line in enumerate(lines)}
    budget = rng.choice([None, None, 60 + 6 * load, 150 + 12 * load])
    setting = Setting(load, rng.random() < 0.3)
    plan = Plan(kind, commands, load_profile("quick"), budget, Path("unused"), setting.one_at_a_time, seed, quiet=True)
    plan.found = list(commands)[1:] if rng.random() < 0.3 else []
    traits = {"token_ms": slowed(token_ms, on_tokens), "first_ms": slowed(10 * token_ms, on_prompts)}
    traits |= {"noise": rng.choice([0.01, 0.08]), "facts": lambda facts: Facts(n_ctx=facts.n_ctx)}
    with scripted_machine(setting, seed, **traits) as machine, Job(plan) as job:
        if kind == "tune":
            run_tuning(job, Tuning("answer", "run0", "run0"))
        else:
            run_comparison(job, None, experiments=True, early_stop=True)
    return diagnose(job.recording), job.recording, machine.now / job.budget.seconds


def contradictions(seed):
    result, recording, time_used = job_of(seed)
    found = list(_of_a_tuning(result) if result.tuning else _of_a_comparison(result, recording))
    text = as_text(result, verbose=False)
    if any(float(margin) >= float(rate) for rate, margin in re.findall(r"([\d.]+) ±([\d.]+)", text)):
        found.append("a margin is as large as its rate")
    if time_used > 1.1:
        found.append(OVERRUN)
    return found


def _of_a_comparison(result, recording) -> Iterator[str]:
    verdict, fixed = result.verdict, {each.run: each for each in result.fixed}
    if result.subject not in recording.named_runs:
        yield "the verdict is about a run that the user did not name"
    if verdict.startswith(("No measurable", "Too few", "The noise")):
        gaps = [gap for gap in result.comparisons if gap.metric == "gen_tps" and is_slower(gap)]
        if any(name in recording.named_runs for name in [*fixed, *(gap.run for gap in gaps)]):
            yield "it sees no difference above a gap or a fix"
    elif not verdict.startswith(f"{result.subject} "):
        yield "the first line is not about its subject"
    if named := re.search(r"(Confirmed|Likely|Possible) cause: ([\w-]+)", verdict):
        wanted = result.subject, named[1].lower(), named[2]
        if wanted not in [(each.run, each.status, each.cause) for each in result.findings]:
            yield "the first line names a cause that the findings do not"
    counted = re.search(r"(\w+) changes? ", verdict)
    if bool(counted) != (result.subject in fixed):
        yield "the first line and the command disagree on whether there is a fix"
    elif counted:
        yield from _of_the_remedy(result, fixed[result.subject], _COUNTS.get(counted[1]) or int(counted[1]))
    for finding in (each for each in result.findings if each.run in fixed and each.changes):
        is_in_it = _holds(fixed[finding.run].command, finding.changes[0])
        if finding.status == "confirmed" and not is_in_it:
            yield "a confirmed change is missing from the command"
        if finding.status == "ruled-out" and is_in_it:
            yield "a change that was ruled out is in the command"


def _of_the_remedy(result, fixed, count) -> Iterator[str]:
    typed = next(run.command for run in result.runs if run.name == fixed.run)
    before, after = _settings(typed), _settings(fixed.command)
    differing = {name for name in {*before, *after} if before.get(name) != after.get(name)}
    # Without a flag of its own, the count of threads for prompts follows the other.
    if not len(differing - {"n_threads_batch"}) <= count <= len(differing):
        yield "the first line counts other changes than the command has"
    gains = {effect.metric: effect.as_gain() for effect in fixed.effects}
    losses = [
        gain for name, gain in gains.items() if name != "peak_memory_mib" and gain.ratio < 0.9 and (gain.high or 1) < 1
    ]
    if losses and not re.search("slower|later", result.verdict):
        yield "the first line is silent on a trade"
    if re.search("delivers .* closes? the gap", result.verdict):
        gap = next(each for each in result.comparisons if (each.run, each.metric) == (fixed.run, "gen_tps"))
        if 1 - 1 / gains["gen_tps"].ratio < 0.8 * (1 - gap.ratio):
            yield "the command does not close the gap that it is said to"


def _of_a_tuning(result) -> Iterator[str]:
    tuned = result.tuning
    if tuned.proved != bool(result.fixed) or tuned.proved != result.verdict.startswith("The tuned line"):
        yield "the first line and the command disagree on whether there is a gain"
    is_open = tuned.untried or tuned.candidate or any(each.kept and not each.failure for each in tuned.tried)
    if "already as good" in result.verdict and (is_open or any(each.status == "likely" for each in result.findings)):
        yield "the line is called the best above something better or untried"


def _settings(line):
    sent = re.search(r"(?m)^# (.*) in each request", line)
    request = json.loads(f"{{{sent[1]}}}") if sent else {}
    facts = facts_of(parse_run(line.partition("\n")[0]), logical_cpus=8, physical_cores=8, request=request)
    return {name: getattr(facts, name) for name in SETTINGS} | facts.other


def _holds(line, change):
    settings = _settings(line)
    return all(settings.get(name) == value for name, value in change.settings.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    counts, first_seed = Counter(), {}
    with ProcessPoolExecutor(arguments.workers) as pool:
        for seed, found in enumerate(pool.map(contradictions, range(arguments.jobs), chunksize=10)):
            counts.update(set(found))
            first_seed = dict.fromkeys(found, seed) | first_seed
    print(f"{arguments.jobs:,} jobs, {counts.total() - counts[OVERRUN]} contradictions")
    for what, count in counts.most_common():
        print(f"{count:6} {what}; first with seed {first_seed[what]}")
    sys.exit(counts.total() > counts[OVERRUN])


if __name__ == "__main__":
    main()
