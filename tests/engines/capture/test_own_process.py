"""A script that is measured inside its own process, on the real binding."""

import re
import textwrap

import pytest

from perfdoctor.analysis.fixes import where_it_goes
from perfdoctor.engines.discovery.find import find_engines
from perfdoctor.engines.engine import Request
from perfdoctor.engines.open import open_engine, read_line
from perfdoctor.record.change import Change
from perfdoctor.settings.edit import with_change
from tests.cli.running import finding, invoked, line
from tests.engines.driving import ignore
from tests.least_work import compared, result_of, trying_only

pytestmark = pytest.mark.engines

START = """\
import sys, time
from llama_cpp import Llama, LogitsProcessorList, StoppingCriteriaList
SETTINGS = {"n_ctx": 512,
            "n_threads": 1}
llm = Llama(sys.argv[1], verbose=False, **SETTINGS)
def secret_filter(ids, scores):
    time.sleep(0.03)
    return scores
"""


@pytest.fixture
def script(matched, tiny_model, tmp_path, monkeypatch):
    """The line that runs a script with this ending."""
    (tmp_path := tmp_path / "my_llama_cpp_bot").mkdir()
    monkeypatch.chdir(tmp_path)

    def write(ending):
        (tmp_path / "app.py").write_text(START + textwrap.dedent(ending))
        return line(*find_engines(None, str(matched))[2].program, "app.py", tiny_model)

    return write


def answered(command, *requests):
    engine = open_engine(command)
    try:
        engine.start(ignore, ignore)
        return [engine.ask(request, ignore) for request in requests], engine.facts()
    finally:
        engine.stop()


def test_a_slow_callback_is_named_proved_and_kept_out_of_a_report(script, tmp_path):
    run = script("llm('Hi', logits_processor=LogitsProcessorList([secret_filter]))")
    with trying_only("python-callback"):
        result = result_of("compare", "--run", run, "--budget", 60, "--out", tmp_path / "out")
    found = finding(result, "python-callback")
    assert found["status"] == "confirmed" and found["summary"].startswith("secret_filter() at app.py:6 takes")
    assert result["runs"][0]["gen_tps"] < 1 / 0.03 < result["fixed"][0]["gen_tps"]
    assert "leave out secret_filter() at app.py:6" in result["fixed"][0]["steps"]
    invoked("report", tmp_path / "out", "--output", tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text()
    assert "python-callback" in report and "secret_filter" not in report and "app.py" not in report
    assert re.search(r"Fix: leave out TEXT\d* at", report)


@pytest.mark.parametrize(
    "ending",
    [
        "for chunk in llm('Hi', stream=True, max_tokens=4):\n    print(chunk['choices'][0]['text']); time.sleep(0.03)",
        "for chunk in llm.create_chat_completion([], stream=True):\n    chunk['choices'][0]['delta']; time.sleep(0.03)",
        "for n, t in enumerate(llm.generate([1])):\n    llm.detokenize([t]); time.sleep(0.03)\n    if n == 2: break",
        "llm(input(), stopping_criteria=StoppingCriteriaList([lambda ids, scores: time.sleep(0.03) or True]))",
        "held = llm('Hi', stream=True)\nfor n, _ in enumerate(held):\n    time.sleep(0.03 if n < 2 else 999)",
    ],
    ids=["loop", "chat", "break", "stopping", "gone"],
)
def test_the_scripts_work_counts_for_every_token_until_it_is_left_out(script, ending):
    command = read_line(script(ending), None, None)
    (callback,) = command.captured.told.callbacks
    asked = Request("a b", 8, fields={"temperature": 0})
    without = Request("a c", 8, fields={"temperature": 0, callback.name: None})
    (first, _, last), facts = answered(command, asked, without, asked)
    assert first.gen_tokens == last.gen_tokens == 8 and min(first.times[-1], last.times[-1]) > 0.06
    assert facts.script.callbacks[0].token_ms > 10 and facts.script.lost == []


def test_a_change_wins_over_the_scripts_keyword_and_its_fix_names_the_line(script):
    command = read_line(script("llm('Hi',\n    top_k=0)"), None, None)
    _, facts = answered(with_change(command, Change({"n_threads": 2})))
    assert facts.n_threads == 2
    steps = where_it_goes(Change({"n_threads": 2, "top_k": 40, "n_batch": 64}), facts)
    assert steps == "n_threads=2 at app.py:4; top_k=40 at app.py:10; add n_batch=64 to Llama() at app.py:5"


def test_what_is_not_reproduced_is_in_the_verdict_and_the_notes(script):
    result = compared("--run", script(""))
    lost = "python was measured without the script's own requests, as it made none."
    assert result["verdict"].endswith(lost) and lost in result["notes"]
