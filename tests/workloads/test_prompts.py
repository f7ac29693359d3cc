import hashlib
import os
import random
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.record.profile import Call, Profile
from perfdoctor.record.scale import Scale
from perfdoctor.workloads.conversations import clients_of
from perfdoctor.workloads.prompts import ENDING, FILLER, ONE_EACH, WORDS, prompt_for

COSTS = {
    "whole": dict.fromkeys(WORDS, 1),
    "pieces": {word: random.Random(word).randint(1, 4) for word in WORDS},
    "bytes": {word: 3 + len(word) for word in WORDS},
}


def scale_of(costs, **around):
    filler, ending = (tuple((1, costs[word]) for word in words) for words in (FILLER, ENDING))
    return Scale(filler, ending, **around)


def count(text, costs):
    return sum(costs[word] for word in text.split())


def turns_of(profile, scale, serial=0, steady=False):
    turns = []
    for client in clients_of(profile, serial, 2, 9, steady, scale):
        with suppress(StopIteration):
            turns.append(next(client))
            while True:
                turns.append(client.send(" time"))
    return turns


@pytest.mark.parametrize("length", [1, 3, 10, 128])
def test_prompts_share_their_depth_and_differ_right_after_it(length):
    prompts = [prompt_for(Profile(prompt_tokens=length, depth=20), serial).split() for serial in range(100)]
    assert {len(words) for words in prompts} == {20 + length}
    assert len({tuple(words[:20]) for words in prompts}) == 1
    assert len({words[20] for words in prompts}) == 100
    assert {word for words in prompts for word in words} <= set(WORDS)


def test_a_users_prompt_is_kept_whole_behind_words_that_differ():
    text = 'Say "é"\\\n語 {x}'
    first, second = (prompt_for(Profile(prompt=text), serial) for serial in (0, 1))
    assert first.endswith(text)
    assert first.split()[0] != second.split()[0]


@pytest.mark.parametrize("costs", COSTS.values(), ids=COSTS)
@given(st.just(0) | st.integers(16, 3000), st.integers(24, 2000), st.integers(0, 10**6), st.integers(0, 99))
def test_every_prompt_has_its_length(costs, depth, length, serial, seed):
    profile = Profile(depth=depth, prompt_tokens=length)
    assert 2 + count(prompt_for(profile, serial, seed, scale_of(costs, added=2)), costs) == depth + length


@pytest.mark.parametrize(("name", "off"), [("whole", 0), ("pieces", 0), ("bytes", 2)])
def test_a_very_short_prompt_is_as_near_as_words_allow(name, off):
    costs = COSTS[name]
    for length in range(max(costs.values()), 24):
        counts = [count(prompt_for(Profile(prompt_tokens=length), n, 0, scale_of(costs)), costs) for n in range(60)]
        assert max(abs(each - length) for each in counts) <= off


@pytest.mark.parametrize("costs", COSTS.values(), ids=COSTS)
def test_a_greater_depth_begins_like_a_lesser(costs):
    lesser, greater = (prompt_for(Profile(depth=depth), 0, 0, scale_of(costs)) for depth in (1000, 3000))
    shared = os.path.commonprefix([lesser.split(), greater.split()])  # noqa: RUF071
    assert count(" ".join(shared), costs) >= 980


@pytest.mark.parametrize(("template", "text"), [(30, 97), (500, 64)])
def test_a_template_is_part_of_the_length_up_to_half_of_it(template, text):
    scale = scale_of(COSTS["pieces"], added=1, template=template)
    assert count(prompt_for(Profile(chat=True), 0, 0, scale), COSTS["pieces"]) == text
    assert count(prompt_for(Profile(), 0, 0, scale), COSTS["pieces"]) == 127


def test_a_conversation_grows_by_its_lengths():
    costs, profile = COSTS["pieces"], Profile(prompt_tokens=96, system_tokens=300, turns=3, chat=True)
    *_, last = turns_of(profile, scale_of(costs, template=20, turn=10))
    lengths = [count(each["content"], costs) for each in last.messages if each["role"] != "assistant"]
    assert lengths == [300, 76, 86, 86]


def test_replayed_traffic_has_the_lengths_and_the_shared_starts_of_the_real():
    costs, calls = COSTS["pieces"], [Call(0, 0, 500, 9), Call(0, 1, 700, 9, 0, 200, 500)]
    profile, scale = Profile(calls=calls, chat=True), scale_of(costs, template=20)
    for steady, wanted in ((False, 200), (True, 500)):
        first, second = turns_of(profile, scale, steady=steady)
        assert [20 + count(turn.prompt, costs) for turn in (first, second)] == [500, 700]
        shared = os.path.commonprefix([first.prompt.split(), second.prompt.split()])  # noqa: RUF071
        assert 20 + count(" ".join(shared), costs) == pytest.approx(wanted, abs=3)
        assert second.shared == pytest.approx(wanted / 700, abs=0.01)


def test_at_one_token_a_word_the_prompts_are_those_that_version_0_1_0_sent():
    """Its saved baselines are measured again with them."""
    profiles = [
        *(Profile(prompt_tokens=length, depth=depth) for length in (1, 5, 21, 64) for depth in (0, 1500)),
        Profile(prompt="Hello", depth=9),
        Profile(prompt_tokens=96, system_tokens=1500, tools=4, turns=3, clients=2, chat=True),
        Profile(task="rerank"),
        Profile(calls=[Call(0, 0, 500, 9), Call(0, 1, 700, 9, 0, 200, 500)]),
    ]
    texts = [[turn.prompt, *turn.inputs] for profile in profiles for turn in turns_of(profile, ONE_EACH, serial=7)]
    assert hashlib.sha256(repr(texts).encode()).hexdigest()[:16] == "a9219924d02a7665"


STRETCHES = st.lists(st.tuples(st.integers(-2, 300), st.integers(-2, 2000)), max_size=5).map(tuple)


@settings(max_examples=50)
@given(st.builds(Scale, STRETCHES, STRETCHES, st.integers(), st.integers(), st.integers()))
def test_any_scale_in_a_recording_gives_prompts_of_a_bounded_length(scale):
    turns = turns_of(Profile(depth=1500, turns=2, chat=True), scale)
    assert all(0 < len(turn.prompt.split()) <= 2000 * len(FILLER) for turn in turns)
