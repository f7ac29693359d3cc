import csv
import io
import json
import random
import subprocess
import sys

import pytest

from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.cli.report import report
from perfdoctor.record.errors import UserError
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Recording, Run
from perfdoctor.record.store import Writer, open_recording, remember_latest
from perfdoctor.reports.issue.bundle import as_bundle
from perfdoctor.reports.json_output import as_json
from tests.reports.outputs import figures_and_findings, unpacked, written
from tests.reports.scripted import MLOCK, comparison


def test_an_attachment_gives_the_same_result(tmp_path, capsys):
    recording = comparison(gpus=1)
    attachment = written(recording, tmp_path, ".zip")
    command = [sys.executable, "-m", "perfdoctor", "diagnose", str(attachment), "--json"]
    again = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    files = unpacked(attachment)
    assert again == as_json(diagnose(recording)) == json.loads(files["result.json"])
    assert files["logs/2-binding.log"].startswith(MLOCK)
    assert "main;serve;detokenize 25\n" in files["python/2-binding.folded"]
    assert "0123abcd" in files["environment.txt"] and recording.invocation in files["README.txt"]
    said = capsys.readouterr().out
    assert all(name in said for name in files)


def test_run_names_are_neither_paths_nor_formulas(tmp_path):
    recording = comparison(gpus=2)
    name = recording.runs[0].name = "+/../../x"
    for item in recording.slices + recording.samples:
        item.run = name if item.run == "native" else item.run
    files = unpacked(written(recording, tmp_path, ".zip"))
    rows = list(csv.DictReader(io.StringIO(files["samples.csv"])))
    assert "logs/1-x.log" in files
    assert len(rows) == len(recording.samples) and rows[0]["run"] == "'" + name
    assert float(rows[0]["gpu1_busy"]) == pytest.approx(recording.samples[0].gpus[1].busy, abs=1e-3)


def test_a_large_recording_is_trimmed_and_keeps_its_findings(tmp_path):
    recording = comparison(cpus=96, blocks=40)
    recording.runs[0].log = "first\n" + random.Random(0).randbytes(400_000).hex("\n", 40) + "\nlast\n"
    result = diagnose(recording)
    bundle = as_bundle(recording, result, [], limit=200_000)
    (tmp_path / "small.zip").write_bytes(bundle.content)
    back = open_recording(tmp_path / "small.zip")
    assert len(bundle.content) <= 200_000 and len(back.samples) < len(recording.samples)
    assert len(bundle.trimmed) == 2 and all(
        cut in unpacked(tmp_path / "small.zip")["README.txt"] for cut in bundle.trimmed
    )
    assert back.runs[0].log.startswith("first\n") and back.runs[0].log.endswith("\nlast\n")
    assert figures_and_findings(diagnose(back)) == figures_and_findings(result)
    assert diagnose(back).runs[0].cpu_per_core == pytest.approx(result.runs[0].cpu_per_core)


def test_what_cannot_be_trimmed_is_refused():
    recording = comparison()
    with pytest.raises(UserError, match="--budget"):
        as_bundle(recording, diagnose(recording), [], limit=1000)


def test_a_failed_or_empty_recording_is_reported(tmp_path):
    failed = Run("a", "llama-cli", "llama-cli -m m.gguf", "failed", "it ran out of memory", ["error: out of memory"])
    files = unpacked(written(Recording(runs=[failed]), tmp_path / "failed", ".zip"))
    assert all("it ran out of memory" in files[name] for name in ("summary.txt", "report.html", "issue.md"))
    assert files["logs/1-a.log"] == "error: out of memory"
    assert "Nothing was run" in unpacked(written(Recording(), tmp_path / "empty", ".zip"))["issue.md"]


def test_the_latest_recording_is_the_default(tmp_path):
    with pytest.raises(UserError, match="no recording yet"):
        report(tmp_path / "a.md")
    Writer(tmp_path / "mesure é", comparison()).close()
    remember_latest(tmp_path / "mesure é")
    report(tmp_path / "new folder" / "a.MD")
    assert "Tiny Story" in (tmp_path / "new folder" / "a.MD").read_text(encoding="utf-8")


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(UserError, match=r"\.zip, \.md or \.html"):
        report(tmp_path / "a.pdf")
    with pytest.raises(UserError, match="llama-cpp-python"):
        report(tmp_path / "a.md", form="vllm")
    (tmp_path / "notes.txt").write_text("milk, eggs")
    with pytest.raises(UserError, match="neither a recording nor a log"):
        report(tmp_path / "a.md", tmp_path / "notes.txt")
    (tmp_path / "report.md").mkdir()
    with pytest.raises(UserError, match="another --output"):
        written(comparison(), tmp_path, ".md")


def test_a_watched_clients_profile_is_attached(tmp_path):
    recording = Recording("watch", runs=[Run("client-1", "endpoint", profile=Profile(request={"top_k": 0}))])
    assert "top_k = 0" in unpacked(written(recording, tmp_path, ".zip"))["profiles/1-client-1.toml"]


def test_a_log_comes_from_a_pipe_and_is_never_written_over(tmp_path):
    log = "llama_print_timings: eval time = 100.00 ms / 2 runs (50.00 ms per token, 20.00 tokens per second)\n"
    command = [sys.executable, "-m", "perfdoctor", "report", "-", "--output", tmp_path / "a.md"]
    assert subprocess.run(command, input=log.encode(), capture_output=True).returncode == 0
    assert "unreliable" in (tmp_path / "a.md").read_text(encoding="utf-8")
    with pytest.raises(UserError, match="is the input"):
        report(tmp_path / "a.md", tmp_path / "a.md")
