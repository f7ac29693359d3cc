"""No command writes over what it was given to read, and none leaves half a file."""

import os
import shutil
import stat
import sys

import pytest

from perfdoctor import api
from perfdoctor.record.errors import UserError
from perfdoctor.record.outputs import write_whole
from perfdoctor.record.store import is_recording, remember_latest
from tests.cli.running import invoked, perfdoctor
from tests.gate.command import saved
from tests.gate.scripted import scripted

REPORT_FLAGS = ["--json-file", "--junit", "--markdown", "--benchmark"]
LOG = "llama_print_timings: eval time = 100.00 ms / 2 runs (50.00 ms per token, 20.00 tokens per second)\n"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links, modes and limits on file size")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The working folder, with one input of every kind."""
    monkeypatch.chdir(tmp_path)
    remember_latest(saved(tmp_path / "saved", scripted(8)))
    api.report("saved", output="b.zip")
    shutil.unpack_archive("b.zip", "unpacked")
    for name, text in {
        "work.toml": "gen_tokens = 8",
        "my config.json": "{}",
        "run.log": LOG,
        "m-2.gguf": "GGUF",
    }.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(folder, *arguments, said="would be lost"):
    before = contents(folder)
    done = invoked(*arguments)
    assert done.exit_code == 2 and said in " ".join(done.stderr.split())
    assert contents(folder) == before


@pytest.mark.parametrize("flag", REPORT_FLAGS)
def test_no_report_of_a_gate_replaces_its_baseline(here, flag):
    assert_refused(here, "gate", "--baseline", "b.zip", "--candidate", "saved", flag, "b.zip")


@pytest.mark.parametrize(
    ("candidate", "more", "output"),
    [
        ("b.zip", [], "saved/../b.zip"),
        ("saved", [], "saved/slices.jsonl"),
        ("saved/recording.json", [], "saved/slices.jsonl"),
        ("latest", [], "saved/recording.json"),
        ("unpacked", [], "unpacked/recording/recording.json"),
        ("b.zip", ["--profile", "work.toml"], "work.toml"),
        ("python -m llama_cpp.server --config_file='my config.json'", [], "my config.json"),
        ("llama-server -f run.log -p 'never closed", [], "run.log"),
        ("llama-server -m m-1.gguf", [], "m-2.gguf"),
        ("cd unpacked && llama-cli -f README.txt", [], "unpacked/README.txt"),
    ],
)
def test_no_report_of_a_gate_replaces_anything_else_that_it_reads(here, candidate, more, output):
    baseline = "http://127.0.0.1:1"
    assert_refused(here, "gate", "--baseline", baseline, "--candidate", candidate, *more, "--json-file", output)


@posix_only
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_under_another_name(here, link):
    link("b.zip", "gate.json")
    assert_refused(here, "gate", "--baseline", "b.zip", "--candidate", "b.zip", "--json-file", "gate.json")


def test_a_gates_reports_and_recording_do_not_replace_each_other(here):
    sides = ["gate", "--baseline", "saved", "--candidate", "saved"]
    assert_refused(here, *sides, "--out", "saved")
    assert_refused(here, *sides, "--out", "new", "--json-file", "new/recording.json", said="part of the recording")
    done = invoked(*sides, "--junit", "a.xml", "--markdown", here / "saved" / ".." / "a.xml")
    assert done.exit_code == 2 and "the same file" in done.stderr


def test_the_other_reports_tell_of_the_refusal(here):
    invoked("gate", "--baseline", "b.zip", "--candidate", "b.zip", "--json-file", "b.zip", "--junit", "gate.xml")
    assert 'errors="1"' in (here / "gate.xml").read_text()


def test_a_report_may_lie_beside_a_recordings_files(here):
    invoked("gate", "--baseline", "saved", "--candidate", "saved", "--json-file", "saved/gate.json")
    api.report("saved", output="saved/page.html")
    assert (here / "saved" / "gate.json").is_file() and (here / "saved" / "page.html").is_file()


@pytest.mark.parametrize(
    "call",
    [
        lambda: api.gate("b.zip", "b.zip").write(json_file="b.zip"),
        lambda: api.diagnose("saved", out="saved"),
        lambda: api.diagnose("run.log", "latest", out="saved"),
        lambda: api.diagnose("unpacked", out="unpacked/recording"),
        lambda: api.diagnose("run.log", out="run.log"),
        lambda: api.report("b.zip", output="./b.zip"),
    ],
)
def test_no_call_replaces_its_input(here, call):
    before = contents(here)
    with pytest.raises(UserError, match="would be lost"):
        call()
    assert contents(here) == before


def test_a_report_does_not_replace_the_file_behind_standard_input(tmp_path):
    log = tmp_path / "pasted.md"
    log.write_text(LOG)
    with log.open() as stdin:
        done = perfdoctor("report", "-", "-o", log, stdin=stdin)
    assert done.returncode == 2 and log.read_text() == LOG


def with_room_for(size):
    """Return what a child must run so that its files stop growing at `size`, as on a full disk."""
    import resource

    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@posix_only
def test_a_full_disk_leaves_every_old_report(here):
    outputs = [word for flag in REPORT_FLAGS for word in (flag, f"old{flag}")]
    for name in outputs[1::2]:
        (here / name).write_text("yesterday's")
    before = contents(here)
    done = perfdoctor("gate", "--baseline", "saved", "--candidate", "saved", *outputs, preexec_fn=with_room_for(20))
    assert done.returncode == 2 and "cannot write old--json-file" in done.stderr
    assert contents(here) == before


@posix_only
def test_a_full_disk_leaves_no_half_recording(here):
    source = saved(here / "long", scripted(300))
    room = (source / "slices.jsonl").stat().st_size - 1
    assert (source / "recording.json").stat().st_size < room
    done = perfdoctor("diagnose", source, "--out", "copy", preexec_fn=with_room_for(room))
    assert done.returncode == 2 and not is_recording(here / "copy")


@posix_only
def test_a_replaced_file_keeps_its_link_and_its_permissions(tmp_path):
    target, link = tmp_path / ("n" * 255), tmp_path / "link"
    write_whole(target, [b"old"], mode=0o600)
    link.symlink_to(target)
    write_whole(link, [b"new"])
    assert link.is_symlink() and target.read_bytes() == b"new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@posix_only
def test_a_report_can_go_to_a_pipe(here):
    done = perfdoctor("gate", "--baseline", "saved", "--candidate", "saved", "--junit", "/dev/stdout")
    assert "<testsuite" in done.stdout
