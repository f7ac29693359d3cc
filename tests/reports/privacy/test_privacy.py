import io
import shlex
import string
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from perfdoctor import api
from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.logs.read import read_log
from perfdoctor.record.facts import Said
from perfdoctor.record.recording import Recording, Run
from perfdoctor.record.scrub import map_text
from perfdoctor.record.store import open_recording
from perfdoctor.reports.privacy.redaction import private
from tests.reports.outputs import figures_and_findings, unpacked, written
from tests.reports.privacy.markers import DATE, HEX, PHONE, PIN, found_in
from tests.reports.scripted import comparison

# "zq" keeps a planted value from being a word that a report holds anyway.
NAMES = st.text(string.ascii_lowercase, min_size=2, max_size=8).map("zq{}".format)
KEYS = st.text(string.ascii_letters + string.digits + "-_+/.", min_size=4, max_size=30).map("zQ{}7".format)
HOMES = st.sampled_from(["/home/{}/", "/Users/{}/", "C:\\Users\\{}\\", "C:\\\\Users\\\\{}\\\\", "/var/home/{}/"])
ADDRESSES = st.ip_addresses(network="10.0.0.0/8") | st.ip_addresses(network="2001:db8::/32")


def plant(recording, user, host, keys, home, address, uuid, prompt):
    home = home.format(user)
    where = f"[{address}]" if address.version == 6 else address
    lines = [
        f"{user}@{host}:~/llama.cpp$ HF_TOKEN={keys[0]} ./llama-server -hft {keys[1]}",
        f"srv log_server_r: request: POST /v1/completions {address} 200",
        f"ggml_cuda_init: found GPU-{uuid} on {host}, owned by {user.upper()}",
        f'srv log_server_r: request: {{"prompt": "{prompt}", "api_key": "{keys[2]}"}}',
        f"common_download: GET https://{user}:{keys[3]}@{host}.example.net/m.gguf?token={keys[4]}",
        f"error: the key {keys[5]} was refused after: {prompt}",
        f"llama_lora: loading /data/{user}x/lora.gguf and D:\\{user}y\\lora.gguf",
    ]
    text = " | ".join(lines)
    native, binding = recording.runs[:2]
    native.command += f" --api-key {keys[5]} --host {address} --rpc {host}:50052 -p {shlex.quote(prompt)}"
    recording.invocation = shlex.join(["perfdoctor", "compare", "--run", native.command, "--run", f"http://{where}:80"])
    recording.model.path = recording.model.shards[0] = home + "story.gguf"
    recording.profile.prompt, recording.profile.description = prompt, text
    recording.profile.request = {"api_key": keys[6]}
    recording.host.gpu_note = recording.experiments[0].reason = text
    recording.notes.append(text)
    binding.python_profile.stacks[f"main ({home}app.py);decode"] = 30
    for run in (native, binding):
        run.log += "\n".join(lines)
        run.facts.library = home + "lib/libllama.so"
        run.facts.said += [Said(line) for line in lines]
        run.facts.quotes = {"n_threads": lines, "mlock": lines}
    native.facts.command = native.command
    native.facts.env = {"LLAMA_API_KEY": keys[7], "CUDA_VISIBLE_DEVICES": f"GPU-{uuid}", "LLAMA_ARG_HOST": host}
    native.facts.other = {"--system-prompt": prompt[::-1], "hf_token": keys[8]}
    recording.runs.append(Run(f"{user}'s {host}", "endpoint", f"http://{host}:80", "failed", text, lines))
    for item in (native, *recording.slices, *recording.samples):
        field = "name" if item is native else "run"
        setattr(
            item, field, map_text(getattr(item, field), lambda name: f"{host} native" if name == "native" else name)
        )


@settings(max_examples=12, phases=[Phase.generate])  # shrinking whole reports takes minutes
@given(NAMES, NAMES, st.lists(KEYS, min_size=9, max_size=9), HOMES, ADDRESSES, st.uuids(), st.lists(NAMES, min_size=4))
def test_nothing_planted_reaches_any_output(tmp_path_factory, user, host, keys, home, address, uuid, words):
    recording, host, prompt = comparison(), host + "-box", " ".join(words)
    plant(recording, user, host, keys, home, address, uuid, prompt)
    folder = tmp_path_factory.mktemp("planted")
    before = figures_and_findings(diagnose(recording))

    attachment = written(recording, folder, ".zip")

    files = unpacked(attachment)
    assert {"report.html", "issue.md", "samples.csv"} <= set(files)
    for name, text in files.items():
        for planted in ("zq", "qz", str(address), str(uuid)):
            assert planted not in (name + text).lower(), name
    assert "Tiny Story" in files["issue.md"] and "Q8_0" in files["issue.md"]
    assert before[2] and figures_and_findings(diagnose(open_recording(attachment))) == before
    assert not any(key in (folder / "recording" / "recording.json").read_text() for key in keys)


@pytest.mark.parametrize("suffix", [".md", ".html"])
def test_single_files_are_private_and_say_so(tmp_path, capsys, suffix):
    recording = comparison()
    recording.runs[0].command += " --api-key hunter22 --lora /home/zqann/a.gguf"
    text = written(recording, tmp_path, suffix).read_text(encoding="utf-8")
    assert ("~/a.gguf" if suffix == ".md" else "/home/USER/a.gguf") in text
    assert "hunter22" not in text and "zqann" not in text
    said = capsys.readouterr().out
    assert "keys, tokens and passwords" in said and "user names and home folders" in said


@pytest.mark.parametrize(("user", "host"), [("root", "user"), ("llama", "cpu"), ("failed", "mlock")])
def test_names_that_are_also_words_change_no_finding(monkeypatch, user, host):
    monkeypatch.setenv("LOGNAME", user)
    recording = comparison()
    recording.runs[0].log += f"{user}@{host}:~$ llama-server -m /home/{user}/story.gguf\n"
    shown, _ = private(recording)
    assert "\nllama-server -m /home/USER/story.gguf\n" in shown.runs[0].log
    assert [run.command for run in shown.runs] == [run.command for run in recording.runs]
    before = diagnose(recording)
    assert "mlock-failed" in [finding.cause for finding in before.findings]
    assert figures_and_findings(diagnose(shown)) == figures_and_findings(before)


def test_names_in_a_log_from_another_machine():
    log = (
        "zqann@zqbox:~$ ./llama-cli -m /scratch/zqann/m.gguf -t 4 -p 'my diary for today'\n"
        "llama_model_loader: loaded meta data with 2 key-value pairs and 9 tensors from /scratch/zqann/m.gguf\n"
        "my diary for today was about zqbob\n"
        "system_info: n_threads = 4 / 8 | AVX = 1 | AVX2 = 1 |\n"
    )
    recording = Recording("logs", runs=read_log(io.BytesIO(log.encode()), "pasted.log"))
    shown = repr(private(recording)[0])
    assert "n_threads = 4" in shown and "zq" not in shown and "diary" not in shown


def test_nothing_is_said_to_be_private_only_if_the_copy_is_the_same():
    recording = comparison()
    recording.runs[1].python_profile = None
    assert private(recording) == (recording, [])
    for change in (
        {"command": "http://127.0.0.1:8080/v1?a=1"},
        {"log": "main: model loaded, for Max\n"},
        {"last_lines": ["for Max"]},
        {"reason": "for Max"},
    ):
        assert private(replace(recording, runs=[replace(recording.runs[0], **change), *recording.runs[1:]]))[1], change


def test_a_report_of_a_report_keeps_different_values_apart():
    runs = [Run("a", "llama-server", "llama-server --alias TEXT"), Run("b", "llama-server", "llama-server --alias max")]
    shown = private(Recording(runs=runs))[0]
    assert [run.command for run in shown.runs] == ["llama-server --alias TEXT", "llama-server --alias TEXT2"]
    assert private(shown)[0] == shown


def test_an_attachment_of_the_first_release_loses_what_that_let_through(tmp_path):
    """It was made from a log with a table and an engine's lines in the answer, and a secret in a flag."""
    stored = Path(__file__).with_name("attachment-0.1.0.zip")
    assert {PHONE, PIN, DATE, HEX[:8]} <= set(found_in("".join(unpacked(stored).values())))
    files = unpacked(api.report(stored, output=tmp_path / "again.zip").path)
    assert not found_in("".join(files.values()))
    assert "threads-too-few" in files["summary.txt"]


def test_a_home_outside_the_usual_place_is_listed_as_removed(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "quillon"))
    recording = comparison()
    recording.runs[0].command = f"llama-server -m {tmp_path / 'quillon' / 'm.gguf'}"
    shown, removed = private(recording)
    assert "/home/USER" in shown.runs[0].command and "quillon" not in shown.runs[0].command
    assert any("home folders" in line for line in removed)


def test_a_folder_from_another_machine_goes_and_the_findings_stay():
    log = (
        "llama_model_loader: loaded meta data with 2 key-value pairs and 9 tensors from /mnt/d/zqann/m.gguf\n"
        "llama_print_timings: load time = 250000.00 ms\n"
    )
    recording = Recording("logs", runs=read_log(io.BytesIO(log.encode()), "pasted.log"))
    shown, removed = private(recording)
    assert "zqann" not in repr(shown) and any("FOLDER" in line for line in removed)
    assert figures_and_findings(diagnose(shown)) == figures_and_findings(diagnose(recording))
