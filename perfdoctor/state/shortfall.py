"""How far a run's rates fall short of the prediction, and what its figures alone suggest."""

from dataclasses import dataclass
from statistics import median

from perfdoctor.record.number import number
from perfdoctor.state.case import Case
from perfdoctor.state.cost import Cost
from perfdoctor.state.shape import is_mixture
from perfdoctor.state.speed import Stretch, expected_speed, generation_of, logged_parts, prompts_of

# Of the slow end of the range. Sound runs fall a little below it now and then, and mixtures further.
_FAR_BELOW, _FAR_BELOW_FOR_A_MIXTURE = 0.7, 0.5
_GPU_PROMPT_TPS = 200.0  # few CPUs read the prompts of a model of some size faster
_RAM_GENERATION_TPS = 12.0
_SEVERALFOLD = 3.0
_FEWEST_TOKENS = 32


@dataclass(frozen=True)
class Shortfall:
    part: str  # as a sentence names it
    rate: float
    expected: float
    cost: Cost
    is_far: bool  # further than the prediction's own error would explain


def shortfall_of(case: Case) -> Shortfall | None:
    """Return generation's if that is slow, and otherwise that of prompts."""
    # The time of a tiny test model is mostly overhead, which says nothing of a real one's.
    if case.model and case.model.synthetic:
        return None
    speed = expected_speed(case)
    far_below = _FAR_BELOW_FOR_A_MIXTURE if is_mixture(case) else _FAR_BELOW
    if speed.verdict == "slow" and speed.expected and speed.low:
        rate = _rate([generation_of(case)])
        cost = Cost(generation=1 - rate / speed.expected)
        return Shortfall("Generation", rate, speed.expected, cost, rate < far_below * speed.low)
    if speed.prompt_verdict == "slow" and speed.prompt_expected and speed.prompt_low:
        rate = _rate(prompts_of(case))
        cost = Cost(prompt=1 - rate / speed.prompt_expected)
        return Shortfall("Prompt reading", rate, speed.prompt_expected, cost, rate < far_below**2 * speed.prompt_low)
    for test in (each for each in speed.tests if each.verdict == "slow"):
        share = 1 - test.rate / test.expected
        cost = Cost(prompt=share) if test.part == "prompt" else Cost(generation=share)
        return Shortfall(f"The {test.part} test of {test.tokens} tokens", test.rate, test.expected, cost, False)
    return None


def what_figures_suggest(case: Case) -> list[str]:
    """Return a sentence for each telling pattern in the run's rates. None of them needs a prediction."""
    facts, sentences = case.facts, []
    prompt, generation = facts.prompt_tps or 0.0, facts.gen_tps or 0.0
    if prompt >= _GPU_PROMPT_TPS and 0 < generation < _RAM_GENERATION_TPS:
        sentences.append(
            f"Prompts run at {number(prompt)} t/s, which suggests that a GPU is in use and some weights are in RAM."
        )
    if facts.activity and facts.activity.together.count:
        return sentences  # requests in company differ for that reason
    answers = [each for each in logged_parts(case, "generation") if each.tokens >= _FEWEST_TOKENS]
    answers.sort(key=lambda each: each.depth)
    if len(answers) < 2:
        return sentences
    shallow, deep = answers[0], answers[-1]
    if deep.depth > 2 * shallow.depth and _rate([shallow]) > _SEVERALFOLD * _rate([deep]):
        sentences.append(
            f"It falls from {number(_rate([shallow]))} to {number(_rate([deep]))} t/s at a depth of {deep.depth:,.0f} "
            "tokens, which suggests that attention runs on the CPU or that the cache spills into RAM."
        )
        return sentences
    usual = median(each.depth for each in answers)
    rates = [_rate([each]) for each in answers if usual / 2 <= each.depth <= 2 * usual]
    if rates and max(rates) > _SEVERALFOLD * min(rates):
        sentences.append(
            f"Requests of one size run at {number(min(rates))} to {number(max(rates))} t/s, which suggests other work "
            "on the machine, throttling or paging."
        )
    return sentences


def _rate(stretches: list[Stretch]) -> float:
    return sum(each.tokens for each in stretches) / sum(each.seconds or 0.0 for each in stretches)
