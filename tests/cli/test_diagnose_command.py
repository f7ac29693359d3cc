"""`perfdoctor diagnose`, as a user runs it."""

import gzip
import json
import subprocess
import sys

import pytest

from perfdoctor.record.change import Change
from perfdoctor.record.host import Host
from perfdoctor.record.merge import merged
from perfdoctor.record.recording import Answer, Experiment, Recording, Run, Slice
from perfdoctor.record.samples import Sample
from tests.logs.samples import HERE, SAMPLES

OLLAMA, SERVER = HERE / "written" / "ollama-2025.log", HERE / "written" / "cuda-server-2025.log"


def perfdoctor(*arguments, stdin=b""):
    done = subprocess.run([sys.executable, "-m", "perfdoctor", *map(str, arguments)], input=stdin, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_standard_input_and_fail_on():
    log = SAMPLES[OLLAMA.name].encode("utf-16")
    code, output, _ = perfdoctor("diagnose", "-", "--json", "--fail-on", "likely", stdin=log)
    (finding,) = (each for each in json.loads(output)["findings"] if each["cause"] == "partial-offload")
    assert (code, finding["run"]) == (1, "stdin")
    assert any("offloaded 21/49" in line for line in finding["evidence"])


def test_two_inputs_are_diffed_saved_and_read_again(tmp_path):
    packed, folder = tmp_path / "après b.log.gz", tmp_path / "saved"
    packed.write_bytes(gzip.compress(SERVER.read_bytes().replace(b"= 16384", b"= 8192")))
    code, output, _ = perfdoctor("diagnose", SERVER, packed, "--json", "--out", folder)
    first = json.loads(output)
    assert (code, [run["name"] for run in first["runs"]]) == (0, [SERVER.name, packed.name])
    assert {SERVER.name: 16384, packed.name: 8192} in [each["values"] for each in first["differences"]]
    assert perfdoctor("report", folder, "--output", tmp_path / "a.zip")[0] == 0
    again = json.loads(perfdoctor("diagnose", tmp_path / "a.zip", "--json")[1])
    assert [each["cause"] for each in again["findings"]] == [each["cause"] for each in first["findings"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Dear diary", "no llama.cpp output"),
        (b"GGUF\3", "is a model"),
        (b"\x1f\x8b\x08", "damaged"),
        (None, "not exist"),
    ],
)
def test_bad_input(tmp_path, content, message):
    path = tmp_path / "input"
    if content:
        path.write_bytes(content)
    code, output, error = perfdoctor("diagnose", path)
    assert (code, output) == (2, "")
    assert message in error and "Traceback" not in error


def measured(cpu):
    return Recording(
        host=Host(cpu_name=cpu),
        runs=[Run("cli", "llama-cli"), Run("trial", "llama-cli", trial_of="cli")],
        slices=[Slice(run, "compare", block, 0, 0, 8, Answer()) for run in ("cli", "trial") for block in (0, 1)],
        samples=[Sample(0, 1, "cli"), Sample(1, 1)],
        experiments=[Experiment("numa", "cli", Change(), control="cli", trial="trial")],
    )


def test_merged_recordings_keep_to_themselves():
    whole = merged([("a", measured("one")), ("a", measured("other"))])
    assert [(run.name, run.trial_of) for run in whole.runs[2:]] == [("a:cli (2)", None), ("a:trial (2)", "a:cli (2)")]
    assert {each.block for each in whole.slices[:4]}.isdisjoint(each.block for each in whole.slices[4:])
    assert [each.run for each in whole.samples] == ["a:cli", None, "a:cli (2)", None]
    assert (whole.experiments[1].control, whole.experiments[1].peer_trial) == ("a:cli (2)", "")
    assert whole.host is None and "differ in their host" in whole.notes[0]
    assert merged([("a", measured("one")), ("b", measured("one"))]).host.cpu_name == "one"


@pytest.mark.parametrize("output", ["--json", "--verbose"])
@pytest.mark.parametrize(
    "paste",
    [
        "HF_TOKEN=Kx93hunter2 llama-server -m a.gguf -ngl 99 -nkvo --api-key Kx93hunter2\n",
        'Llama(model_path="a.gguf", n_gpu_layers=-1, offload_kqv=False, api_key="Kx93hunter2")\n',
        'python -m llama_cpp.server --config_file c.json\n{"api_key": "Kx93hunter2", "models": '
        '[{"model": "a.gguf", "n_gpu_layers": -1, "offload_kqv": false}]}\n',
    ],
)
def test_a_pasted_key_is_not_repeated(paste, output):
    log = paste + "llm_load_tensors: offloaded 33/33 layers to GPU\n"
    code, shown, _ = perfdoctor("diagnose", "-", output, stdin=log.encode())
    assert code == 0
    assert "kv-on-cpu" in shown
    assert "hunter2" not in shown
