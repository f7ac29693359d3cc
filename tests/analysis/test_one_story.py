"""The first line, the findings and the command come from one result."""

from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import one_story
from benchmarks.calibration import Setting, scripted_machine
from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.analysis.findings import ranked
from perfdoctor.analysis.one_story import beside_the_fixes
from perfdoctor.analysis.proof import judge_gain
from perfdoctor.compare.course import run_comparison
from perfdoctor.measure.job import Job
from perfdoctor.measure.plan import Plan
from perfdoctor.record.change import Change
from perfdoctor.record.finding import Effect, Finding
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Answer, Experiment, Recording, RoundRequest, Run, Slice
from perfdoctor.record.result import Fixed, Result, RunSummary
from perfdoctor.reports.terminal.result import as_text
from perfdoctor.settings.parsing.line import parse_run
from perfdoctor.workloads.profiles import load_profile


def result_of(lines, found=(), load=0.5, budget=None, **traits):
    commands = {name: parse_run(f"llama-server -t 8 -c 4096 {line}") for name, line in lines.items()}
    plan = Plan("compare", commands, load_profile("quick"), budget, Path("unused"), quiet=True, found=list(found))
    with scripted_machine(Setting(load, False), 0, **traits), Job(plan) as job:
        run_comparison(job, None, experiments=True, early_stop=True)
    return diagnose(job.recording)


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_jobs_never_contradict_themselves(first):
    assert {seed: found for seed in range(first, first + 20) if (found := one_story.contradictions(seed))} == {}


def test_a_change_that_is_in_the_command_is_not_shown_as_ruled_out():
    assert one_story.contradictions(1109) == []


def test_a_contradiction_would_be_seen(monkeypatch):
    result, *rest = next(job for job in map(one_story.job_of, range(3)) if job[0].fixed)
    wrong = replace(result, verdict="No measurable difference.")
    monkeypatch.setattr(one_story, "job_of", lambda seed: (wrong, *rest))
    assert "it sees no difference above a gap or a fix" in one_story.contradictions(0)


def test_the_front_end_that_was_named_leads_though_another_is_slower():
    def token_ms(facts):
        return 100 if "found" in facts.command else 30 if facts.n_threads == 1 else 20

    result = result_of({"mine": "-t 1", "other": "--alias found --top-k 0"}, found=["other"], token_ms=token_ms)
    assert result.verdict.startswith("mine delivers 3") and "One change makes it" in result.verdict
    assert result.findings[0].run == result.fixed[0].run == result.subject == "mine"


def test_a_fix_for_two_equal_runs_is_the_news():
    result = result_of({"a": "-t 1", "b": "-t 1"}, token_ms=lambda facts: 40 if facts.n_threads == 1 else 20)
    assert "One change makes it" in result.verdict


def test_the_one_flag_that_helps_is_found_among_those_that_differ():
    result = result_of(
        {"fast": "--poll 0 --no-repack --prio 1", "slow": ""},
        token_ms=lambda facts: 20 if "--poll 0" in facts.command else 40,
        first_ms=lambda facts: 400 if "--no-repack" in facts.command else 100,
    )
    assert result.verdict.endswith("One change closes the gap.")
    assert result.fixed[0].command == "llama-server -t 8 -c 4096 --poll 0"


def test_a_trade_is_said():
    result = result_of(
        {"fast": "--poll 0", "slow": ""},
        token_ms=lambda facts: 20 if "--poll 0" in facts.command else 40,
        first_ms=lambda facts: 400 if "--poll 0" in facts.command else 100,
    )
    assert "One change closes the gap, but its first token comes" in result.verdict and "x later" in result.verdict


def test_a_busy_machine_does_not_lead_a_loss_that_was_counted():
    busy = Finding("busy-machine", "a", "likely", weight=0.6, weighed_s=60)
    reloads = Finding("model-reloads", "a", "likely", weight=0.4, weighed_s=40, seconds=40, is_counted=True)
    assert [finding.cause for finding in ranked([busy, reloads])] == ["model-reloads", "busy-machine"]


def test_a_margin_is_given_only_while_it_is_narrow():
    def text(low, high):
        return as_text(Result(runs=[RunSummary("a", "python", gen_tps=11.7, gen_tps_low=low, gen_tps_high=high)]))

    assert "11.7 (noisy)" in text(2.3, 60) and "11.7 ±1.0" in text(10.7, 12.7)


def test_a_cause_in_every_run_shows_the_fix_for_each_build():
    runs = [RunSummary(name, name, gen_tps=10) for name in ("llama-cli", "llama-server", "python")]
    fixes = ["cmake -B build", "cmake -B build", "pip install it"]
    findings = [Finding("no-simd-build", run.name, "likely", fix=fix) for run, fix in zip(runs, fixes, strict=True)]
    text = as_text(Result(runs=runs, findings=findings), verbose=False)
    assert "Fix for llama-cli, llama-server: cmake -B build" in text and "Fix for python: pip install it" in text


def test_a_shortfall_that_the_fixed_command_wins_back_is_no_longer_unexplained():
    findings = [Finding("slower-than-expected", run, "likely", weight=0.75) for run in "ab"]
    fixed = [Fixed(run, "", effects=[Effect("gen_tps", gain)]) for run, gain in (("a", 3.0), ("b", 1.2))]
    assert [finding.run for finding in beside_the_fixes(findings, fixed)] == ["b"]


@pytest.mark.parametrize(
    ("rounds", "cached", "seconds", "outcome"),
    [
        (1, 90, 0.3, "confirmed"),
        (1, 90, 0.85, "open"),
        (2, 90, 0.85, "confirmed"),
        (2, 10, 0.3, "open"),
        (2, 90, 1, "open"),
    ],
)
def test_counts_prove_a_cache_only_together_with_a_sooner_first_token(rounds, cached, seconds, outcome):
    def played(run, block, cached, seconds):
        answers = [Answer([seconds, seconds + 0.1], [1, 1], 100, cached) for _ in range(4)]
        requests = [RoundRequest(1, turn, 2.0 * turn, answer) for turn, answer in enumerate(answers, 1)]
        return Slice(run, "test", block, 1, 0.0, 2, answers[0], round=requests)

    recording = Recording(profile=Profile(turns=4), runs=[Run("a", "endpoint"), Run("b", "endpoint", trial_of="a")])
    for block in range(rounds):
        recording.slices += [played("a", block, 0, 1.0), played("b", block, cached, seconds)]
    experiment = Experiment("prompt-cache-miss", "a", Change(steady_client=True), "measured", "test", "a", "b")
    assert judge_gain(recording, experiment).outcome == outcome
