"""What real engines say that they read, on a model that makes about two tokens of a word."""

import pytest

from perfdoctor.measure.job import Job
from perfdoctor.measure.plan import Plan, commands_for
from perfdoctor.record.change import Change
from perfdoctor.record.profile import Profile
from perfdoctor.record.store import open_recording
from tests.engines.driving import ignore, line_for, started
from tests.least_work import compared
from tests.ollama_real import ollama_program, serving
from tests.vocabularies import write_model_with
from tests.watch.relayed.real import llama_server

pytestmark = pytest.mark.engines
# With its prompt and its answer, this fits the lines' context of 1,024. In words it would not.
DEPTH = 850


@pytest.fixture(scope="module")
def small_vocabulary(tmp_path_factory):
    return write_model_with("sentencepiece", tmp_path_factory.mktemp("models") / "small.gguf")


@pytest.fixture
def read_by(tmp_path):
    """Return a function that compares lines, and gives for each run the prompt tokens that its engine stated."""

    def read(lines, *flags):
        result = compared(*(word for line in lines for word in ("--run", line)), *flags, "--out", tmp_path / "job")
        assert [run["reason"] for run in result["runs"] if run["status"] != "ok"] == []
        recording = open_recording(tmp_path / "job")
        assert len({run.scale for run in recording.runs}) == 1
        timed = [recording.slices_of(run.name) for run in recording.runs]
        return [[answer.prompt_tokens for piece in pieces for answer in piece.answers] for pieces in timed]

    return read


def assert_all_near(counts, wanted):
    assert all(counts)
    assert all(count == pytest.approx(wanted, rel=0.02, abs=2) for of_run in counts for count in of_run), counts


@pytest.mark.parametrize(
    ("flags", "wanted"), [(["--profile", "ci", "--depth", DEPTH], DEPTH + 64), (["--profile", "chat"], 192)]
)
def test_every_front_end_reads_the_length_that_was_asked(matched, b9222, small_vocabulary, read_by, flags, wanted):
    lines = [
        line_for(matched, name, small_vocabulary) for name in ("llama-cli", "llama-server", "python", "python-server")
    ]
    lines += [line_for(b9222, name, small_vocabulary) for name in ("llama-cli", "llama-server")]
    assert_all_near(read_by(lines, *flags), wanted)


def test_the_demo_model_reads_the_length_that_was_asked(b9222, model, read_by):
    assert_all_near(read_by([line_for(b9222, "llama-server", model)], "--profile", "ci", "--depth", 200), 264)


@pytest.mark.parametrize("kind", ["letters", "bpe", "wordpiece"])
def test_a_server_whose_file_is_unknown_is_asked(b9222, kind, tmp_path, read_by):
    with llama_server(b9222, write_model_with(kind, tmp_path / "m.gguf"), "-c", 1024, "-np", 1) as url:
        assert_all_near(read_by([url], "--profile", "ci", "--depth", DEPTH), DEPTH + 64)


def test_a_running_python_server_counts_only_in_whole_answers(matched, small_vocabulary, tmp_path):
    with started(line_for(matched, "python-server", small_vocabulary)) as server:
        commands = commands_for([server._wire.root], ["url"], None, None, Change())
        with Job(Plan("compare", commands, Profile(depth=DEPTH), out=tmp_path, quiet=True)) as job:
            job.fleet.start("url", "compare", job.slicer.request("url", 0, 2))
            job.slicer.warm_up("url", 0)
            requests = [job.slicer.request("url", serial, 2) for serial in range(3)]
        assert_all_near([[server.ask(request, ignore).prompt_tokens for request in requests]], DEPTH + 128)


def test_ollama_reads_the_length_that_was_asked(small_vocabulary, tmp_path, read_by, monkeypatch):
    with serving(tmp_path / "store", tmp_path) as server:
        server.create("small", small_vocabulary, "PARAMETER num_thread 1", "PARAMETER num_ctx 1024")
        monkeypatch.setenv("OLLAMA_HOST", server.env["OLLAMA_HOST"])
        monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
        counts = read_by([f"{ollama_program()} run small"], "--profile", "ci", "--depth", DEPTH)
    assert_all_near(counts, DEPTH + 64)


def test_each_turn_adds_its_length_and_the_answer(b9222, small_vocabulary, tmp_path, read_by):
    # The answer is three tokens, also when it is read back.
    text = "prompt_tokens = 96\nsystem_tokens = 200\nturns = 3\n[request]\ngrammar = 'root ::= \"!!!\"'"
    (profile := tmp_path / "talk.toml").write_text(text)
    ((first, second, third, *_),) = read_by([line_for(b9222, "llama-server", small_vocabulary)], "--profile", profile)
    assert (first, second - first, third - second) == pytest.approx((296, 99, 99), abs=2)


def test_a_length_that_cannot_fit_is_named_with_the_context(b9222, small_vocabulary):
    lines = [line_for(b9222, "llama-server", small_vocabulary, more) for more in ("", "-c 2048")]
    small, large = compared("--run", lines[0], "--run", lines[1], "--profile", "ci", "--depth", 1100)["runs"]
    assert "do not fit in the context" in small["reason"] and "1,228 tokens in a context of 1,024" in small["reason"]
    assert large["status"] == "ok"
