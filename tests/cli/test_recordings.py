"""`list`, `latest` and the table of runs."""

import csv
import gzip
import json
import shutil
from pathlib import Path

import pytest

from perfdoctor import api
from perfdoctor.record.errors import UserError
from perfdoctor.record.store import latest_folder, open_recording, remember_latest
from tests.cli.running import invoked
from tests.gate.command import saved
from tests.gate.scripted import scripted
from tests.logs.samples import HERE
from tests.reports.schema import valid
from tests.reports.scripted import comparison

LOG = HERE / "written" / "cuda-server-2025.log"
QUICK = ["--no-experiments", "--budget", 10]


def listed():
    return valid("list", json.loads(invoked("list", "--json").stdout))["recordings"]


def dated(folder, year):
    recording = comparison(blocks=4)
    recording.created = f"{year}-01-02T03:04:05+00:00"
    return saved(folder, recording)


def test_nothing_to_list():
    assert listed() == [] and "no recording yet" in invoked("list").stdout


def test_newest_first_wherever_they_lie_and_without_those_deleted(data_folder, tmp_path, compare):
    dated(data_folder / "recordings/a", 2001)
    dated(data_folder / "recordings/b", 2000)
    verdict = compare("", flags=[*QUICK, "--out", tmp_path / "mine"])["verdict"]
    invoked("diagnose", LOG, "--out", tmp_path / "gone")
    assert [each["command"] for each in listed()] == ["diagnose", "compare", "compare", "compare"]
    shutil.rmtree(tmp_path / "gone")
    found = [(Path(each["folder"]).name, each["model"]) for each in listed()]
    assert found == [("mine", "tiny.gguf"), ("a", "story.gguf"), ("b", "story.gguf")]
    assert listed()[0]["verdict"] == verdict


@pytest.mark.parametrize(("name", "content"), [("recording.json", "{"), ("slices.jsonl", "[]\n")])
def test_a_damaged_one_spoils_no_other(data_folder, name, content):
    dated(data_folder / "recordings/sound", 2000)
    spoilt = dated(data_folder / "recordings/spoilt", 2001)
    assert all(each["verdict"] for each in listed())
    (spoilt / name).write_text(content)
    (data_folder / "summaries/stray.json").write_text("[1")
    assert [(bool(each["verdict"]), name in (each["error"] or "")) for each in listed()] == [(0, 1), (1, 0)]
    assert "unreadable" in invoked("list").stdout


def test_of_hundreds_only_those_shown_are_read_and_only_once(data_folder, monkeypatch):
    first, opened = dated(data_folder / "recordings/0", 2000), []
    for number in range(1, 200):
        shutil.copytree(first, first.with_name(str(number)))
    monkeypatch.setattr("perfdoctor.api.listing.open_recording", lambda f: opened.append(f) or open_recording(f))
    monkeypatch.setenv("COLUMNS", "80")
    shown = invoked("list").stdout
    assert shown == invoked("list").stdout and len(opened) == 21
    assert shown.count("story.gguf") == 20 and "list --all" in shown
    assert all(len(line) <= 80 for line in shown.splitlines() if "recordings" not in line)


def test_latest_is_diagnosed_reported_and_gated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="no recording yet"):
        invoked("diagnose", "latest")
    remember_latest(saved(tmp_path / "saved", scripted(slower=1.5)))
    assert invoked("diagnose", "latest").stdout == invoked("diagnose", "saved").stdout
    assert "Wrote a.md" in invoked("report", "latest", "-o", "a.md").stdout
    assert invoked("gate", "--baseline", "latest", "--baseline-run", "baseline", "--candidate", "latest").exit_code == 1
    shutil.copy(LOG, "latest")
    assert json.loads(invoked("diagnose", "latest", "--json").stdout)["runs"][0]["engine"] == "log"


def test_latest_is_resumed(compare):
    before, folder = compare("", flags=QUICK), latest_folder()
    after = compare(flags=[*QUICK, "--resume", "latest"])
    assert after["runs"][0]["slices"] > before["runs"][0]["slices"] and latest_folder() == folder


def test_the_table_of_runs_is_private_and_holds_no_formula(tmp_path):
    recording = comparison()
    recording.runs[0].command = "=cmd|' /C calc'!A0 /home/alice/m.gguf"
    recording.runs[0].facts.gpu_layers = -1
    invoked("report", saved(tmp_path / "saved", recording), "-o", tmp_path / "runs.csv")
    with open(tmp_path / "runs.csv", encoding="utf-8", newline="") as file:
        native, binding = csv.DictReader(file)
    assert native["command"].startswith("'=TEXT") and "alice" not in native["command"]
    assert (native["facts.gpu_layers"], binding["facts.gpu_layers"], binding["name"]) == ("-1", "", "binding")
    assert float(native["gen_tps"]) == pytest.approx(250, rel=0.05)


def test_a_packed_log_is_reported(tmp_path):
    (tmp_path / "a.log.gz").write_bytes(gzip.compress(LOG.read_bytes()))
    invoked("report", tmp_path / "a.log.gz", "-o", tmp_path / "runs.csv")
    assert '"a.log.gz","log"' in (tmp_path / "runs.csv").read_text(encoding="utf-8")


def test_a_gate_is_listed_with_its_own_verdict_and_without_its_key(machine, tiny_model):
    machine.first_ms = lambda facts: 400.0 if facts.n_threads == 4 else 40.0
    gated = api.gate("llama-server -t 8 --api-key Kx93hunter2", "llama-server -t 4", tiny_model, budget=20)
    assert [each["verdict"] for each in listed()] == [gated.verdict] and gated.outcome == "regression"
    assert "hunter2" not in json.dumps(listed())
