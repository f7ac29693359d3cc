"""Whole gates that share a history, on scripted engines."""

import json
import re

import pytest

from perfdoctor import api
from perfdoctor.record.facts import Facts
from tests.cli.running import invoked
from tests.gate.command import gate as gate_command
from tests.gate.command import saved
from tests.gate.scripted import scripted
from tests.reports.schema import valid

SECRET = "sk-Zq81hfA7c0ddE45TTx9"


class Project:
    """Each commit has a time a token, and is told by the alias on its line."""

    def __init__(self, machine, model, file):
        self.machine, self.model, self.file = machine, model, file
        self.costs, self.tells_commits = {}, True
        machine.noise, machine.process_spread, machine.load_seconds = 0.005, 0.003, 15
        machine.token_ms = lambda facts: 20 * self.costs[self._commit(facts)]
        machine.facts = lambda facts: Facts(commit=self._commit(facts) if self.tells_commits else None)

    def _commit(self, facts):
        return facts.command.split()[-1]

    def line(self, commit):
        return f"llama-server -t 8 -m '{self.model}' --alias {commit}"

    def gate(self, baseline, candidate, cost, **options):
        self.costs.setdefault(baseline, 1.0)
        self.costs[candidate] = self.costs[baseline] * cost
        self.machine.started.clear()
        options = {"history": self.file, "label": candidate} | options
        return api.gate(self.line(baseline), self.line(candidate), **options)


@pytest.fixture
def project(machine, tiny_model, tmp_path):
    return Project(machine, tiny_model, tmp_path / "cache" / "history.jsonl")


def commit(number):
    return f"c0ffee{number:02}"


def check(result, name):
    return next(each for each in valid("gate", result.to_dict())["gate"]["checks"] if each["name"] == name)


@pytest.mark.parametrize("tells_commits", [True, False])
def test_small_losses_add_up_until_they_are_accepted(project, tells_commits):
    project.tells_commits = tells_commits
    results = [project.gate(commit(n), commit(n + 1), 1.02) for n in range(5)]
    assert [result.exit_code for result in results[:2]] == [0, 0]
    assert results[-1].exit_code == 1 and check(results[-1], "gen_tps")["outcome"] == "passed"
    assert check(results[-1], "history")["comparison"]["ratio"] == pytest.approx(1.02**-5, abs=0.015)
    assert "crept" in api.history(project.file).verdict

    api.history(project.file, accept=commit(5))
    later = [project.gate(commit(n), commit(n + 1), 1.02) for n in range(5, 10)]
    assert [later[0].exit_code, later[1].exit_code, later[-1].exit_code] == [0, 0, 1]
    assert f"since {commit(5)}" in later[-1].verdict


@pytest.mark.parametrize("tells_commits", [True, False])
def test_rivals_for_one_baseline_do_not_add_up(project, tells_commits):
    project.tells_commits = tells_commits
    assert {project.gate(commit(0), commit(n), 1.03).exit_code for n in range(1, 7)} == {0}


@pytest.mark.parametrize("tells_commits", [True, False])
def test_a_machine_that_slows_down_fails_nothing(project, tells_commits):
    project.tells_commits = tells_commits
    for n in range(8):
        project.machine.drift = lambda now, n=n: 1.0 if n < 5 else 1.3
        assert project.gate(commit(n), commit(n + 1), 1.0).exit_code == 0
    if tells_commits:
        assert api.history(project.file).verdict.startswith("No regression.")


def test_losses_add_up_on_a_runner_whose_speed_differs_from_job_to_job(project):
    for n, speed in enumerate([1.3, 1.0, 1.25, 0.9, 1.05]):
        project.machine.drift = lambda now, speed=speed: speed
        result = project.gate(commit(n), commit(n + 1), 1.02)
    assert check(result, "history")["outcome"] == "regression"
    assert not api.history(project.file).verdict.startswith("No ")


def test_another_machine_starts_anew(project):
    for n in range(2):
        project.gate(commit(n), commit(n + 1), 1.02)
    project.machine.host.cpu_name = "Another"
    result = project.gate(commit(2), commit(3), 1.03)
    assert result.exit_code == 0 and len(project.machine.started) == 8
    assert "history" not in [each["name"] for each in result.to_dict()["gate"]["checks"]]


@pytest.mark.parametrize("has_file", [True, False])
def test_earlier_gates_halve_the_loads(project, has_file):
    options = {} if has_file else {"history": None, "label": None}
    loads = []
    for n in range(3):
        assert project.gate(commit(n), commit(n + 1), 1.0, **options).exit_code == 0
        loads.append(len(project.machine.started))
    assert loads == [8, 4, 4]
    assert project.file.exists() == has_file


def test_against_a_saved_baseline_the_drift_is_what_the_history_shows(project, tmp_path):
    project.gate(commit(0), commit(1), 1.0, out=tmp_path / "release")
    project.costs["slow"] = 1.12

    def against_the_release(**options):
        return api.gate(tmp_path / "release", project.line("slow"), **options)

    assert against_the_release().outcome == "inconclusive"
    assert len(project.machine.started) < 8 + 12  # more loads could not have settled it
    for n in range(1, 5):
        project.gate(commit(n), commit(n + 1), 1.0)
    assert against_the_release(history=project.file, drift=10).outcome == "inconclusive"
    result = against_the_release(history=project.file)
    assert check(result, "gen_tps")["outcome"] == "regression"
    assert "as its earlier gates show" in result.to_dict()["gate"]["warnings"][0]


def test_a_slowdown_at_the_tolerance_ends_at_the_cap(project):
    project.machine.process_spread = 0.02
    began = project.machine.now
    result = project.gate(commit(0), commit(1), 1 / 0.95)
    assert result.outcome == "inconclusive"
    assert 30 <= len(project.machine.started) <= 50 and project.machine.now - began < 50 * 1.5 * 15


def test_the_label_is_the_commit_or_else_the_build(project, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for variable in ("GITHUB_SHA", "CI_COMMIT_SHA"):
        monkeypatch.delenv(variable, raising=False)

    def label():
        return project.gate(commit(0), commit(1), 1.0, label=None).to_dict()["gate"]["label"]

    assert label() == commit(1)
    project.machine.facts = lambda facts: Facts(build=6191)
    assert label() == "6191"
    monkeypatch.setenv("GITHUB_SHA", "1234567890" * 4)
    assert label() == "1234567"


def test_a_history_holds_nothing_private(machine, tiny_model, tmp_path):
    profile = tmp_path / "acme-merger.toml"
    profile.write_text('prompt = "Draft the Acme merger for Zelda"\ngen_tokens = 16\n')
    line = f"ACME_HOME=/srv/zelda llama-server -m '{tiny_model}' --api-key {SECRET} --lora /srv/zelda/acme.gguf"
    api.gate(line, line, profile=profile, history=tmp_path / "h", label=f"run --api-key {SECRET}")
    text = (tmp_path / "h").read_text()
    assert not re.search(f"(?i)acme|zelda|{SECRET}|{re.escape(tmp_path.parent.name)}", text)
    assert len(text) < 3000 and len(json.loads(text)["candidate"]["processes"]) == 4


def test_a_damaged_history_is_named_and_added_to(project):
    for n in range(2):
        project.gate(commit(n), commit(n + 1), 1.0)
    ours, theirs = project.file.read_text().splitlines(keepends=True)
    damaged = f"<<<<<<< HEAD\n{ours}=======\n{theirs}>>>>>>> other\n{theirs[:40]}"
    project.file.write_text(damaged)
    warnings = " ".join(project.gate(commit(2), commit(3), 1.0).to_dict()["gate"]["warnings"])
    assert "lines 1, 3, 5: a merge" in warnings and "line 6: cut short" in warnings
    assert project.file.read_text().startswith(damaged)
    assert len(api.history(project.file).to_dict()["series"][0]["points"]) == 3


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--label", "x"], "Add --history FILE"),
        (["--history", "notes.txt"], "something else than a history"),
        (["--history", "notes.txt/h"], "cannot write a history"),
        (["--history", "gate/slices.jsonl"], "is an input of this gate"),
        (["--history", "h", "--label", " "], "--label takes"),
        (["--history", "h", "--junit", "h"], "would be lost"),
    ],
)
def test_what_would_be_lost_is_refused_before_anything_runs(tmp_path, monkeypatch, flags, said):
    monkeypatch.chdir(tmp_path)
    folder = saved(tmp_path / "gate", scripted(8))
    (tmp_path / "notes.txt").write_text("mine")
    done = invoked("gate", "--baseline", folder, "--candidate", folder, *flags)
    assert done.exit_code == 2 and said in done.stderr
    assert (tmp_path / "notes.txt").read_text() == "mine" and not (tmp_path / "h").exists()


def test_a_job_that_is_judged_again_is_kept_once(tmp_path):
    folder = saved(tmp_path / "gate", scripted(slower=1.04))
    for _ in range(2):
        done = gate_command(folder, folder, "--baseline-run", "baseline", "--history", tmp_path / "h")
        assert done.returncode == 0, done.stdout + done.stderr
    assert len((tmp_path / "h").read_text().splitlines()) == 1
