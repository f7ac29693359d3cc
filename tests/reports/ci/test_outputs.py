"""The formats for CI: what they say, and what they must not."""

import json
import re
from xml.etree import ElementTree

import pytest

from perfdoctor.gate.report import gate_report
from perfdoctor.gate.rules import Rules, exit_code
from perfdoctor.reports.ci.github import as_annotations, as_benchmark
from perfdoctor.reports.ci.json_output import as_json_text
from perfdoctor.reports.ci.junit import as_junit
from perfdoctor.reports.ci.markdown import as_markdown
from perfdoctor.reports.ci.terminal import as_text
from tests.gate.scripted import scripted


def formats(recording, inconclusive_passes=False):
    report = gate_report(recording, Rules(), 30)
    code = exit_code(report.verdict, inconclusive_passes)
    return {
        "text": as_text(report, 80),
        "json": as_json_text(report, code),
        "junit": as_junit(report, code),
        "markdown": as_markdown(report),
        "annotations": as_annotations(report, code),
        "benchmark": as_benchmark(report),
    }


@pytest.fixture(scope="module")
def regression():
    recording = scripted(slower=2)
    for run, threads in zip(recording.runs, (4, 32), strict=True):
        run.facts.n_threads, run.facts.origin = threads, {"n_threads": "flag"}
    recording.host.physical_cores = recording.host.allowed_cpus = 4
    return formats(recording)


@pytest.mark.parametrize("name", ["text", "junit", "markdown"])
def test_a_regression_comes_with_its_diagnosis(regression, name):
    assert re.search(r"n_threads: 4 -(>|&gt;) 32", regression[name])
    assert "threads-oversubscribed" in regression[name]


def test_text_fits_its_width(regression):
    assert regression["text"].startswith(
        ("Regression. Generation: 50.0% slower", "Regression. Generation: 49.9% slower")
    )
    assert max(map(len, regression["text"].splitlines())) <= 80


def test_junit_counts_its_cases(regression):
    suite = ElementTree.fromstring(regression["junit"]).find("testsuite")
    assert [case.get("name") for case in suite.findall("testcase[failure]")] == ["generation"]
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("6", "1", "0")


def test_in_the_benchmark_file_smaller_is_better(regression):
    values = {entry["name"]: entry["value"] for entry in json.loads(regression["benchmark"])}
    assert values["token time"] == pytest.approx(10, rel=0.05)
    assert values["generation cost, candidate over baseline"] == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(("passes", "tag", "command"), [(False, "<error", "::error"), (True, "<skipped", "::warning")])
def test_inconclusive_is_as_grave_as_its_exit_code(passes, tag, command):
    made = formats(scripted(40, noise=0.15, seed=3), passes)
    assert tag in made["junit"] and made["annotations"].startswith(command)
    assert re.search(r"--budget \d+ would settle it", made["markdown"])


def test_an_engines_words_stay_words_and_secrets_stay_out():
    recording = scripted(8)
    hostile = "x\n::add-mask::a ##[error]b \x1b[2J\x00 ]]><img src=y> [link](z) | @someone"
    run = recording.runs[1]
    run.command = "/home/quillon/bin/llama-server --api-key hunter2hunter2 --host 10.9.8.7"
    run.facts.library = "/home/quillon/lib/libllama.so"
    run.status, run.reason, run.last_lines = "failed", f"{hostile} in {run.command}", [hostile, "::stop-commands::c"]
    made = formats(recording)
    for text in made.values():
        assert not re.search("quillon|hunter2|10\\.9\\.8\\.7|[\x00\x1b]", text)
    for name in ("text", "json"):
        assert not re.search(r"(?m)^\s*::|##\[", made[name])
    assert all(re.match(r"::\w+ title=perfdoctor gate::", line) for line in made["annotations"].splitlines())
    assert not re.search(r"<img|(?<!\\)\[link|@someone", made["markdown"])
    assert ElementTree.fromstring(made["junit"]).find(".//failure").get("message") == "failed while working: TEXT"
