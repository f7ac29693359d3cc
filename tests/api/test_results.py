import pytest

from perfdoctor import api
from perfdoctor.record.recording import Recording, Run
from tests.gate.command import saved
from tests.reports.scripted import comparison


@pytest.fixture
def result(tmp_path):
    return api.diagnose(saved(tmp_path / "full", comparison(gpus=1)))


def test_the_frames_hold_the_jsons_names_and_values(result):
    document, runs = result.to_dict(), result.runs_frame()
    native = document["runs"][0]
    assert {column.partition(".")[0] for column in runs} == set(native)
    assert (runs.gen_tps[0], runs["token_ms.p99"][0]) == (native["gen_tps"], native["token_ms"]["p99"])
    assert list(runs["facts.n_threads"]) == [2, 1]
    findings = result.findings_frame()
    assert list(findings) == list(document["findings"][0])
    assert list(findings.cause) == [each["cause"] for each in document["findings"]]
    samples = result.samples_frame()
    assert list(samples) == list(native["usage"]["generation"]) and len(samples) == 83


def test_the_tokens_give_the_rate(result):
    tokens = result.tokens_frame().query("stage == 'compare' and run == 'native'")
    assert tokens.tokens.sum() == 160 and tokens.token_ms.isna().sum() == 10
    assert 1000 / tokens.token_ms.mean() == pytest.approx(result.runs_frame().gen_tps[0], rel=0.02)


@pytest.mark.parametrize("name", ["runs_frame", "findings_frame", "tokens_frame", "samples_frame"])
def test_an_empty_frame_keeps_its_columns(result, tmp_path, name):
    nothing = api.diagnose(saved(tmp_path / "empty", Recording()))
    empty = getattr(nothing, name)()
    assert empty.empty and list(empty) == list(getattr(result, name)())
    assert len(empty.select_dtypes("number").columns) and "<table" not in nothing._repr_html_()


def test_a_notebook_shows_tables_with_the_users_text_escaped(result, tmp_path):
    assert result._repr_html_().count("<table") == 2 and result.verdict in repr(result) and len(repr(result)) < 200
    markup = "<img src=x onerror=alert(1)>"
    recording = comparison()
    recording.runs.append(Run(markup, "python", status="failed", reason=markup))
    marked = api.diagnose(saved(tmp_path / "marked", recording))
    marked.verdict = markup
    assert "<img" not in marked._repr_html_() and marked._repr_html_().count("&lt;img") >= 3
