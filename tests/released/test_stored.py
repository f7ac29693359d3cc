"""What 0.1.0 stored still opens, whole. That version wrote these files, with other paths: never regenerate them."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from perfdoctor import api
from perfdoctor.record.files import HEADER, SAMPLES, SLICES
from perfdoctor.record.profile import Profile
from perfdoctor.workloads.profiles import load_profile
from tests.released.interface import GATE

HERE = Path(__file__).parent
RUNS = {
    "rounds": ["llama-server", "python-server"],
    "tune": ["llama-server"],
    "gate": ["baseline", "candidate"],
    "watch": ["client-1"],
}

pytestmark = pytest.mark.filterwarnings("ignore:Python 3.14 will:DeprecationWarning")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A folder with a real recording of each kind of job, and attachments of two."""
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(HERE / "stored-0.1.0.tar.xz", folder)
    return folder


def values_in(data, path=()):
    """Yield each plain value with the keys that lead to it."""
    if isinstance(data, dict | list):
        for key, inner in data.items() if isinstance(data, dict) else enumerate(data):
            yield from values_in(inner, (*path, key))
    elif data is not None:
        yield path, data


def values_stored_in(folder):
    data = {HEADER: json.loads((folder / HEADER).read_bytes())}
    for name in (SLICES, SAMPLES):
        data[name] = [json.loads(line) for line in (folder / name).read_bytes().splitlines()]
    return set(values_in(data))


@pytest.mark.parametrize("name", [*RUNS, "logs"])
def test_a_recording_loses_no_value(stored, name, tmp_path):
    api.diagnose(stored / name, out=tmp_path / "copy")
    assert values_stored_in(stored / name) - values_stored_in(tmp_path / "copy") == set()


@pytest.mark.parametrize("name", [*RUNS, "tune.zip", "watch.zip"])
def test_a_recording_or_attachment_is_diagnosed_and_reported_again(stored, name, tmp_path):
    before = api.diagnose(stored / name).runs_frame()
    after = api.diagnose(api.report(stored / name, output=tmp_path / "again.zip")).runs_frame()
    assert list(before.name) == list(after.name) == RUNS[name.removesuffix(".zip")]
    assert list(before.gen_tps) == pytest.approx(list(after.gen_tps), nan_ok=True)


def test_a_tuning_keeps_its_proved_line(stored):
    tuned = api.diagnose(stored / "tune").to_dict()["tuning"]
    assert tuned["proved"] and "-ub 512" in tuned["command"]


def test_relayed_traffic_is_still_a_profile(stored):
    assert len(load_profile(str(stored / "watch")).calls) == 3


def test_a_baseline_opens_as_a_folder_and_an_attachment_is_reported_again(tmp_path):
    with zipfile.ZipFile(GATE) as archive:
        archive.extractall(tmp_path)
    gated = api.gate(tmp_path / "recording", GATE, baseline_run="baseline")
    baseline, candidate = gated.runs_frame().gen_tps
    assert gated.outcome != "error" and candidate / baseline == pytest.approx(0.8, abs=0.03)
    written = api.report(HERE.parent / "record/format-1.zip", output=tmp_path / "again.zip")
    assert list(api.diagnose(written).runs_frame().name) == ["llama-cli", "llama-server", "python", "python-server"]


def test_profiles():
    expected = Profile("mine", "All keys.", 'Say "é".\n', 64, 32, 512, True, False, {"top_k": 0, "samplers": ["top_k"]})
    assert load_profile(str(HERE / "profile-0.1.0.toml")) == expected
    shipped = ["agent", "chat", "ci", "embeddings", "json-mode", "long-answer", "long-prompt", "quick", "rerank"]
    assert [load_profile(name).name for name in shipped] == shipped
