"""The speed that a run should have, and how its own rates stand to that."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from perfdoctor.predict.memory import memory_of
from perfdoctor.predict.scenario import Scenario
from perfdoctor.predict.setup import ALL
from perfdoctor.predict.speed.basis import basis_of
from perfdoctor.predict.speed.times import prompt_seconds, token_seconds
from perfdoctor.record.facts import Timing
from perfdoctor.record.range import Range
from perfdoctor.record.wait import Speed, SpeedTest, Verdict
from perfdoctor.state.cards import on_cpu_alone
from perfdoctor.state.case import Case, once_a_case
from perfdoctor.state.scenario import is_benchmark_of_the_cpu, offloading_scenario, placement_is_known, scenario_of

_FEWEST_TOKENS = 16
_FEWEST_PROMPT_TOKENS = 64  # a shorter prompt's time is mostly that of starting
_USUAL_PROMPT, _LONG_PROMPT = 512, 2048
_RPC_ONLY_IF_USED = 6800  # earlier builds of llama-bench name RPC whenever it is built in
_MOST_JUDGED = 24  # prompts or tests of one run


@dataclass(frozen=True)
class Stretch:
    """So many tokens, read or generated after at least `depth` tokens of context, and at most `deepest`."""

    tokens: int
    depth: float
    deepest: float
    seconds: float | None = None  # None if there is no rate to judge


@once_a_case
def expected_speed(case: Case) -> Speed:
    alone = on_cpu_alone(case) or is_benchmark_of_the_cpu(case) or bool(case.log.listed_on_cpu)
    if lacking := _what_is_lacking(case):
        return Speed("unknown", lacking, cpu_only=alone)
    scenario = scenario_of(case)
    answer = generation_of(case)
    speed = Speed("unknown", basis_of(scenario, answer.depth), cpu_only=alone)
    speed.verdict, rates = _judged(scenario, "generation", [answer])
    speed.low, speed.expected, speed.high = rates
    # A card that is not in the table has a bandwidth from its driver, and nothing to judge its arithmetic by.
    if all(card.tflops for card in scenario.hardware.cards):
        speed.prompt_verdict, rates = _judged(scenario, "prompt", prompts_of(case))
        speed.prompt_low, speed.prompt_expected, speed.prompt_high = rates
        speed.tests = _tests(case, scenario)
    return speed


def expected_after(case: Case, settings: dict[str, Any]) -> Range | None:
    """Return the rate of generation with these settings changed, or None where none can be predicted."""
    if case.model and case.host and not placement_is_known(case):
        scenario = _as_it_would_place_itself(case, has_a_gpu=bool(case.host.gpus))
    else:
        scenario = None if _what_is_lacking(case) else scenario_of(case)
    return token_seconds(scenario.changed(settings), generation_of(case).depth).rate(1) if scenario else None


def _as_it_would_place_itself(case: Case, has_a_gpu: bool) -> Scenario | None:
    """With no log to show it, the layers are all on the CPU, or all on cards that are known to hold them."""
    scenario = offloading_scenario(case)
    if not has_a_gpu:
        return replace(scenario, hardware=replace(scenario.hardware, cards=())).with_setup(gpu_layers=0)
    scenario, cards = scenario.with_setup(gpu_layers=ALL, left_in_ram=0.0), scenario.hardware.cards
    fits = memory_of(scenario).on_cards() <= sum(card.most_mib or 0.0 for card in cards)
    return scenario if fits and all(card.nominal_gbs for card in cards) else None


def generation_of(case: Case) -> Stretch:
    """Return the run's generation as one token at its average depth, with the time that one client saw it take."""
    facts, run = case.facts, case.run
    if run.gen_tps:
        depth = (run.prompt_tokens or run.depth or 0) + (run.gen_tokens or 0) / 4
        deepest = (facts.n_ctx or depth) if case.watched else depth
        is_alone = len(run.clients) <= 1 and not (run.traffic and facts.activity and facts.activity.together.count)
        return Stretch(1, depth, max(depth, deepest), 1 / run.gen_tps if is_alone and not run.batches else None)
    answers = logged_parts(case, "generation")
    if case.app.is_benchmark:
        answers = _main_test(answers, facts.gen_tps)
    tokens = sum(each.tokens for each in answers)
    depth = sum(each.tokens * (each.depth + each.tokens / 2) for each in answers) / tokens if tokens else 0
    deepest = sum(each.tokens * (each.deepest + each.tokens / 2) for each in answers) / tokens if tokens else 0
    if not answers and facts.activity:
        deepest = facts.activity.longest_prompt
    rate = _logged_rate(case)
    return Stretch(1, depth, deepest, 1 / rate if rate else None)


def prompts_of(case: Case) -> list[Stretch]:
    """Return the prompts that can be judged, or else a usual one without a time."""
    facts, run = case.facts, case.run
    if run.gen_tps and run.prompt_tokens and run.prompt_tps and not run.clients and not run.batches:
        depth = min(run.depth or 0, run.prompt_tokens - 1)
        tokens = run.prompt_tokens - depth
        return [Stretch(tokens, depth, depth, tokens / run.prompt_tps if tokens >= _FEWEST_PROMPT_TOKENS else None)]
    were_together = facts.activity and facts.activity.together.count
    prompts = [] if run.gen_tps or were_together else logged_parts(case, "prompt")
    if case.app.is_benchmark and prompts:
        return _main_test(prompts, facts.prompt_tps)
    # The first request also waits for weights to be read from disk, and for kernels to be compiled.
    prompts = prompts[1:] if prompts and prompts[0].tokens < _LONG_PROMPT else prompts
    long = [each for each in prompts if each.tokens >= _FEWEST_PROMPT_TOKENS]
    return long[:: len(long) // _MOST_JUDGED + 1] or [Stretch(_USUAL_PROMPT, 0, 0)]


def _what_is_lacking(case: Case) -> str | None:
    if not placement_is_known(case):
        return "the log does not show where the weights lie"
    scenario = scenario_of(case)
    shape = scenario.shape
    if case.app.is_benchmark and "RPC" in case.facts.backends and (case.facts.build or 0) >= _RPC_ONLY_IF_USED:
        return "part of the model lies on another machine"
    if shape.basis == "assumed" or not (shape.active_is_known or shape.is_mixture):
        return "the log does not show how much of the model a token reads"
    if any(share.card and not share.is_idle and not share.card.nominal_gbs for share in scenario.shares):
        return "the memory bandwidth of its GPU is not known"
    return None


def _judged(
    scenario: Scenario, part: Literal["prompt", "generation"], stretches: list[Stretch]
) -> tuple[Verdict, tuple[float, float, float]]:
    """Return the verdict on these stretches together, and the lowest, expected and highest rate for them."""

    def seconds(stretch: Stretch, depth: float) -> Range:
        return prompt_seconds(scenario, stretch.tokens, depth) if part == "prompt" else token_seconds(scenario, depth)

    total = Range.exactly(0.0)
    for stretch in stretches:
        shallow = seconds(stretch, stretch.depth)
        deep = seconds(stretch, stretch.deepest) if stretch.deepest > stretch.depth else shallow
        total += Range(shallow.low, shallow.expected, deep.high)
    rate = total.rate(sum(stretch.tokens for stretch in stretches))
    taken = sum(stretch.seconds or 0.0 for stretch in stretches)
    verdict: Verdict = (
        "unknown" if not taken else "slow" if taken > total.high else "fast" if taken < total.low else "normal"
    )
    return verdict, rate.rounded()


def _tests(case: Case, scenario: Scenario) -> list[SpeedTest]:
    """Return each length that llama-bench tested, judged by itself."""
    tests = []
    parts: tuple[Literal["prompt", "generation"], ...] = ("prompt", "generation") if case.app.is_benchmark else ()
    for part in parts:
        for test in _by_length(logged_parts(case, part))[:_MOST_JUDGED]:
            seconds = test.seconds or 0.0
            middle = test.depth + test.tokens / 2
            judged = test if part == "prompt" else Stretch(1, middle, middle, seconds / test.tokens)
            verdict, (low, expected, high) = _judged(scenario, part, [judged])
            tests.append(SpeedTest(part, test.tokens, round(test.tokens / seconds, 2), verdict, low, expected, high))
    return tests


def _by_length(tests: list[Stretch]) -> list[Stretch]:
    """Return one test for each length, with the mean time of its repeats."""
    merged = []
    for tokens in dict.fromkeys(test.tokens for test in tests):
        alike = [test for test in tests if test.tokens == tokens]
        seconds = sum(test.seconds or 0.0 for test in alike) / len(alike)
        merged.append(Stretch(tokens, alike[0].depth, alike[0].depth, seconds))
    return merged


def _main_test(tests: list[Stretch], rate: float | None) -> list[Stretch]:
    """Return the one test whose rate the run's facts give."""
    by_distance = sorted(_by_length(tests), key=lambda test: abs(test.tokens / (test.seconds or 1.0) - (rate or 0.0)))
    return by_distance[:1]


def logged_parts(case: Case, part: Literal["prompt", "generation"]) -> list[Stretch]:
    """Return that part of each logged request. Without a prompt's whole length, all earlier ones may precede it."""
    facts = case.facts
    tested_depth = facts.other.get("n_depth")
    stretches, before = [], 0
    for timing in facts.timings:
        read = timing.prompt_tokens or 0
        if case.app.is_benchmark or isinstance(tested_depth, int):
            least = most = tested_depth if isinstance(tested_depth, int) else 0
        else:
            least = max((timing.request_tokens or read) - read, 0)
            most = least if timing.request_tokens else _most_cached(case, before, read)
            least, most = (least, most) if part == "prompt" else (least + read, most + read)
        before += read + (timing.gen_tokens or 0)
        tokens, ms = _part_of(timing, part)
        if tokens and ms:
            stretches.append(Stretch(tokens, max(least, 0), max(most, 0), ms / 1000))
    return stretches


def _most_cached(case: Case, earlier_tokens: int, read: int) -> int:
    facts = case.facts
    is_sample = facts.requests > len(facts.timings)
    room = max((facts.n_ctx or facts.n_ctx_train or 0) - read, 0)
    return room if is_sample else min(earlier_tokens, room or earlier_tokens)


def _part_of(timing: Timing, part: str) -> tuple[int | None, float | None]:
    return (timing.prompt_tokens, timing.prompt_ms) if part == "prompt" else (timing.gen_tokens, timing.gen_ms)


def _logged_rate(case: Case) -> float | None:
    """Return the rate of the requests that had the engine to themselves, if enough tokens were generated."""
    activity = case.facts.activity
    if not activity or not activity.generations.count:
        return case.facts.gen_tps
    if activity.together.count:
        return activity.alone.tokens / activity.alone.seconds if activity.alone.seconds else None
    return case.facts.gen_tps if activity.generations.tokens >= _FEWEST_TOKENS else None
