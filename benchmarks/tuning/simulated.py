"""Whole jobs of `tune` on a simulated clock: python -m benchmarks.tuning.simulated

Processes differ by 3% and requests by 1%. Needs optuna, whose search stands beside ours.
"""

import argparse
import contextlib
import random
import statistics
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from benchmarks.calibration import Setting, scripted_machine
from benchmarks.tuning.card import CONTEXT, LAYERS, MODEL, Card
from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.measure.job import Job
from perfdoctor.measure.plan import Plan
from perfdoctor.record.facts import Facts
from perfdoctor.record.profile import Profile
from perfdoctor.record.tuning import Tuning
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.parsing.line import parse_run
from perfdoctor.tune.course import run_tuning

STARTS = {
    "the engine's own fitting": "",
    "split by layers": "-ngl 12",
    "every expert on the CPU": "-ngl 99 --cpu-moe",
    "experts by a pattern": "-ngl 99 -ot exps=CPU",
    "a cautious count": "-ngl 99 --n-cpu-moe 44",
}
PROFILES = (Profile("short", prompt_tokens=128, gen_tokens=128), Profile("long", prompt_tokens=2048, gen_tokens=256))
LOAD_SECONDS, MOST_LOADS, NEAR, FALSE_CLAIMS = 60.0, 12, 1.05, 0.02


@contextlib.contextmanager
def on_card(card):
    """Around a scripted machine with `traits_of(card)`."""
    with (
        patch("perfdoctor.measure.job.read_model", lambda path: MODEL),
        patch("perfdoctor.measure.room.free_memory_mib", list),
    ):
        yield


def traits_of(card):
    return {"token_ms": card.token_ms, "prompt_ms": card.prompt_ms, "facts": card.told, "host": card.host}


def tuned(line, profile, setting, seed, budget=None, **traits):
    plan = Plan("tune", {"mine": parse_run(line)}, profile, budget, Path("unused"), setting.one_at_a_time, seed, True)
    with scripted_machine(setting, seed, **traits) as machine, Job(plan) as job:
        run_tuning(job, Tuning("answer", "mine", "mine"))
    return diagnose(job.recording).tuning, len(machine.started)


def facts_for(line):
    return facts_of(parse_run(line), logical_cpus=8, physical_cores=8)


def by_optuna(card, profile, start, seed):
    """TPE with as many loads and as much noise. It learns of a failure on a full context for free."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rng, lengths = random.Random(seed), (profile.prompt_tokens, profile.gen_tokens)
    seen = [(card.answer_ms(start, *lengths) * rng.lognormvariate(0, 0.03), start)]

    def objective(trial):
        facts = replace(
            start,
            gpu_layers=-1,
            override_tensor=None,
            n_batch=4096,
            n_cpu_moe=trial.suggest_int("n_cpu_moe", 0, LAYERS),
            n_ubatch=512 << trial.suggest_int("doublings", 0, 3),
            n_threads=trial.suggest_int("n_threads", 4, 8, step=2),
            mmap=trial.suggest_categorical("mmap", [True, False]),
        )
        ms = card.answer_ms(facts, *lengths)
        seen.append((ms * rng.lognormvariate(0, 0.03) if ms else 10 * seen[0][0], facts))
        return seen[-1][0]

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=4))
    study.optimize(objective, n_trials=MOST_LOADS - 1)
    return min(seen, key=lambda pair: pair[0])[1]


def placement_job(flags, profile, seed):
    """Our time and Optuna's over the best placement's, the same over the best of all settings, and our loads."""
    card, line = Card.drawn(random.Random(f"{flags} {seed}")), f"llama-server -m mixture.gguf -c {CONTEXT} {flags}"
    with on_card(card):
        result, loads = tuned(line, profile, Setting(LOAD_SECONDS, None), seed, **traits_of(card))
    lengths = profile.prompt_tokens, profile.gen_tokens
    lines = facts_for(result.command), by_optuna(card, profile, facts_for(line), seed)
    times = [card.answer_ms(facts, *lengths) or float("inf") for facts in lines]
    best = card.best_ms(replace(lines[0], n_threads=card.best_threads, mmap=False), *lengths)
    placed = [ms / card.best_ms(facts, *lengths) for ms, facts in zip(times, lines, strict=True)]
    return *placed, *(ms / best for ms in times), loads


def placement(jobs):
    print(f"A mixture that does not fit, {LOAD_SECONDS:g} s loads. Time of an answer over the best: median (worst).")
    print("| Start | Prompt | Placement, ours | Optuna | All settings, ours | Optuna | Most loads |")
    met = []
    for name, flags in STARTS.items():
        for profile in PROFILES:
            rows = [placement_job(flags, profile, seed) for seed in range(jobs)]
            *ratios, loads = zip(*rows, strict=True)
            cells = " | ".join(f"{statistics.median(each):.3f} ({max(each):.3f})" for each in ratios)
            print(f"| {name} | {profile.prompt_tokens} | {cells} | {max(loads)} |", flush=True)
            met += [(ours <= NEAR and count <= MOST_LOADS, theirs <= NEAR) for ours, theirs, *_, count in rows]
    ours, theirs = (sum(column) for column in zip(*met, strict=True))
    print(f"Within 5% of the best placement in {MOST_LOADS} loads: {ours} of {len(met)} jobs; Optuna {theirs}.")
    return ours == len(met)


def false_claims(jobs):
    """No setting changes anything here, which gives luck the most candidates to favour."""
    print("On a line that is already the best: jobs that claim a gain.")
    met, told = True, Facts(flags=["-t", "-tb", "-ub", "-fa", "-fa=", "--no-mmap"], n_ctx=4096)
    for load, in_turn, budget in ((0.2, None, 40), (15, None, None), (15, True, None), (60, True, None)):
        traits = {"facts": lambda facts: told, "prompt_ms": lambda facts, new, tokens: 500.0}
        results = [
            tuned("llama-server -t 8", Profile(), Setting(load, in_turn), seed, budget, **traits)[0]
            for seed in range(jobs)
        ]
        claims, tested = sum(each.proved for each in results), sum(each.gain is not None for each in results)
        how = "in turn" if in_turn else "together"
        print(f"  {load:g} s loads, {how}: {claims} of {jobs}; {tested} took a lucky line to its proof", flush=True)
        met &= claims <= FALSE_CLAIMS * jobs
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cards", type=int, default=10, help="for each start and prompt")
    parser.add_argument("--jobs", type=int, default=100, help="for each kind of load, on the best line")
    options = parser.parse_args()
    met = [case(count) for case, count in ((placement, options.cards), (false_claims, options.jobs)) if count]
    print("Targets met." if all(met) else "A target was MISSED.")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
