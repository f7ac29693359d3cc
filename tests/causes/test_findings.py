from dataclasses import replace

from perfdoctor.analysis.findings import find, ranked
from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.record.change import Change
from perfdoctor.record.finding import Finding
from tests.causes.scripted import live, machine, pasted


def cause(id, answer, *follows_from):
    return Cause(id, "", "", "", "", "the remedy", answer if callable(answer) else lambda case: answer, follows_from)


def suspect(id, status, cost, *follows_from, **fields):
    return cause(id, Suspicion(status, id, ["a line"], cost, **fields), *follows_from)


def order(findings):
    return [(finding.cause, finding.root) for finding in findings]


def test_a_crash_is_unchecked_once_and_stops_nothing():
    causes = [cause("broken", lambda case: 1 / 0), cause("blind", Lacks("no line")), suspect("sound", "likely", 0.5)]
    findings, unchecked = find([pasted(name="a"), pasted(name="b")], causes)
    assert [(finding.cause, finding.run) for finding in findings] == [("sound", "a"), ("sound", "b")]
    assert [each.cause for each in unchecked] == ["broken", "blind"]
    assert "ZeroDivisionError" in unchecked[0].reason


def test_failed_runs_are_judged_and_skipped_ones_are_not():
    cases = [live(run={"name": status, "status": status}) for status in ("failed", "skipped")]
    assert [finding.run for finding in find(cases, [suspect("x", "likely", 0.5)])[0]] == ["failed"]


def test_the_fix_is_spelt_for_the_engine_then_advised():
    threads = suspect("x", "likely", 0.5, changes=[Change({"n_threads": 8})], advice="or buy a GPU", settle="measure")
    (finding,), _ = find([live(engine="python-server")], [threads])
    assert (finding.fix, finding.open_reason) == ("--n_threads 8; or buy a GPU", "measure")
    assert find([live(engine="python")], [threads])[0][0].fix.startswith("n_threads=8")
    assert find([pasted()], [suspect("x", "likely", 0.5)])[0][0].fix == "the remedy"


def test_a_default_is_told_from_a_choice():
    causes = [suspect("x", "likely", 0.5, setting="mlock")]
    (default,), _ = find([live(engine="python-server", origin={"mlock": "default"})], causes)
    (chosen,), _ = find([live(engine="python-server", origin={"mlock": "flag"})], causes)
    assert (default.from_default, chosen.from_default) == (True, False)
    assert "default of llama_cpp.server" in default.evidence[-1]


def test_a_chain_of_consequences_follows_its_root():
    causes = [
        suspect("other", "likely", 0.5),
        suspect("leaf", "likely", 0.9, "middle"),
        suspect("middle", "likely", 0.2, "root"),
        suspect("root", "likely", 0.1),
    ]
    assert order(find([pasted()], causes)[0]) == [("root", None), ("leaf", "root"), ("middle", "root"), ("other", None)]


def test_nothing_is_folded_under_a_hint_or_in_a_circle():
    hinted = [suspect("hint", "possible", 0.9), suspect("sure", "likely", 0.5, "hint")]
    assert order(find([pasted()], hinted)[0]) == [("sure", None), ("hint", None)]
    circle = [suspect("a", "likely", 0.9, "b"), suspect("b", "likely", 0.5, "a")]
    assert order(find([pasted()], circle)[0]) == [("a", None), ("b", None)]


def test_confirmed_leads_and_what_is_cleared_trails():
    rows = [("harmless", 0.0), ("ruled-out", 0.9), ("possible", 0.1), ("likely", 0.8), ("confirmed", 0.05)]
    findings = [Finding(status, "run", status, weight=cost) for status, cost in rows]
    assert ranked(findings) == findings[::-1]


def test_a_consequence_stands_alone_once_its_root_is_ruled_out():
    root, leaf = Finding("root", "run", "likely", weight=0.9), Finding("leaf", "run", "likely", weight=0.1, root="root")
    assert order(ranked([replace(root, status="ruled-out"), leaf])) == [("leaf", None), ("root", None)]


def test_the_python_servers_defaults_rank_by_what_they_cost():
    case = live(
        "warning: failed to mlock 4096-byte buffer",
        engine="python-server",
        host=machine(logical_cpus=8),
        n_threads=4,
        logits_all=True,
    )
    flagged = [finding.cause for finding in find([case])[0] if finding.status != "harmless"]
    assert flagged == ["threads-too-few", "logits-all", "mlock-failed"]
