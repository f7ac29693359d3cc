import pytest

from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.record.facts import Facts
from perfdoctor.record.host import Host
from perfdoctor.record.recording import Answer, Recording, Run, Slice


def watched(*token_seconds):
    """One request from each client. The last one sends top_k 0."""
    recording = Recording("watch")
    for number, seconds in enumerate(token_seconds, start=1):
        facts = Facts(top_k=0 if number == len(token_seconds) else 40, n_vocab=128_000, origin={"top_k": "request"})
        recording.runs.append(Run(f"client-{number}", "llama-server", facts=facts))
        answer = Answer([0.1, 0.1 + 100 * seconds], [1, 100])
        recording.slices.append(Slice(f"client-{number}", "compare", number, 1, number, 101, answer, fresh=False))
    return diagnose(recording)


@pytest.mark.parametrize(
    ("slow", "said"),
    [
        (0.02, "client-2 got 20% of client-1's speed, in too few requests to be sure. "),
        (0.0042, "Too few slices to tell the runs apart. Watch for longer."),
    ],
)
def test_few_watched_requests_still_show_a_plain_gap(slow, said):
    verdict = watched(0.004, slow).verdict
    assert verdict.startswith(said)
    assert verdict.endswith("cause: top-k-disabled.") == (slow == 0.02)


@pytest.mark.parametrize(("token_seconds", "rate"), [(0.0004, "2,500"), (0.001, "1,000"), (0.04, "25.0")])
def test_a_rate_is_never_written_with_an_exponent(token_seconds, rate):
    assert f"delivers {rate} tokens a second" in watched(token_seconds).verdict


def test_a_cause_of_slowness_is_not_given_as_the_reason_that_nothing_ran():
    run = Run("server", "llama-server", facts=Facts(n_threads=1), status="failed", reason="it exited with code 1")
    result = diagnose(Recording(runs=[run], host=Host("linux", logical_cpus=8, physical_cores=8)))
    assert [finding.cause for finding in result.findings] == ["threads-too-few"]
    assert result.verdict == "No run could be measured."
