"""Sweeps over depths, settings and models, on scripted engines."""

import contextlib
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdoctor import api
from perfdoctor.compare.variations import depths_in, variations_in
from perfdoctor.demo.model import TINY_VOCAB, write_model
from perfdoctor.record.errors import UserError
from perfdoctor.record.store import open_recording
from tests.cli.running import invoked
from tests.least_work import AMPLE_BUDGET, ending_after
from tests.reports.page.test_page import browser, sections, show

__all__ = ["browser", "show"]
QUICK = ["--no-experiments", "--budget", 120]


@pytest.fixture
def deep(machine):
    """A token takes 4 ms, and 1 ms more for each thousand before it."""
    machine.token_ms = lambda facts: 4.0 * 8 / facts.n_threads
    machine.prompt_ms = lambda facts, new, whole: 0.2 * new
    machine.extra_ms = lambda facts, at, made: len(machine.requests[-1].prompt.split()) / 1000
    return machine


@pytest.mark.parametrize("flags", [["--depth", "0,4000,16000"], ["--depth", 16000, "--depth", 0, "--depth", 4000]])
def test_each_depth_is_a_run_and_they_share_a_load(deep, compare, flags):
    result = compare("-c 32768", flags=[*flags, *QUICK, "--one-at-a-time"])
    assert [run["depth"] for run in result["runs"]] == [0, 4000, 16000]
    assert [1000 / run["gen_tps"] for run in result["runs"]] == pytest.approx([4.1, 8.1, 20.1], rel=0.06)
    assert "down to its depth" in result["verdict"]
    assert deep.most_loaded == 1 and len(deep.started) < 3 * len(result["runs"])
    for account in result["accounts"]:
        assert dict(account["parts"])["unexplained"] == pytest.approx(0, abs=0.1)


def test_each_combination_is_a_run(deep, compare):
    result = compare("", flags=["--vary", "threads=2,4,8", "--vary", "fa=on,off", *QUICK])
    runs = {(run["varied"]["threads"], run["varied"]["fa"]): run for run in result["runs"]}
    assert list(runs) == [(threads, flash) for threads in (2, 4, 8) for flash in (True, False)]
    for (threads, flash), run in runs.items():
        assert (run["facts"]["n_threads"], run["facts"]["flash_attn"]) == (threads, flash)
        assert 1000 / run["gen_tps"] == pytest.approx(32 / threads + 0.13, rel=0.06)


def test_two_models_differ_by_the_bytes_of_a_token(machine, tmp_path):
    models = [write_model(tmp_path / f"{layers}.gguf", layers, vocab=TINY_VOCAB) for layers in (4, 12)]
    machine.token_ms = lambda facts: 4.0 if facts.model_path.endswith("4.gguf") else 9.0
    result = api.compare(models, ["llama-server -t 8"], budget=60).to_dict()
    assert [run["name"] for run in result["runs"]] == ["4", "12"]
    assert "the bytes that a token reads" in result["verdict"]


@pytest.mark.parametrize("width", [1200, 390])
@pytest.mark.parametrize(("sweep", "lines"), [({"depth": [0, 4000, 8000]}, 1), ({"vary": ["t=8,4,2", "fa=on,off"]}, 2)])
def test_the_page_draws_a_falling_curve_for_each_line(deep, tiny_model, show, sweep, lines, width):
    result = api.compare(tiny_model, ["llama-server -t 8 -c 16384"], experiments=False, budget=120, **sweep)
    page = show(open_recording(result.folder), width)
    assert "sweep" in sections(page)
    curves = page.locator("#sweep figure").first.locator("g.curve").all()
    assert len(curves) == lines
    for curve in curves:
        points = [point.bounding_box() for point in curve.locator("circle").all()]
        falls = [right["y"] > left["y"] for left, right in pairwise(points) if right["x"] > left["x"]]
        assert falls == ["depth" in sweep] * 2


def test_the_terminal_has_a_column_a_depth(deep, tiny_model, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    sweep = ["--depth", "0,2000,4000", "--vary", "t=4,8"]
    shown = invoked("compare", tiny_model, "--run", "llama-server -c 8192", *sweep, *QUICK).stdout.splitlines()
    at = next(at for at, line in enumerate(shown) if "t/s at depth 0" in line)
    assert shown[at].split()[-2:] == ["2,000", "4,000"]
    assert [line.split()[1] for line in shown[at + 1 : at + 3]] == ["t=4", "t=8"]


@pytest.mark.parametrize(
    ("sweep", "said"),
    [
        ({"vary": ["treads=2,4"]}, "Did you mean threads"),
        ({"vary": ["depth=1,2"]}, "Use --depth"),
        ({"vary": ["threads=2,many"]}, "whole numbers of 1 or more, not 'many'"),
        ({"vary": ["ctk=q8_0,q3"]}, "f32, f16, bf16, q8_0"),
        ({"vary": ["threads"]}, "threads=2,4,8"),
        ({"depth": "4,000"}, "not a number of tokens"),
        ({"vary": {"t": range(1, 12), "ub": range(1, 12)}}, "121 runs, and the limit is 100"),
        ({"vary": ["t=1,2,3,4,5,6"], "budget": 3}, "cannot hold this sweep"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_load(machine, tiny_model, sweep, said):
    with pytest.raises(UserError, match=said):
        api.compare(tiny_model, ["llama-server"], **sweep)
    assert not machine.started


@given(st.lists(st.integers(1, 200_000), min_size=1, max_size=6), st.sampled_from([",", ", ", " ,"]))
def test_depths_are_read_in_any_order_and_spacing(depths, comma):
    assert depths_in([comma.join(map(str, depths))]) == depths_in(list(map(str, depths))) == sorted(set(depths))


@pytest.mark.parametrize("name", ["threads", "-t", "--threads", "n_threads", "THREADS"])
def test_a_setting_goes_by_any_of_its_names(name):
    (variation,) = variations_in([f"{name} = 2, 4", "t=4,8"])
    assert (variation.setting, variation.values) == ("n_threads", [2, 4, 8])


@given(st.sampled_from(["t", "fa", "ts", "temp", "ctk", "", "x"]), st.text("019.,;-ek=on fia²∞", max_size=12))
def test_any_text_gives_values_or_a_message(name, values):
    with contextlib.suppress(UserError):
        assert all(each.values for each in variations_in([f"{name}={values}"]))
    with contextlib.suppress(UserError):
        assert min(depths_in([values])) >= 0


@pytest.mark.engines
@pytest.mark.parametrize(("given", "context"), [({}, 5120), ({"ctx_size": 1024}, 1024)])
def test_a_bare_model_gets_the_context_that_its_depths_need(matched, tiny_model, given, context):
    with ending_after(blocks=1):
        result = api.compare(
            tiny_model, llama_cpp=matched, depth=[0, 4200], experiments=False, budget=AMPLE_BUDGET, **given
        )
    assert result.to_dict()["runs"][0]["facts"]["n_ctx"] == context
