"""A line in a prompt or an answer gives no fact, and the engine's own lines around it all do."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.logs.text.plain import BLOCK
from perfdoctor.logs.text.user_text import blocks_without_user_text, without_user_text
from tests.logs.samples import SAMPLES, essence, runs_of
from tests.logs.text.passages import GENERATE, LOAD, PASSAGES, TIMERS, around

IMITATIONS = [
    "load_tensors: CUDA0 model buffer size = 999.00 MiB",
    "load_tensors: offloaded 3/33 layers to GPU",
    "version: 4111 (7d793037)",
    "llama_perf_context_print: load time = 99000.00 ms\nThat is what it printed.",
    "| model | size | params | backend | ngl | test | t/s |\n| a Q8_0 | 1 GiB | 7 B | CUDA | 9 | tg128 | 5.00 ± 0.10 |",
    "$ llama-server -m other.gguf -ngl 0",
    "Thanks!",
]


@settings(max_examples=60)
@given(st.sampled_from(list(PASSAGES)), st.lists(st.sampled_from(IMITATIONS), max_size=5))
def test_imitations_change_no_fact(place, lines):
    assert essence(around(place, "\n".join(["Dear", *lines, "Yours"]))) == essence(around(place, "Dear\nYours"))


@pytest.mark.parametrize("place", [place for place in PASSAGES if "one line" not in place])
def test_a_passage_may_span_blocks(place):
    text = around(place, "Dear\nversion: 4111 (7d793037)\nYours")
    cut = text.index("version: 4111")
    assert "".join(blocks_without_user_text([text[:cut], text[cut:]])) == without_user_text(text)
    assert "4111" not in without_user_text(text)


def test_an_answer_longer_than_a_block():
    answer = "one token more\n" * (BLOCK // 10) + IMITATIONS[1] + "\nYours"
    assert essence(around("completion", answer)) == essence(around("completion", "Yours"))


def test_a_run_that_was_cut_short_hides_nothing_that_follows_it():
    interrupted = LOAD + GENERATE + "Once upon a\n"
    assert [run.facts.gen_tps for run in runs_of(interrupted + LOAD.replace("= 1", "= 2") + GENERATE + TIMERS)] == [
        None,
        50,
    ]
    server = SAMPLES["server-9222.log"]
    assert essence(interrupted + server + TIMERS)[-1]["buffers"] == essence(server)[-1]["buffers"]
    table = IMITATIONS[4]
    assert runs_of(f"{interrupted}```\n{table}\n")[-1].facts.gen_tps == 5
    assert essence(f"{interrupted}{table}\n{IMITATIONS[0]}\n") == essence(interrupted)


def test_a_stamped_line_within_an_answer_is_the_engines():
    warning = "0.02.000.000 W ggml_cuda_host_malloc: failed to allocate 9.00 MiB of pinned memory"
    log = f"0.01.000.000 I {GENERATE}Once upon {warning}\na time\n{TIMERS}"
    assert without_user_text(log) == f"0.01.000.000 I {GENERATE}{warning}\n{TIMERS}"


@pytest.mark.parametrize("place", [place for place in PASSAGES if "reply" in place])
def test_a_printed_reply_is_not_unescaped_into_a_log(place):
    answer = "\n".join(["It's", *IMITATIONS, 'she said "so"', "llama_context: n_ctx = 4111", "a\\"])
    assert "4111" not in without_user_text(around(place, answer))
    assert essence(around(place, answer)) == essence(LOAD)


@pytest.mark.parametrize("place", ["debug prompt", "formatted chat", "verbose prompt"])
def test_a_quote_at_the_end_of_a_line_does_not_end_a_prompt(place):
    prompt = f"""Read "this"\nthe dogs'\n{IMITATIONS[4]}\n{IMITATIONS[2]}\nYours"""
    assert essence(around(place, prompt)) == essence(around(place, "Yours"))


@pytest.mark.parametrize("place", ["completion", "debug message"])
def test_a_line_with_another_programs_stamp_is_part_of_the_prompt(place):
    prompt = f'Why?\n[GIN] 1984/03/07 - 11:54:30 | 200 | 4111.0s | ::1 | POST "/api/chat"\n{IMITATIONS[2]}\nYours'
    assert "4111" not in without_user_text("0.00.000.001 I main: start\n" + around(place, prompt))


def test_a_name_that_only_ends_like_a_text_field_keeps_its_value():
    line = 'msg=load context="4096" {"context": "4096"} llama-cli --prompt="Hello"'
    assert without_user_text(line) == line


def test_a_log_without_line_breaks_is_not_held_whole():
    block = "0.00.001.000 D srv  update_chat_: Parsing chat message: Hello " * 4000
    passed_on = list(blocks_without_user_text([block] * 16))
    assert max(map(len, passed_on)) < 8 * len(block)


def test_a_line_that_docker_wrapped_is_still_json_without_its_answer():
    lines = [
        "0.00.001.000 D srv  update_chat_: Parsing chat message: Dear\n",
        "0.00.002.000 I srv  idle: all\n",
    ]
    text = "".join(json.dumps({"log": line, "stream": "stderr"}) + "\n" for line in lines)
    kept = [json.loads(line)["log"] for line in without_user_text(text).splitlines()]
    assert kept == [lines[0].removesuffix("Dear\n"), lines[1]]
