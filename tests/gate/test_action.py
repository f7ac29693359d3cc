"""The GitHub Action and the examples. The Action's script is run in bash; no runner of GitHub's is involved."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from perfdoctor.demo.install import install, programs_in
from tests.gate.command import saved
from tests.gate.scripted import scripted

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text(encoding="utf-8"))
GITLAB = yaml.safe_load((ROOT / "docs/examples/gitlab-ci.yml").read_text(encoding="utf-8"))
SCRIPTS = [step["run"] for step in ACTION["runs"]["steps"] if "run" in step]


@pytest.fixture(scope="module")
def linters():
    prefix = install("linters", ["actionlint", "shellcheck"])
    path = os.pathsep.join(map(str, [programs_in(prefix), prefix / "bin", prefix]))
    return {name: shutil.which(name, path=path) for name in ("actionlint", "shellcheck")}


def test_no_expression_is_pasted_into_a_script():
    assert len(SCRIPTS) == 2 and not any("${{" in script for script in SCRIPTS)


@pytest.mark.engines
def test_actionlint_accepts_the_example_and_its_use_of_the_action(linters, tmp_path):
    for folder in (".git", ".github/workflows", "perfdoctor"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", tmp_path / "perfdoctor")
    example = (ROOT / "docs/examples/github-workflow.yml").read_text(encoding="utf-8")

    def complaints(text):
        (tmp_path / ".github/workflows/performance.yml").write_text(text, encoding="utf-8")
        command = [linters["actionlint"], "-shellcheck", linters["shellcheck"]]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        return done.stdout + done.stderr

    assert complaints(example) == ""
    assert "fail-when" in complaints(example.replace("fail-on:", "fail-when:"))


@pytest.mark.engines
def test_shellcheck_accepts_the_scripts(linters):
    for script in [*SCRIPTS, "\n".join(GITLAB["performance"]["script"])]:
        done = subprocess.run([linters["shellcheck"], "--shell=bash", "-"], input=script.encode(), capture_output=True)
        assert done.returncode == 0, done.stdout.decode()


@pytest.mark.skipif(sys.platform == "win32", reason="the bash on a Windows PATH may be WSL's")
def test_the_actions_script_gives_the_verdict_and_keeps_inputs_as_text(tmp_path):
    folder = saved(tmp_path / "$(touch ran) `touch ran`", scripted(slower=1.2))
    inputs = {name: spec.get("default", str(folder)) for name, spec in ACTION["inputs"].items()}
    inputs |= {"arguments": "--baseline-run\nbaseline\n", "tolerance": "generation=8,memory=off"}
    values = {f"${{{{ inputs.{name} }}}}": value for name, value in inputs.items()}
    values["${{ steps.install.outputs.python }}"] = sys.executable
    step = ACTION["runs"]["steps"][-1]
    env = {name: values[expression] for name, expression in step["env"].items()}
    env |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary"}

    command = ["bash", "-e", "-o", "pipefail", "-c", step["run"]]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | env, capture_output=True, encoding="utf-8")

    outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
    assert (done.returncode, outputs["outcome"]) == (1, "regression"), done.stderr
    assert set(outputs) == set(ACTION["outputs"])
    assert "::error title=perfdoctor gate::" in done.stdout
    assert "limit 8% slower" in (tmp_path / "summary").read_text(encoding="utf-8")
    assert sorted(os.listdir(outputs["reports"])) == ["benchmark.json", "gate.json", "junit.xml", "summary.md"]
    assert not (tmp_path / "ran").exists()
