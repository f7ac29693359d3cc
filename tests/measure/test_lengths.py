"""Finding a scale, sharing it between runs, and keeping it."""

import math
import zlib
from dataclasses import replace

import pytest

from benchmarks.paced_server import Pace
from perfdoctor.measure.counting import scale_from_engine, scale_from_file
from perfdoctor.measure.job import Job
from perfdoctor.measure.plan import Plan, commands_for
from perfdoctor.record.change import Change
from perfdoctor.record.profile import Profile
from perfdoctor.record.store import Writer, open_recording
from perfdoctor.workloads.prompts import ONE_EACH, prompt_for
from tests.engines.adapters.test_endpoint import serving
from tests.least_work import compared
from tests.vocabularies import write_model_with

COUNTERS = {
    "whole words": lambda text: 1 + len(text.split()),
    "pieces": lambda text: 2 + sum(1 + zlib.crc32(word.encode()) % 4 for word in text.split()),
    "bytes": lambda text: 1 + len(text),
    "in a template": lambda text: 35 + len(text.split()) + text.count("th"),
}


@pytest.fixture(scope="module")
def small_vocabulary(tmp_path_factory):
    return write_model_with("sentencepiece", tmp_path_factory.mktemp("models") / "small.gguf")


@pytest.mark.parametrize("tokens", [96, 128, 1000, 20_000])
@pytest.mark.parametrize("name", COUNTERS)
def test_short_questions_size_every_prompt(name, tokens):
    counter, asked = COUNTERS[name], []
    scale = scale_from_engine(lambda texts: asked.append(texts[0]) or counter(texts[0]), tokens)
    assert len(asked) <= (7 if name == "whole words" else 15) and max(map(counter, asked)) <= tokens + 1
    profile = Profile(depth=tokens - 96, prompt_tokens=96)
    counts = [counter(prompt_for(profile, serial, seed, scale)) for serial in range(8) for seed in range(4)]
    assert counts == [tokens] * 32


@pytest.mark.parametrize("stated", [None, 0, 5])
def test_a_count_that_is_missing_or_constant_gives_no_scale(stated):
    assert scale_from_engine(lambda texts: stated, 128) is None


class Counting(Pace):
    """States what its counter makes of each prompt."""

    def __init__(self, counter):
        super().__init__(5000, 0)
        self.counter = counter

    def lines(self, tokens, chat):
        count = str(self.counter(self.bodies[-1]["prompt"])).encode()
        for at, line in super().lines(tokens, chat):
            yield at, line.replace(b'"prompt_tokens": 5', b'"prompt_tokens": ' + count)


def test_servers_share_a_scale_only_if_they_count_alike(tmp_path):
    paces = [Counting(COUNTERS[name]) for name in ("pieces", "pieces", "bytes")]
    with serving(paces[0]) as first, serving(paces[1]) as second, serving(paces[2]) as third:
        result = compared("--run", first, "--run", second, "--run", third, "--depth", 500, "--out", tmp_path / "job")
    assert [run["prompt_tokens"] for run in result["runs"]] == [628] * 3
    scales = [run.scale for run in open_recording(tmp_path / "job").runs]
    assert scales[0] == scales[1] != scales[2]


@pytest.mark.parametrize("depth", [0, 3000])
def test_a_server_that_estimates_its_counts_is_matched_as_nearly(depth):
    with serving(Counting(lambda text: math.ceil(len(text) / 4))) as url:
        (run,) = compared("--run", url, "--depth", depth)["runs"]
    assert run["prompt_tokens"] == pytest.approx(depth + 128, rel=0.02, abs=4)


def test_a_server_that_states_no_counts_gets_a_word_a_token():
    with serving(pace := Pace(5000, 0, usage=False)) as url:
        result = compared("--run", url)
    assert len(pace.bodies[-1]["prompt"].split()) == 128
    assert sum("does not say how many tokens it reads" in note for note in result["notes"]) == 1


def compared_on(*models, flags=()):
    return compared(*(word for model in models for word in ("--run", f"llama-server -m '{model}'")), *flags)


def test_each_model_of_a_sweep_has_its_own_scale_and_costs_no_request(machine, tiny_model, small_vocabulary):
    compared_on(tiny_model, small_vocabulary, flags=["--depth", "300,900"])
    scales = [scale_from_file(str(model)) for model in (tiny_model, small_vocabulary)]
    expected = {prompt_for(Profile(depth=depth), 0, 0, scale) for scale in scales for depth in (300, 900)}
    assert {len(each.split()) for each in expected} >= {426, 1026} and len(expected) == 4
    beginnings = {each[: len(each) // 2] for each in expected}
    assert all(any(request.prompt.startswith(each) for each in beginnings) for request in machine.requests)
    assert all(any(request.prompt.startswith(each) for request in machine.requests) for each in beginnings)


@pytest.mark.parametrize("in_words", [False, True])
def test_a_resumed_job_keeps_its_prompts(machine, small_vocabulary, tmp_path, in_words):
    compared_on(small_vocabulary, flags=["--depth", 300, "--out", tmp_path / "first"])
    recording = open_recording(tmp_path / "first")
    # Not what the file would give again. Version 0.1.0 recorded no scale.
    recording.runs[0].scale = kept = None if in_words else replace(recording.runs[0].scale, added=40)
    Writer(tmp_path / "job", recording).close()
    machine.requests.clear()
    lines = [f"llama-server -m '{small_vocabulary}' {more}" for more in ("", "-t 2")]
    compared("--run", lines[0], "--run", lines[1], "--depth", 300, "--resume", tmp_path / "job")
    first_prompt = prompt_for(Profile(depth=300), 0, 0, kept or ONE_EACH)
    assert len(machine.started) >= 3
    assert {request.prompt for request in machine.requests if request.seed == 0} == {first_prompt}
    assert [run.scale for run in open_recording(tmp_path / "job").runs] == [kept, kept]


def test_the_first_chat_leaves_room_for_a_template_of_unknown_length(machine, tiny_model, tmp_path):
    (profile := tmp_path / "tight.toml").write_text("chat = true\ndepth = 900\ngen_tokens = 8")
    compared_on(tiny_model, flags=["--profile", profile])
    assert len(machine.requests[0].prompt.split()) <= 1028 - 120


def test_a_prompt_of_any_length_can_be_had_for_each_client(machine, small_vocabulary, tmp_path):
    commands = commands_for([f"llama-server -m '{small_vocabulary}'"], ["run"], None, None, Change())
    with Job(Plan("tune", commands, Profile(), out=tmp_path / "job", quiet=True)) as job:
        job.measure(["run"], seconds=0)
        short, long, other = (job.slicer.prompt_of("run", *each) for each in ((500, 0), (2000, 0), (2000, 1)))
    scale = scale_from_file(str(small_vocabulary))
    assert long == prompt_for(Profile(depth=1984, prompt_tokens=16), 0, 0, scale)
    assert long.startswith(short[: len(short) * 9 // 10]) and long.split()[:3] != other.split()[:3]
