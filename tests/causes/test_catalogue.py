import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.analysis.findings import find
from perfdoctor.causes.catalogue import all_causes, causes_by_family
from perfdoctor.record.facts import SETTINGS, Timing
from perfdoctor.reports.catalogue import REGENERATE, docs_page, list_as_text
from tests.causes.scripted import live, machine, pasted


def explain(*arguments):
    command = [sys.executable, "-m", "perfdoctor", "explain", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_each_cause_is_documented_in_a_file_of_its_own_name():
    ids = {cause.id for cause in all_causes()}
    for family, causes in causes_by_family().items():
        for cause in causes:
            assert import_module(f"perfdoctor.causes.{family}.{cause.id.replace('-', '_')}").CAUSE is cause
            assert all((cause.title, cause.explanation, cause.signs, cause.look_alikes, cause.remedy)), cause.id
            assert set(cause.follows_from) <= ids - {cause.id}, cause.id
    assert len(ids) == len(all_causes())


def test_the_docs_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "causes.md"
    assert page.read_text(encoding="utf-8") == docs_page(), f"run: {REGENERATE}"


def test_a_run_of_which_nothing_is_known_is_accused_of_nothing():
    assert find([pasted()])[0] == []


COUNT = st.none() | st.sampled_from([-1, 0, 1, 2, 8, 64, 512, 100_000])
AMOUNT = st.none() | st.sampled_from([0.0, 0.01, 1.0, 300.0, 1e7])
COUNTED = ("n_threads", "n_threads_batch", "cpus_total", "n_batch", "n_ubatch", "n_ctx", "top_k", "n_probs", "build")
TIMING = st.builds(Timing, *[COUNT, AMOUNT] * 3, AMOUNT, COUNT, COUNT, COUNT)
FACTS = st.fixed_dictionaries(
    {
        **dict.fromkeys((*COUNTED, "graph_splits", "n_vocab"), COUNT),
        **dict.fromkeys(("gen_tps", "prompt_tps", "load_ms", "model_mib", "ram_mib", "repeat_penalty"), AMOUNT),
        "front_end": st.sampled_from([None, "llama-server", "python"]),
        "timings": st.lists(TIMING, max_size=3),
    }
)


@settings(max_examples=150, deadline=None)
@given(FACTS, FACTS, AMOUNT)
def test_odd_figures_crash_no_cause(mine, theirs, quota):
    cases = [
        pasted(peers=[pasted(**theirs)], **mine),
        live(host=machine(cpu_quota=quota), sample={"threads_created": 9000, "major_faults": 9000}, **mine),
    ]
    findings, unchecked = find(cases)
    assert [each for each in unchecked if "crashed" in each.reason] == []
    assert all(finding.evidence for finding in findings)
    assert {name for finding in findings for change in finding.changes for name in change.settings} <= set(SETTINGS)


def test_the_list_names_every_cause_within_the_width():
    listed = list_as_text(60)
    assert all(f"  {cause.id} " in listed for cause in all_causes())
    assert max(map(len, listed.splitlines())) <= 60


def test_explain_prints_one_cause_under_any_spelling():
    assert "--logits_all" in explain("Logits_All").stdout
    assert json.loads(explain("numa", "--json").stdout)["family"] == "memory"
    assert len(json.loads(explain("--json").stdout)["causes"]) == len(all_causes())


def test_explain_suggests_a_cause_for_a_misspelt_id():
    done = explain("thred-churn\x1b[31m")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Did you mean thread-churn?" in done.stderr
    assert "\x1b" not in done.stderr
