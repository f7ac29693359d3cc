"""Saved recordings as sides, and the command's exit codes."""

import json
import sys

import pytest

from perfdoctor import api
from perfdoctor.gate.decision import decide
from perfdoctor.gate.measuring import measure_gate
from perfdoctor.gate.rules import Rules
from perfdoctor.gate.saved import different_models, pick_run
from perfdoctor.gate.sides import read_sides, two_builds
from perfdoctor.measure.plan import Plan
from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.host import Gpu
from perfdoctor.record.profile import Profile
from perfdoctor.settings.parsing.line import parse_run
from tests.gate.command import checks, gate, saved
from tests.gate.scripted import scripted


def measured(folder, old, new, allow_mismatch=False):
    given = {"baseline": str(saved(folder / "old", old)), "candidate": str(saved(folder / "new é", new))}
    sides = read_sides(given, dict.fromkeys(given), None, None, Change())
    return measure_gate(sides, Plan("gate", {}, Profile()), Rules(), allow_mismatch)


@pytest.mark.parametrize(("slower", "outcome"), [(1.0, "passed"), (1.12, "inconclusive"), (1.4, "regression")])
def test_drift_is_allowed_for(tmp_path, slower, outcome):
    verdict = decide(measured(tmp_path, scripted(300), scripted(300, slower=slower, seed=1)).recording, Rules(), 60)
    seen = next(check.comparison for check in verdict.checks if check.name == "gen_tps")
    assert verdict.outcome == outcome
    assert not seen.paired and seen.high / seen.low > 1.2


@pytest.mark.parametrize(
    ("part", "name", "value", "said"),
    [
        ("model", "fingerprint", "f2", "the model"),
        ("profile", "depth", 4096, "depth of the profile"),
        ("profile", "request", {"top_k": 0}, "request of the profile"),
        ("host", "cpu_name", "Other 1", "Other 1"),
        ("host", "cpu_quota", 1.5, "cpu_quota"),
        ("host", "gpus", [Gpu("nvidia", name="Card 5")], "Card 5"),
    ],
)
def test_what_is_not_comparable_is_refused(tmp_path, part, name, value, said):
    other = scripted(8)
    setattr(getattr(other, part), name, value)
    with pytest.raises(UserError, match=said):
        measured(tmp_path, scripted(8), other)
    assert said in measured(tmp_path, scripted(8), other, allow_mismatch=True).warnings[0]


def test_a_urls_name_for_a_model_is_compared_only_with_another_urls():
    old, new = scripted(1).runs
    old.facts.model_name, new.facts.model_name, new.engine = "Small Instruct", "/models/small.gguf", "endpoint"
    assert different_models(old, new) is None
    old.facts.model_name, old.engine = "D:\\small.gguf", "endpoint"
    assert different_models(old, new) is None
    old.facts.model_name = "large.gguf"
    assert different_models(old, new) == "large.gguf against small.gguf"


def test_a_run_is_picked_only_when_there_is_no_doubt():
    recording = scripted(2)
    assert pick_run(recording, "baseline", None, None).name == "candidate"
    recording.kind = "compare"
    with pytest.raises(UserError, match="--baseline-run"):
        pick_run(recording, "baseline", None, "llama-server")
    recording.runs[0].engine = "python"
    assert pick_run(recording, "baseline", None, "python") is recording.runs[0]
    with pytest.raises(UserError, match="nothing timed"):
        pick_run(scripted(0), "baseline", None, None)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("old/llama-server", "new/llama-server", True),
        ("old/llama-server", "old/llama-server -t 2", False),
        ("old/llama-server", "old/llama-cli", False),
        ("old/llama-server", "LD_LIBRARY_PATH=new old/llama-server", True),
        ("a/bin/python -m llama_cpp.server", "b/bin/python -m llama_cpp.server", True),
    ],
)
def test_which_sides_should_have_libraries_of_their_own(old, new, expected):
    assert two_builds(parse_run(old), parse_run(new)) == expected


def test_a_recorded_gate_is_judged_again_in_pairs(tmp_path):
    folder = saved(tmp_path / "gate", scripted(slower=1.1))
    done = gate(folder, folder, "--baseline-run", "baseline", "--json")
    document = json.loads(done.stdout)
    assert (done.returncode, document["gate"]["outcome"], document["schema"]) == (1, "regression", 1)
    assert checks(done)["gen_tps"]["comparison"]["paired"]
    assert checks(done)["gen_tps"]["comparison"] in document["comparisons"]
    assert gate(folder, folder, "--baseline-run", "baseline", "--tolerance", "12").returncode == 0


def test_bad_input_is_no_verdict_and_still_reaches_ci(tmp_path):
    folder = saved(tmp_path / "gate", scripted(8))
    done = gate(folder, folder, "--tolerance", "lots", "--junit", tmp_path / "new" / "gate.xml")
    assert done.returncode == 2 and "'lots' is not a percentage" in done.stderr
    assert 'errors="1"' in (tmp_path / "new" / "gate.xml").read_text()


def test_bisection_skips_a_commit_that_did_not_build_and_stops_on_a_bad_set_up(tmp_path):
    folder = saved(tmp_path / "gate", scripted(8))
    assert gate(folder, folder, "--bisect", "--min-ratio", "80").returncode == 128
    assert gate(folder, folder, "--bisect", "--misspelt").returncode == 128
    unbuilt = f"'{tmp_path / 'llama-server'}' -hf owner/model"
    assert gate(folder, unbuilt, "--bisect", "--allow-mismatch").returncode == 125


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_report_that_cannot_be_written_is_named_and_the_others_are_written(tmp_path):
    folder = saved(tmp_path / "gate", scripted(8))
    done = gate(folder, folder, "--junit", "/dev/full", "--markdown", tmp_path / "gate.md")
    assert done.returncode == 2 and "cannot write /dev/full" in done.stderr
    assert (tmp_path / "gate.md").exists()


def test_out_is_written_when_both_sides_are_saved(tmp_path):
    folder = saved(tmp_path / "gate", scripted(slower=1.1))
    assert api.gate(folder, folder, baseline_run="baseline", out=tmp_path / "again").folder == tmp_path / "again"
    assert api.gate(tmp_path / "again", tmp_path / "again", baseline_run="baseline").outcome == "regression"
