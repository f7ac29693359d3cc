import shutil

import pytest

from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import Facts
from perfdoctor.record.store import Writer, open_recording


def sampler_costs(facts):
    return 16.0 if facts.top_k == 0 else 4.0


def test_what_the_budget_left_out_is_listed_and_resumed(machine, compare, tmp_path):
    machine.token_ms, machine.load_seconds = sampler_costs, 5
    first = compare("--top-k 0", flags=["--budget", 12, "--out", tmp_path])
    (left,) = first["left_out"]
    assert left["cause"] == "top-k-disabled"
    assert left["cost_seconds"] > machine.load_seconds

    second = compare(flags=["--resume", tmp_path])
    assert not second["left_out"]
    assert second["findings"][0]["status"] == "confirmed"
    assert second["runs"][0]["slices"] > first["runs"][0]["slices"]


def test_a_settled_experiment_is_not_made_again(machine, compare, tmp_path):
    machine.token_ms = sampler_costs
    compare("--top-k 0", flags=["--out", tmp_path])
    stage = open_recording(tmp_path).experiments[0].stage
    before = [piece for piece in open_recording(tmp_path).slices if piece.stage == stage]
    result = compare(flags=["--resume", tmp_path])
    assert [piece for piece in open_recording(tmp_path).slices if piece.stage == stage] == before
    assert len(result["fixed"]) == 1


def test_runs_that_cannot_be_up_together_are_joined_and_called_unpaired(machine, compare, tmp_path):
    machine.token_ms = sampler_costs
    compare("", flags=["--no-experiments", "--out", tmp_path])
    result = compare("--top-k 0", flags=["--no-experiments", "--resume", tmp_path])
    assert [run["name"] for run in result["runs"]] == ["llama-server", "llama-server #2"]
    assert not result["comparisons"][0]["paired"]
    assert any(note.startswith("Unpaired") for note in result["notes"])


def test_a_recording_from_elsewhere_runs_nothing_by_itself(machine, compare, tmp_path):
    compare("", flags=["--no-experiments", "--out", tmp_path / "mine"])
    shutil.copytree(tmp_path / "mine", tmp_path / "theirs")
    machine.started.clear()
    with pytest.raises(UserError, match="never run from a recording"):
        compare(flags=["--resume", tmp_path / "theirs"])
    assert not machine.started


def test_a_change_written_into_a_recording_is_never_applied(machine, compare, tmp_path):
    machine.token_ms = sampler_costs
    compare("--top-k 0", flags=["--out", tmp_path])
    recording = open_recording(tmp_path)
    for experiment in recording.experiments:
        experiment.change = Change(wrapper=["planted"])
    Writer(tmp_path, recording).close()
    compare(flags=["--resume", tmp_path])
    assert not any(command.wrapper for command in machine.started)


def test_a_key_is_kept_nowhere(compare, tmp_path, data_folder):
    compare("--api-key hunter2-hunter2", flags=["--no-experiments", "--out", tmp_path])
    files = [path for folder in (tmp_path, data_folder) for path in folder.rglob("*") if path.is_file()]
    assert files
    assert not any(b"hunter2" in path.read_bytes() for path in files)
    with pytest.raises(UserError, match="Repeat the command"):
        compare(flags=["--resume", tmp_path])


def test_another_workload_is_refused(compare, tmp_path):
    compare("", flags=["--no-experiments", "--out", tmp_path])
    with pytest.raises(UserError, match="--profile quick"):
        compare("", flags=["--resume", tmp_path, "--profile", "long-prompt"])


def test_slices_of_two_builds_are_never_pooled(machine, compare, tmp_path):
    machine.facts = lambda facts: Facts(build=6191)
    compare("", flags=["--no-experiments", "--out", tmp_path])
    machine.facts = lambda facts: Facts(build=9222)
    with pytest.raises(UserError, match="another build"):
        compare(flags=["--resume", tmp_path])
    assert open_recording(tmp_path).runs[0].facts.build == 6191


def test_a_bare_resume_finds_the_time_for_slow_loads_and_keeps_them_apart(machine, compare, tmp_path):
    machine.token_ms, machine.load_seconds = lambda facts: 10 * sampler_costs(facts), 180
    assert compare("", "--top-k 0", flags=["--one-at-a-time", "--budget", 400, "--out", tmp_path])["left_out"]
    assert compare(flags=["--resume", tmp_path])["findings"][0]["status"] == "confirmed"
    assert machine.most_loaded == 1


def test_slow_loads_go_to_the_experiments_that_wait(machine, compare, tmp_path):
    machine.token_ms, machine.load_seconds = lambda facts: 320 / facts.n_threads, 180
    first = compare("", "-t 2", flags=["--budget", 400, "--out", tmp_path])
    assert "threads-too-few" in [left["cause"] for left in first["left_out"]]

    second = compare(flags=["--resume", tmp_path])
    assert (second["findings"][0]["cause"], second["findings"][0]["status"]) == ("threads-too-few", "confirmed")
    assert [run["slices"] for run in second["runs"]] == [run["slices"] for run in first["runs"]]
