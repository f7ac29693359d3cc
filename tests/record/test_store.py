import contextlib
import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.record import files
from perfdoctor.record.errors import UserError
from perfdoctor.record.recording import FORMAT, Recording, Run
from perfdoctor.record.samples import Sample
from perfdoctor.record.store import Writer, is_recording, new_folder, open_recording, remember_latest
from tests.reports.scripted import comparison


@pytest.fixture
def folder(tmp_path):
    Writer(tmp_path / "mesure é", comparison()).close()
    return tmp_path / "mesure é"


def edit_header(folder, **changes):
    path = folder / "recording.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_recording_reads_back_equal(folder):
    assert is_recording(folder) and not is_recording(folder.parent) and not is_recording(folder / "slices.jsonl")
    assert open_recording(folder) == open_recording(folder / "recording.json") == comparison()


def test_samples_from_many_threads_all_arrive():
    with Writer(new_folder(), Recording()) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.add_sample, [Sample(at, 1) for at in range(200)]))
        assert sorted(sample.at for sample in open_recording(writer.folder).samples) == list(range(200))


def test_it_goes_on_after_a_line_that_was_cut_off(folder):
    with open(folder / "slices.jsonl", "ab") as file:
        file.write(b'{"run": "nat')
    recording = open_recording(folder)
    assert recording == comparison()
    with Writer(folder, recording) as writer:
        writer.add_slice(replace(recording.slices[0], block=99))
    assert open_recording(folder).slices == recording.slices and recording.slices[-1].block == 99


def test_nothing_is_overwritten(folder):
    with pytest.raises(UserError, match="--resume"):
        Writer(folder, Recording(created="later"))
    with pytest.raises(UserError, match="other files"):
        Writer(folder.parent, Recording())
    with pytest.raises(UserError, match="cannot write"):
        Writer(folder / "slices.jsonl", Recording())
    assert open_recording(folder) == comparison() and list(folder.parent.iterdir()) == [folder]


def test_a_second_writer_is_refused_until_the_first_is_done(folder):
    with Writer(folder, open_recording(folder)), pytest.raises(UserError, match="another perfdoctor"):
        Writer(folder, open_recording(folder))
    Writer(folder, open_recording(folder)).close()


FULL_DISK = """
import resource, sys
from perfdoctor.record.store import *
recording = open_recording(sys.argv[1])
writer = Writer(sys.argv[1], recording)
resource.setrlimit(resource.RLIMIT_FSIZE, ((writer.folder / "slices.jsonl").stat().st_size + 20, -1))
recording.notes.append("long" * 100_000)
for step in (writer.save, lambda: writer.add_slice(recording.slices[0])):
    try:
        step()
    except UserError as error:
        print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
writer.add_slice(recording.slices[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a limit on file size stands in for the full disk")
def test_a_full_disk_damages_nothing(folder):
    said = subprocess.run([sys.executable, "-c", FULL_DISK, folder], capture_output=True, text=True, check=True).stdout
    expected = comparison()
    expected.slices.append(expected.slices[1])
    assert said.count("is intact") == 2 and open_recording(folder) == expected
    assert not list(folder.glob("*.partial"))


def test_odd_values_are_saved(tmp_path):
    Writer(tmp_path, Recording(bench_gen_tps=float("nan"), runs=[Run("caf\udce9", "log")])).close()
    assert open_recording(tmp_path) == Recording(runs=[Run("caf?", "log")])


def test_unknown_keys_are_ignored(folder):
    edit_header(folder, added_later={"a": 1})
    assert open_recording(folder) == comparison()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"format": FORMAT + 1, "runs": "changed"}, "newer perfdoctor"),
        ({"runs": [{"name": "a", "engine": "rm"}]}, "runs.0.engine"),
        ({"runs": [{"name": "a", "engine": "log"}] * 2}, "one name"),
        ({"runs": []}, "names a run"),
        ({"notes": json.loads("[" * 100 + "]" * 100)}, "nested"),
    ],
)
def test_a_bad_header_is_named(folder, changes, reason):
    edit_header(folder, **changes)
    with pytest.raises(UserError, match=reason):
        open_recording(folder)


@settings(max_examples=60)
@given(
    st.sampled_from(["recording.json", "slices.jsonl", "samples.jsonl"]), st.integers(0, 3000), st.binary(max_size=3)
)
def test_damage_gives_a_recording_or_a_message(tmp_path_factory, name, place, junk):
    folder = tmp_path_factory.mktemp("damaged")
    Writer(folder, comparison(blocks=1)).close()
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[:place] + junk + content[place + 2 :])
    with contextlib.suppress(UserError):
        assert isinstance(open_recording(folder), Recording)


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in ({"recording/recording.json": '{"format": 1}'} | members).items():
            archive.writestr(name, content)
    return path


def test_a_zip_is_never_unpacked(tmp_path):
    (tmp_path / "in").mkdir()
    path = zipped(tmp_path / "in" / "a.zip", {"../escaped": "x", str(tmp_path / "absolute"): "x"})
    assert open_recording(path) == Recording()
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["a.zip", "in"]


def test_a_zip_is_read_only_up_to_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_HEADER_BYTES", 1 << 20)
    monkeypatch.setattr(files, "MAX_LINES", 100)
    for members, reason in (
        ({"recording/recording.json": b" " * (2 << 20)}, "limit"),
        ({"recording/samples.jsonl": b" " * (files.MAX_LINE_BYTES + 1)}, "limit"),
        ({"recording/samples.jsonl": b'{"at": 0, "seconds": 1}\n' * 101}, "limit"),
        ({"recording/slices.jsonl": b"[" * 200_000 + b"\n"}, "nested|not JSON"),
    ):
        with pytest.raises(UserError, match=reason):
            open_recording(zipped(tmp_path / "a.zip", members))
    with pytest.raises(UserError, match="packed in a way"):
        open_recording(zipped(tmp_path / "a.zip", {}, zipfile.ZIP_BZIP2))
    (tmp_path / "cut.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:50])
    with pytest.raises(UserError, match="not a whole"):
        open_recording(tmp_path / "cut.zip")


@pytest.mark.parametrize(
    "members",
    [
        {"recording/recording.json": b'{"format": 1, "notes": ["' + b"x" * (17 << 20) + b'"]}'},
        {"recording/recording.json": b'{"format": 1, "unknown": [' + b"{}," * 30_000 + b"{}]}"},
        {"recording/samples.jsonl": b'{"at": 0, "seconds": 1, "unknown": [' + b"{}," * 1_000_000 + b"{}]}\n"},
    ],
    ids=["a long header", "many entries", "many objects"],
)
def test_what_would_cost_too_much_is_refused_unless_it_is_trusted(members, tmp_path, monkeypatch):
    path = zipped(tmp_path / "a.zip", members)
    with pytest.raises(UserError, match=r"over the limit.*PERFDOCTOR_TRUST=1"):
        open_recording(path)
    zipfile.ZipFile(path).extractall(tmp_path)
    with pytest.raises(UserError, match="over the limit"):
        open_recording(tmp_path / "recording")
    remember_latest(tmp_path / "recording")
    monkeypatch.setenv("PERFDOCTOR_TRUST", "")
    own = open_recording(tmp_path / "recording")
    monkeypatch.setenv("PERFDOCTOR_TRUST", "1")
    assert open_recording(path) == own
