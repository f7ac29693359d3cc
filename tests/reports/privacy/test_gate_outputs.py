"""CI output is often public, also that of a gate which never got to measure."""

import pytest

from perfdoctor.gate.report import failure_report, gate_report
from perfdoctor.gate.rules import Rules
from perfdoctor.reports.ci.outputs import Outputs
from perfdoctor.reports.ci.terminal import aside
from tests.gate.scripted import scripted
from tests.reports.privacy.markers import CARD, DATE, HEX, MARK, PIN, found_in

URL = f"http://{MARK}.example/{HEX}/v1?session={CARD}#{DATE}"


def published(report, folder, capsys):
    outputs = Outputs(False, True, *(folder / name for name in ("a.json", "a.xml", "a.md", "b.json")))
    outputs.print(report, 1)
    outputs.write(report, 1)
    return "".join([*capsys.readouterr(), *(path.read_text("utf-8") for path in folder.iterdir())])


def test_flags_and_urls_of_the_sides(tmp_path, capsys):
    recording = scripted(8)
    baseline, candidate = recording.runs
    baseline.command, candidate.command = URL, f"ACCOUNT={PIN} llama-server -t 2 --alias {HEX} --born {DATE}"
    candidate.facts.command, candidate.facts.other = candidate.command, {"--born": DATE, "--account": PIN}
    warning = f"The sides ran different models: {MARK} {CARD}."
    text = published(gate_report(recording, Rules(), 1.0, known=[warning]), tmp_path, capsys)
    assert "llama-server -t 2 --alias TEXT" in text and "different models" in text and not found_in(text)


@pytest.mark.parametrize(
    ("reason", "kept"),
    [
        (f"there is no process {HEX}", "there is no process"),
        (f"/data/{PIN}/a.zip does not exist. Give a log, a recording, or - to read standard input.", "does not exist"),
        (f"it failed with ValueError: {CARD} at {URL}", "it failed with ValueError"),
    ],
)
def test_a_gate_that_could_not_start(reason, kept, tmp_path, capsys):
    text = published(failure_report("set-up", reason), tmp_path, capsys)
    assert kept in text and not found_in(text)


def test_a_message_in_the_jobs_log(capsys):
    aside(f"perfdoctor: {URL} does not answer. See /home/{MARK}/run.log")
    assert capsys.readouterr().err == "perfdoctor: http://HOST/TEXT2/v1 does not answer. See /home/USER/run.log\n"
