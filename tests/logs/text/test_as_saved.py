"""However a log was saved, it gives the same facts; and no input raises."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.logs.text import plain
from tests.logs.samples import ENCODINGS, FRAMINGS, SAMPLES, essence, facts_of, runs_of

# JSON and CSV are written to files by programs, so nothing wraps or prefixes them.
TEXT = [name for name in SAMPLES if name.endswith((".log", ".md")) and "json" not in name]
LINES = sorted({line for text in SAMPLES.values() for line in text.splitlines()})
SERVER = SAMPLES["cuda-server-2025.log"]


@pytest.mark.parametrize("framing", FRAMINGS)
def test_framings(framing):
    for name in TEXT:
        assert essence(FRAMINGS[framing](SAMPLES[name])) == essence(SAMPLES[name]), name


@pytest.mark.parametrize("framing", FRAMINGS)
def test_quotes_lose_their_framing(framing):
    assert facts_of(FRAMINGS[framing](SERVER)).quotes["buffers"] == facts_of(SERVER).quotes["buffers"]


@settings(max_examples=60)
@given(st.sampled_from(TEXT), st.sampled_from(list(FRAMINGS)), st.sampled_from(ENCODINGS), st.booleans())
def test_encodings_of_any_framing(name, framing, encoding, crlf):
    text = FRAMINGS[framing](SAMPLES[name])
    saved = (text.replace("\n", "\r\n") if crlf and "cr" not in framing else text).encode(encoding, "replace")
    assert essence(saved) == essence(saved.decode(encoding))


@pytest.mark.parametrize(
    ("path", "encoding"),
    [("/données/é.gguf", "utf-8-sig"), ("D:/Мои документы/модели/м.gguf", "utf-16"), ("/模型/a", "utf-8")],
)
def test_paths_keep_their_letters(path, encoding):
    assert facts_of(f"srv load_model: loading model '{path}'".encode(encoding)).model_path == path


def test_utf16_appended_to_utf8():
    half = SERVER.index("llama_context: n_seq_max")
    assert essence(SERVER[:half].encode() + SERVER[half:].encode("utf-16-le")) == essence(SERVER)


@pytest.mark.parametrize("framing", ["crlf", "one-line", "docker-json", "wrapped-80"])
def test_nothing_is_lost_between_blocks(framing):
    requests = SERVER[SERVER.index("slot update_slots") :]
    text = FRAMINGS[framing](SERVER + requests * 800)
    assert len(text) > 2 * plain.BLOCK
    facts = facts_of(text)
    assert (facts.requests, facts.prompt_tps, facts.gen_tps) == (1602, 400, 30)


def test_half_a_character_in_json_can_be_printed():
    assert facts_of(r'{"log": "print_info: general.name = a\ud800"}').model_name == "a?"


def test_a_line_glued_to_generated_text():
    assert facts_of("and so I said to my dogllama_perf_context_print: eval time = 50.00 ms / 5 runs").gen_tps == 100


@st.composite
def damaged_line(draw):
    line = draw(st.sampled_from(LINES))
    start = draw(st.integers(0, len(line)))
    junk = draw(st.text(max_size=3) | st.sampled_from(["0", "9" * 30, '"', "|", "{", "\\", "-1", "inf", "\n", "٣"]))
    return line[:start] + junk + line[start + draw(st.integers(0, 6)) :]


@settings(max_examples=200)
@given(st.lists(damaged_line(), max_size=15), st.binary(max_size=20))
def test_damaged_logs_give_sane_facts(lines, noise):
    for run in runs_of(noise + "\n".join(lines).encode()):
        assert run.facts.gen_tps is None or 0 <= run.facts.gen_tps < float("inf")
        assert all(line.count > 0 and "\n" not in line.text and "\x1b" not in line.text for line in run.facts.said)
