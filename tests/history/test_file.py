"""The history's file: appended to by many, killed half-way, merged and saved again."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdoctor import api
from perfdoctor.history.file import append, line_of, open_history, parse_history
from perfdoctor.history.timeline import timeline_of
from perfdoctor.record.history import Entry, Side

FORMAT_1 = Path(__file__).with_name("format-1.jsonl")
APPENDER = """
import sys
from pathlib import Path
from perfdoctor.history.file import append
from perfdoctor.record.history import Entry, Side
sys.stdin.read()
for number in range(200):
    append(Path(sys.argv[1]), Entry(f"{sys.argv[2]} {number}", "", "x" * 5000, Side()))
"""


def entry(number, label=None, **traits):
    return Entry(
        f"{number} {traits}", f"2026-01-{number:02}", label or f"c{number}", Side(figures={"gen_tps": 40.0}), **traits
    )


def written(path, *entries):
    for each in entries:
        append(path, each)
    return path


def test_a_history_of_format_1_opens_whole():
    """Real gates wrote it. Never write it again."""
    history = open_history(FORMAT_1)
    assert (len(history.entries), len(history.acceptances), history.warnings) == (3, 1, [])
    lines = [json.loads(line) for line in FORMAT_1.read_text().splitlines()]
    again = [json.loads(line_of(item)) for item in [*history.entries, *history.acceptances]]
    assert all(old.items() <= new.items() for old, new in zip(lines, again, strict=True))


def test_jobs_that_append_at_once_lose_nothing(tmp_path):
    jobs = [
        subprocess.Popen([sys.executable, "-c", APPENDER, tmp_path / "h", name], stdin=subprocess.PIPE)
        for name in "abcd"
    ]
    for job in jobs:
        job.stdin.close()
    assert [job.wait() for job in jobs] == [0] * 4
    history = open_history(tmp_path / "h")
    assert (len(history.entries), history.warnings) == (800, [])


@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize("kept", [1, 10, 60, -2])
def test_a_job_that_was_killed_spoils_only_its_own_line(tmp_path, earlier, kept):
    path = tmp_path / "h"
    path.write_bytes(line_of(entry(1)) * earlier + line_of(entry(2))[:kept])
    open_history(path)
    history = open_history(written(path, entry(3)))
    assert [each.label for each in history.entries] == ["c1"] * earlier + ["c3"]
    assert f"line {earlier + 1}: cut short" in history.warnings[0]


def test_files_that_were_joined_twice_or_out_of_order_are_one_history():
    one, two, three = (line_of(entry(number)).decode() for number in (1, 2, 3))
    history = parse_history(three.strip() + "\ufeff" + one.replace("\n", "\r\n") + "\n" + two + three, "h")
    assert ([each.label for each in history.entries], history.warnings) == (["c1", "c2", "c3"], [])


def test_a_matrix_of_machines_is_one_history_and_is_accepted_together(tmp_path):
    paths = [
        written(tmp_path / cpu, *(entry(n, f"abcdef{n}", machine={"cpu": cpu}) for n in (1, 2)))
        for cpu in ("x86", "arm")
    ]
    for _ in range(2):
        document = api.history(*paths, accept="ABCDEF2" + "0" * 33).to_dict()
    assert {series["name"] for series in document["series"]} == {"generation on x86", "generation on arm"}
    assert [[each.accepted for each in open_history(path).acceptances] for path in paths] == [["abcdef2"]] * 2


def test_what_cannot_be_accepted_changes_nothing(tmp_path):
    path = written(tmp_path / "h", entry(1))
    before = path.read_bytes()
    for files, label, said in [
        ([path], "c9", "latest labels are c1"),
        ([], "c1", "Give the file"),
        ([path, tmp_path / "no"], "c1", "cannot read"),
    ]:
        with pytest.raises(api.UserError, match=said):
            api.history(*files, accept=label)
    with pytest.raises(api.UserError, match="is the input"):
        api.history(path, output=path)
    assert path.read_bytes() == before


def test_a_newer_format_is_named_and_utf_16_is_read_but_not_added_to(tmp_path):
    text = line_of(entry(1)).decode() + '{"perfdoctor_history":2}\n'
    (tmp_path / "h").write_text(text, encoding="utf-16")
    assert "line 2: written in format 2" in api.history(tmp_path / "h").warnings[0]
    with pytest.raises(api.UserError, match="Save it as UTF-8"):
        open_history(tmp_path / "h")


@given(st.data())
def test_any_damage_to_one_line_leaves_the_others_usable(data):
    first, *others = FORMAT_1.read_text().splitlines()
    start = data.draw(st.integers(0, len(first)))
    stop = data.draw(st.integers(start, start + 12))
    patch = data.draw(st.sampled_from(["", "0", "-", "e999", "null", '"', "[" * 5000, "0.0,", "9" * 40]))
    history = parse_history("\n".join([first[:start] + patch + first[stop:], *others]), "h")
    assert len(history.entries) == 3 or (len(history.entries) == 2 and "h, line 1" in history.warnings[0])
    assert timeline_of(history).verdict
