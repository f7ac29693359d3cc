"""Which earlier gates count towards the latest one's losses, on made-up entries."""

import pytest

from perfdoctor.gate.metrics import check_history
from perfdoctor.gate.rules import Rules
from perfdoctor.history.accepting import accept_in
from perfdoctor.history.entries import gate_entry
from perfdoctor.history.file import append, open_history
from perfdoctor.history.lineage import lineage_of
from perfdoctor.record.finding import Effect
from perfdoctor.record.history import Acceptance, Entry, History, Side
from tests.gate.scripted import scripted


class Jobs:
    def __init__(self):
        self.history, self.rates, self.machine = History(), {"c0": 100.0}, 1.0

    def date(self):
        return f"{len(self.history.entries) + len(self.history.acceptances):05}"

    def gate(self, old, new, ratio, bias=1.0, error=0.005):
        self.rates[new] = self.rates[old] * ratio
        sides = [Side({"commit": name}, {}, {"gen_tps": self.rates[name] * self.machine}) for name in (old, new)]
        seen = Effect("gen_tps", *(ratio * bias * end for end in (1, 1 - error, 1 + error)))
        entry = Entry(self.date(), self.date(), new, sides[1], baseline=sides[0], paired=True, changes=[seen])
        check = check_history(lineage_of(entry, self.history), self.history, Rules({"gen_tps": 5.0}))
        self.history.entries.append(entry)
        return check

    def line(self, start, count, ratio, **options):
        return [self.gate(f"c{n}", f"c{n + 1}", ratio, **options) for n in range(start, start + count)][-1]

    def accept(self, label):
        self.history.acceptances.append(Acceptance(label, self.date()))


@pytest.fixture
def jobs():
    return Jobs()


def test_a_small_loss_is_not_charged_with_a_machine_that_slowed_long_ago(jobs):
    jobs.line(0, 5, 1.0)
    jobs.machine = 0.9
    jobs.line(5, 25, 1.0)
    check = jobs.line(30, 1, 0.99)
    assert (check.outcome, round(check.comparison.ratio, 2)) == ("passed", 0.99)


def test_a_slight_bias_in_every_job_adds_up_to_nothing(jobs):
    check = jobs.line(0, 60, 1.0, bias=0.9975)
    assert (check.outcome, check.comparison.ratio) == ("passed", 1.0)


def test_a_loss_that_noisy_jobs_cannot_confirm_is_still_said(jobs):
    jobs.line(0, 200, 1.0, error=0.045)
    check = jobs.line(200, 10, 0.98, error=0.045)
    assert check.is_probable_loss and check.comparison.ratio == pytest.approx(0.98**10)


def test_a_revert_takes_its_loss_back_and_a_repeated_job_counts_once(jobs):
    jobs.line(0, 1, 0.8)
    jobs.line(1, 1, 1.25)
    assert [jobs.line(2, 1, 0.97).comparison.ratio for _ in range(3)] == pytest.approx([0.97] * 3)


def test_repeating_the_accepted_job_forgives_no_later_one(jobs):
    jobs.line(0, 2, 0.9)
    jobs.line(2, 2, 0.97)
    jobs.line(1, 1, 0.9)
    jobs.accept("c2")
    check = jobs.line(4, 1, 0.97)
    assert (check.outcome, check.comparison.ratio) == ("regression", pytest.approx(0.97**3))


def test_an_accepted_rival_is_not_the_point_to_count_from(jobs):
    jobs.gate("c0", "rival", 0.7)
    jobs.accept("rival")
    jobs.rates["c1"] = 100.0
    assert jobs.line(1, 5, 0.97).outcome == "regression"


def test_a_label_that_came_again_can_be_accepted_again(tmp_path):
    append(tmp_path / "h", Acceptance("nightly", "2020"))
    append(tmp_path / "h", Entry("later", "2021", "nightly", Side()))
    accept_in([tmp_path / "h"], "nightly")
    assert len(open_history(tmp_path / "h").acceptances) == 2


def test_servers_and_their_models_are_told_apart_and_not_named():
    def entry(url, model):
        recording = scripted(8)
        recording.model = None
        for run in recording.runs:
            run.engine, run.command, run.facts.model_name = "endpoint", url, model
        return gate_entry(recording, "")

    one, moved = entry("http://zelda.example:8080", "acme-chat"), entry("https://link.example/v1", "acme-code")
    assert one.machine != moved.machine and one.model != moved.model
    assert one.did_the_work_of(entry("http://zelda.example:9090", "acme-chat"))
    assert entry("http://127.0.0.1:8080", "acme-chat").machine["cpu"] == "Example 9000"
    assert "zelda" not in repr(one) and "acme" not in repr(one)
