import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdoctor.engines.ollama.names import Listed, choose, may_be_a_name
from perfdoctor.engines.ollama.replies import read_lines
from perfdoctor.engines.ollama.server import address
from perfdoctor.record.errors import UserError

INSTALLED = [Listed("qwen3:8b"), Listed("llama3.2:latest"), Listed("me/tuned:v1"), Listed("far:latest", remote=True)]
REPLY = (
    b'{"response":"","thinking":"Hm"}\n{"response":" caf\xc3\xa9"}\n'
    b'{"done":true,"done_reason":"length","eval_count":2,"prompt_eval_count":9}\n'
)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Qwen3:8B", "qwen3:8b"), ("llama3.2", "llama3.2:latest"), ("library/qwen3:8b:local", "qwen3:8b")],
)
def test_a_name_is_taken_as_ollama_takes_it(typed, meant):
    assert may_be_a_name(typed) and choose(typed, INSTALLED, []) == meant


def test_without_a_name_the_loaded_model_is_taken_and_never_a_stub():
    assert choose(None, INSTALLED, ["me/tuned:v1", "far:latest"]) == "me/tuned:v1"
    assert choose(None, INSTALLED[2:], []) == "me/tuned:v1"


@given(st.text(max_size=40))
def test_any_name_gives_a_local_model_or_a_message(name):
    with contextlib.suppress(UserError):
        assert Listed(choose(name, INSTALLED, [])) in INSTALLED


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ('":8080"', "http://127.0.0.1:8080"),
        ("https://example.org/ollama/", "https://example.org:443/ollama"),
        ("[::1]:9", "http://[::1]:9"),
    ],
)
def test_the_address_is_the_one_that_ollama_run_would_use(host, url):
    assert address({"OLLAMA_HOST": host}) == url


@given(st.lists(st.integers(0, len(REPLY)), max_size=6))
def test_a_reply_reads_the_same_however_it_is_cut(cuts):
    edges = [0, *sorted(cuts), len(REPLY)]
    lines = read_lines([(float(n), REPLY[edges[n] : edges[n + 1]]) for n in range(len(edges) - 1)])
    assert (lines.text, lines.answer().gen_tokens, lines.answer().prompt_tokens) == (" café", 2, 9)
