"""The gate on real engines. Nothing here depends on their speed: verdicts on that are tested on scripted times."""

import json
import shlex
import shutil
import sys

import pytest

from perfdoctor.demo.install import programs_in
from tests.gate.command import checks, gate

pytestmark = pytest.mark.engines


def server(folder, model, *flags):
    return shlex.join([str(folder / "llama-server"), "-m", str(model), "-t", "1", "-c", "1024", *flags])


def test_a_real_regression_is_caught_and_explained(matched, model, tmp_path):
    """The regression is in memory, which a longer context takes however fast or busy the machine is."""
    programs = programs_in(matched)
    worse = server(programs, model, "-c", "65536", "--top-k", "0")
    done = gate(server(programs, model), worse, "--budget", 3, "--json", "--out", tmp_path / "gate")
    document = json.loads(done.stdout)
    assert done.returncode == 1, done.stderr
    memory = checks(done)["peak_memory_mib"]
    assert memory["outcome"] == "regression" and memory["comparison"]["ratio"] > 1.5
    assert checks(done)["gen_tps"]["comparison"]["paired"]
    assert "top-k-disabled" in document["gate"]["new_findings"]
    assert {"n_ctx", "top_k"} <= {difference["name"] for difference in document["differences"]}
    assert not any("libllama" in warning for warning in document["gate"]["warnings"])

    # A floor so low that any server which answers clears it.
    again = gate(tmp_path / "gate", server(programs, model), "--budget", 3, "--min-ratio", 1e-6, "--json")
    assert again.returncode == 0, again.stdout + again.stderr
    assert not checks(again)["min-ratio"]["comparison"]["paired"]


@pytest.mark.skipif(sys.platform != "linux", reason="the copy finds its library through the Linux loader")
def test_two_builds_on_one_library_are_warned_of(matched, tiny_model, tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy(matched / "bin" / "llama-server", tmp_path / "bin")
    (tmp_path / "lib").symlink_to(matched / "lib")
    done = gate(server(matched / "bin", tiny_model), server(tmp_path / "bin", tiny_model), "--budget", 2, "--json")
    verdict = json.loads(done.stdout)["gate"]
    assert "libllama" in verdict["libraries"]["candidate"]
    assert any("same libllama" in warning for warning in verdict["warnings"])
