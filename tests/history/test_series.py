"""What `history` says of llama-bench's results, of tables, and of the user's own recordings."""

import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor import api
from perfdoctor.record.facts import Facts
from perfdoctor.record.store import latest_folder
from tests.cli.running import invoked, perfdoctor
from tests.history.results import as_csv, as_jsonl, label, rows
from tests.measure.conftest import compare, machine
from tests.reports.schema import valid

__all__ = ["compare", "machine"]

STEPPED = rows([40] * 12 + [36] * 8)


@pytest.fixture
def read(tmp_path):
    def read(*texts, encoding="utf-8"):
        paths = [tmp_path / f"results{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode(encoding))
        return valid("history", api.history(*paths).to_dict())

    return read


def steps(document):
    return [(step["last"], step["first"]) for series in document["series"] for step in series["steps"]]


def names(step):
    return {(each["group"], each["name"]) for each in step["differences"]}


def test_a_step_has_its_labels_its_size_and_what_differs(read):
    document = read(as_jsonl(STEPPED))
    (series,) = document["series"]
    (step,) = series["steps"]
    assert (step["last"], step["first"], step["regression"]) == (label(11), label(12), True)
    assert 0.88 < step["low"] < 0.9 < step["high"] < 0.92
    assert names(step) == {("build", "build"), ("build", "commit")}
    assert re.match(r"Generation became (9|10)\.\d% slower .* build 6011 -> 6012\.$", document["verdict"])


@pytest.mark.parametrize(
    "texts",
    [
        [json.dumps(STEPPED, indent=2)],
        [json.dumps([row], indent=2) for row in reversed(STEPPED)],
        ["".join(f"ggml_cuda_init: found {{1}} device\n{json.dumps([row], indent=2)}\n" for row in STEPPED)],
        [as_csv(STEPPED)],
        ["".join(as_csv([row]) for row in STEPPED)],
        ["Nightly results\r\n\r\n" + re.sub(r"(?<=\d)\.(?=\d)", ",", as_csv(STEPPED, ";")).replace("avg_ts", "Avg TS")],
        [as_csv(STEPPED[:9]), as_jsonl(STEPPED[7:])],
        [as_jsonl(STEPPED[:15]), as_jsonl([row | {"n_cpu_moe": 0} for row in STEPPED[15:]])],
    ],
    ids=["json", "a file each", "appended", "csv", "csv appended", "spreadsheet", "overlapping", "a new column"],
)
def test_every_way_to_keep_the_results_gives_the_same_series(read, texts):
    (series,), (plain,) = read(*texts)["series"], read(as_jsonl(STEPPED))["series"]
    assert [point["label"] for point in series["points"]] == [point["label"] for point in plain["points"]]
    assert [step["ratio"] for step in series["steps"]] == pytest.approx([plain["steps"][0]["ratio"]])


def test_powershells_utf_16_is_read(read):
    assert steps(read(json.dumps(STEPPED, indent=2), encoding="utf-16")) == [(label(11), label(12))]


def test_builds_that_were_measured_out_of_order_are_put_in_order(read):
    times = [row["test_time"] for row in STEPPED]
    random.Random(1).shuffle(times)
    shuffled = [row | {"test_time": time} for row, time in zip(STEPPED, times, strict=True)]
    assert steps(read(as_jsonl(shuffled))) == [(label(11), label(12))]


def test_a_result_that_is_cut_short_is_named_and_the_rest_are_used(read):
    lines = as_jsonl(STEPPED).splitlines()
    lines[4] = lines[4][:150]
    document = read("\n".join(lines), "")
    assert len(document["series"][0]["points"]) == 19
    assert "line 5" in document["warnings"][0] and "is empty" in document["warnings"][1]


def test_a_new_runner_is_no_regression_and_hides_none(read):
    new = rows([30] * 10 + [27] * 10, first=20, gpu_info="NVIDIA L4", n_threads=4)
    document = read(as_jsonl(rows([40] * 20) + new))
    moved, slowed = document["series"][0]["steps"]
    assert (moved["first"], moved["regression"], ("machine", "gpus") in names(moved)) == (label(20), False, True)
    assert (slowed["first"], slowed["regression"]) == (label(30), True)
    assert label(30) in document["verdict"]
    assert read(as_jsonl(rows([40] * 20) + new[:1]))["verdict"].startswith("No regression.")


@pytest.mark.parametrize(
    ("columns", "name", "is_regression"),
    [
        ({"flash_attn": True}, ("setting", "flash_attn"), True),
        ({"gpu_info": "zelda.example:50052"}, ("machine", "gpus"), False),
        ({"model_type": "llama ?B F16", "model_filename": "C:\\zelda\\big.gguf"}, ("model", "quantisation"), False),
    ],
)
def test_a_change_of_the_set_up_is_named(read, columns, name, is_regression):
    document = read(as_jsonl(rows([40] * 10) + rows([30] * 2, first=10, **columns)))
    (step,) = document["series"][0]["steps"]
    assert name in names(step) and step["regression"] == is_regression
    assert "zelda" not in json.dumps(document)


def test_set_ups_that_ran_side_by_side_are_series_of_their_own(read):
    results = rows([40] * 9) + rows([10] * 9, n_threads=4) + rows([900] * 9, n_prompt=512, n_gen=0)
    document = read(as_jsonl(results + rows([5] * 9, first=9, model_type="qwen3 8B Q8_0", model_filename="q.gguf")))
    assert len({series["name"] for series in document["series"]}) == 4 and not steps(document)


@pytest.mark.parametrize(
    ("rates", "said"),
    [
        ([40], "Cannot tell"),
        ([40] * 3, "would show only a large one"),
        ([40] * 9 + [20] + [40] * 9, "No step down or creep"),
        ([40] * 9 + [30], "may be a spike"),
        ([40] * 9 + [30] * 9 + [41] * 9, "has been regained"),
        ([40] * 9 + [40 * 0.98**n for n in range(1, 11)], "crept 18"),
    ],
)
def test_the_first_line(read, rates, said):
    assert said in read(as_jsonl(rows(rates, noise=0.001)))["verdict"]


TABLE = [(f"c{day:02}", f"2026-03-{day:02}", 41.5 if day < 13 else 37.25) for day in range(1, 21)]


@pytest.mark.parametrize(
    "text",
    [
        "commit,date,tps\n" + "".join(f"{c},{d},{r}\n" for c, d, r in TABLE),
        "Speeds\n\nCommit;Date;Tok/s\n"
        + "".join(f"{c};{d[8:]}.03.2026;{str(r).replace('.', ',')}\n;;\n" for c, d, r in reversed(TABLE)),
        "commit\tdate\ttitle\ttps\n" + "".join(f"{c}\t3/{d[8:]}/2026\tFix {c}\t{r:E}\n" for c, d, r in TABLE),
        "sha,tg_tps,tps_stddev\n"
        + "".join(f"{c},{r},{0.5 if c < 'c05' else 0.05}\n" for c, _, r in TABLE)
        + "c21,0\nc22,\n,39.8\n",
    ],
)
def test_a_plain_table_as_people_save_it(read, text):
    document = read(text)
    assert steps(document) == [("c12", "c13")]
    assert document["series"][0]["steps"][0]["ratio"] == pytest.approx(37.25 / 41.5)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("commit,date,tps\na,01/02/2026,4\nb,01/03/2026,4\n", "read in two ways"),
        ("commit,date,tps\na,soon,4\n", "'soon' among its dates"),
        ("commit;tps\na;1,234\n", "line 2: '1,234'"),
        ("commit;tps\na;1,5\nb;1.5\n", "line 3: '1.5'"),
        ("commit,tps\na,41,5\n", "line 2 has more cells"),
        ("GGUF", "is a model"),
        ("| model | size | t/s |\n", "-o json"),
        ("commit,tps\n", "no measurement"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, text, said):
    with pytest.raises(api.UserError, match=said):
        read(text)


CELLS = st.sampled_from([None, [], "", "x", "\x1b[31m", "1e999", "9" * 400, "٣", -1, 0, 1.5, 1e308, 10**400, True])


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(sorted(STEPPED[0])), CELLS, max_size=4), st.integers(0, 3000), st.booleans())
def test_any_result_is_used_or_refused(tmp_path_factory, cells, cut, is_csv):
    text = (as_csv if is_csv else as_jsonl)([STEPPED[0] | cells, *STEPPED[1:4]])
    path = tmp_path_factory.mktemp("any") / "results"
    path.write_text(text[:cut] + text[cut + 7 :], encoding="utf-8")
    try:
        assert "\x1b" not in invoked("history", path).stdout
    except api.UserError as error:
        assert str(error).endswith(".")


@settings(max_examples=100)
@given(st.lists(st.lists(st.text('0123456789,.;/-eE" x', max_size=10), max_size=4), max_size=5), st.sampled_from(",;"))
def test_any_table_is_used_or_refused(tmp_path_factory, cells, delimiter):
    path = tmp_path_factory.mktemp("any") / "table"
    path.write_text("\n".join(delimiter.join(row) for row in [["commit", "tps", "date"], *cells]))
    try:
        assert all(point["value"] > 0 for each in api.history(path).to_dict()["series"] for point in each["points"])
    except api.UserError as error:
        assert str(error).endswith(".")


def test_the_terminal_fits_one_screen_and_the_frames_hold_it_all(tmp_path, monkeypatch):
    rates = [rate for level in (40, 30, 45, 35, 50, 42, 37) for rate in [level] * 6]
    path = tmp_path / "results.jsonl"
    path.write_text("".join(as_jsonl(rows(rates, n_threads=threads)) for threads in range(1, 7)))
    monkeypatch.setenv("COLUMNS", "80")
    lines = perfdoctor("history", path).stdout.splitlines()
    assert len(lines) <= 30 and max(map(len, lines)) <= 80 and "4 more series" in lines[-1]
    assert any("▁" in line and "█" in line for line in lines)
    result = api.history([path])
    assert result.points_frame().shape == (6 * 42, 7)
    assert result.steps_frame().query("regression and not regained").shape[0] == 6 * 2


def test_with_no_file_it_says_what_changed_in_your_own_recordings(machine, compare, data_folder):
    with pytest.raises(api.UserError, match="no recording"):
        api.history()
    machine.token_ms = lambda facts: 10.0 if facts.n_threads == 8 else 14.0
    machine.facts = lambda facts: Facts(build=6191)
    for day, flags in enumerate(("", "", "-t 6"), start=1):
        compare(flags, flags=["--no-experiments", "--budget", 5])
        header = latest_folder() / "recording.json"
        header.write_text(json.dumps(json.loads(header.read_text()) | {"created": f"2020-01-0{day}T10:00:00+00:00"}))
    (data_folder / "recordings" / "broken").mkdir()
    (data_folder / "recordings" / "broken" / "recording.json").write_text("{")
    for _ in ("read", "kept"):
        result = api.history()
        assert re.match(r"Generation became 2\d\.\d% slower .* What differs: n_threads 8 -> 6", result.verdict)
        assert len(result.warnings) == 1
