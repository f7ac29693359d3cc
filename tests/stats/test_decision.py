import math
import random

import pytest
from scipy.stats import norm

from perfdoctor.stats.decision import Gain, Question, decide, decide_one


def side(ratio, error):
    """A side whose logarithm has this standard error."""

    def gain(alpha):
        margin = math.exp(error * norm.isf(alpha / 2))
        return Gain(ratio, ratio / margin, ratio * margin)

    return gain


def test_each_of_several_sides_gets_its_own_decision():
    sides = [side(1.3, 0.01), side(0.7, 0.01), side(1.0, 0.01), side(1.0, 0.2), lambda _: Gain(9.0), lambda _: None]
    assert decide(sides, Question(matters=1.03, tolerance=1.03)) == ["faster", "slower", "same", "open", "open", "open"]


@pytest.mark.parametrize(
    ("ratio", "error", "question", "decision"),
    [
        (1.02, 0.001, Question(matters=1.03, tolerance=1.03), "same"),
        (0.9, 0.06, Question("gain", tolerance=1.03), "same"),
        (0.9, 0.06, Question("loss", tolerance=1.03), "open"),
        (0.93, 0.02, Question("loss", beyond=1.05, tolerance=1.05), "open"),
        (0.85, 0.02, Question("loss", beyond=1.05, tolerance=1.05), "slower"),
        (1.1, 0.04, Question("gain"), "faster"),
        (1.1, 0.04, Question("gain", alpha=0.001), "open"),
        (1.3, 0.06, Question(precision=1.12), "open"),
        (3.0, 0.06, Question(precision=1.12), "faster"),
    ],
)
def test_the_question_sets_what_is_enough(ratio, error, question, decision):
    assert decide_one(side(ratio, error), question) == decision


def test_more_sides_bring_no_more_false_claims():
    rng, jobs = random.Random(0), 400
    claims = (decide([side(rng.lognormvariate(0, 0.05), 0.05) for _ in range(8)], Question()) for _ in range(jobs))
    assert sum(set(each) != {"open"} for each in claims) < 0.08 * jobs
