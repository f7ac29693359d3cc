import io
import shlex
import string

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.logs.read import read_log
from perfdoctor.record.facts import Said
from perfdoctor.record.recording import Recording, Run
from perfdoctor.record.scrub import map_text
from perfdoctor.record.store import open_recording
from perfdoctor.reports.privacy import names as private_names
from perfdoctor.reports.privacy.redaction import private, private_text
from tests.reports.outputs import figures_and_findings, unpacked, written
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


def as_this_machine(monkeypatch, user, host):
    for variable in ("USER", "USERNAME", "LOGNAME"):
        monkeypatch.setenv(variable, user)
    monkeypatch.setattr(private_names.socket, "gethostname", lambda: host)


@pytest.mark.parametrize(
    ("user", "host"),
    [("root", "user"), ("user", "llama"), ("llama", "cpu"), ("a", "server"), ("python", "failed"), ("failed", "mlock")],
)
def test_names_that_are_also_words_change_no_finding(monkeypatch, user, host):
    as_this_machine(monkeypatch, user, host)
    recording = comparison()
    recording.runs[0].log += f"{user}@{host}:~$ llama-server -m /home/{user}/story.gguf\n"
    shown, _ = private(recording)
    assert "\nllama-server -m /home/USER/story.gguf\n" in shown.runs[0].log
    assert [run.command for run in shown.runs] == [run.command for run in recording.runs]
    before = diagnose(recording)
    assert "mlock-failed" in [finding.cause for finding in before.findings]
    assert figures_and_findings(diagnose(shown)) == figures_and_findings(before)


def test_this_machines_names_go_where_nothing_marks_them(monkeypatch):
    as_this_machine(monkeypatch, "zqann", "zqbox.example.org")
    monkeypatch.setenv("HOME", "/lustre/group7/u123")
    monkeypatch.setenv("USERPROFILE", "/lustre/group7/u123")
    text = private_text("ZQANN_models on zqbox, in /lustre/group7/u123/x")
    assert text == "USER2_models on HOST, in /home/USER/x"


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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("C:\\Users\\Zoë van Dam\\m.gguf", "C:\\Users\\USER\\m.gguf"),
        ("/mnt/c/Users/zqann/m.gguf", "/mnt/c/Users/USER/m.gguf"),
        ("/root/.cache/m.gguf", "/home/USER/.cache/m.gguf"),
        ("zqann@Zq-MacBook llama.cpp % ls", "USER@HOST llama.cpp % ls"),
        ("Mar  3 10:00:01 zqbox ollama[12]: hi", "Mar  3 10:00:01 HOST ollama[12]: hi"),
        ("--rpc zqa:50052,zqb:50052", "--rpc HOST:50052,HOST2:50052"),
        ("\\\\zqnas\\models\\m.gguf", "\\\\HOST\\models\\m.gguf"),
        ("from 192.168.1.20:5000 and fe80::1c2:3", "from ADDRESS:5000 and ADDRESS2"),
        ("/data/zqann/llama.cpp/tools/m.gguf", "/data/FOLDER/llama.cpp/tools/m.gguf"),
        ("/mnt/d/zqann/m.gguf /mnt/d/zqbob", "/mnt/d/FOLDER/m.gguf /mnt/d/FOLDER2"),
        ("D:\\Zoë Dam\\models\\m.gguf", "D:\\FOLDER\\models\\m.gguf"),
        ("OLLAMA_MODELS:/gpfs/zq.ann7/models", "OLLAMA_MODELS:/gpfs/FOLDER/models"),
        ("Failed to connect to zqbox:50052", "Failed to connect to HOST:50052"),
        ("on DESKTOP-4F7K2QZ, Zqs-MacBook-Pro and ip-10-0-1-5", "on HOST, HOST2 and HOST3"),
        ("ask zq@example.org", "ask EMAIL"),
        ('llama-cli -p "two\nlines" -n 5', 'llama-cli -p "TEXT" -n 5'),
        ("""--run 'llama-cli -p '"'"'a b'"'"' -n 5'""", """--run 'llama-cli -p '"'"'TEXT'"'"' -n 5'"""),
        ("slot process_toke: next token: 42 'Dear'", "slot process_toke: next token: 42 'TEXT'"),
    ],
)
def test_what_goes(text, expected):
    assert private_text(text) == expected
    assert private_text(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "http://127.0.0.1:8080 http://localhost:1 http://[::1]:2 --host 0.0.0.0",
        "Linux 5.15.153.1-microsoft-standard-WSL2, driver 31.0.101.5, at 12:34:56, bus 0000:01:00.0",
        "docker run -p 8080:8080 ghcr.io/ggml-org/llama.cpp:server",
        "llama-bench -p 512 -r 5",
        "/models/DeepSeek-R1/DeepSeek-R1-Q2_K.gguf /mnt/nas/models/m.gguf /usr/share/vulkan/icd.d/x.json",
        "POST /v1/chat/completions, 12 tokens/second/slot, /opt/conda/envs/py/lib/libllama.so",
        "https://huggingface.co/bartowski/model/resolve/main/m.gguf",
        "pip install --extra-index-url https://abetlen.github.io/llama-cpp-python/whl/cu121",
        "CUDA_Host compute buffer size = 8.01 MiB, std::bad_alloc",
    ],
)
def test_what_stays(text):
    assert private_text(text) == text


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
