"""What `compare` says while it works, and whether it keeps its word."""

import re

import pytest

from tests.cli.running import invoked


def compared(model, *lines, flags=()):
    runs = [part for line in lines for part in ("--run", f"llama-server -m '{model}' -c 4096 {line}")]
    return invoked("compare", *runs, *flags)


def test_the_fix_comes_first_then_the_rates_then_the_proof(machine, tiny_model):
    machine.token_ms = lambda facts: 40 / facts.n_threads
    said = compared(tiny_model, "-t 8", "-t 1").stderr
    marks = [
        "Suspect: threads-too-few in llama-server -t 1",
        "Fix: -t 8",
        "Measuring",
        "Plan: ",
        "First rates",
        "Proved",
    ]
    places = [said.index(mark) for mark in marks]
    assert places == sorted(places) and said.count("Suspect: threads-too-few") == said.count("Plan: ") == 1


@pytest.mark.parametrize("load", [4, 60])
def test_a_slow_machine_gets_shorter_work_and_a_proof_in_the_time_announced(machine, tiny_model, load):
    machine.load_seconds, machine.token_ms = load, lambda facts: 400 if facts.n_threads == 1 else 200
    machine.prompt_ms = lambda facts, new, tokens: 100.0 * new
    done = compared(tiny_model, "-t 8", "-t 8 -fa on", "-t 1", "-t 1 -fa on")
    announced = int(re.search(r"Plan: (\d+) s", done.stderr)[1])
    assert machine.now <= 1.05 * announced and announced <= max(180, 8 * load)
    assert set(re.findall(r"\[\d+ of (\d+) s", done.stderr)) == {str(announced)}
    text = " ".join(done.stdout.split())
    assert "One change closes the gap" in text and "prompts were cut from 128 to 32 tokens" in text


def test_a_shortened_job_is_resumed_with_the_same_lengths(machine, tiny_model, tmp_path):
    machine.token_ms, machine.prompt_ms = lambda facts: 200, lambda facts, new, tokens: 100.0 * new
    compared(tiny_model, "-t 8", flags=["--out", tmp_path])
    machine.requests.clear()
    assert invoked("compare", "--resume", tmp_path).exit_code == 0
    assert machine.requests and max(len(request.prompt.split()) for request in machine.requests) <= 32


def test_lengths_that_the_user_chose_are_kept(machine, tiny_model):
    machine.token_ms, machine.prompt_ms = lambda facts: 200, lambda facts, new, tokens: 100.0 * new
    assert "were cut" not in compared(tiny_model, "-t 8", flags=["--depth", 64]).stdout
    assert min(len(request.prompt.split()) for request in machine.requests) > 128


def test_what_more_time_would_prove_is_said(machine, tiny_model):
    machine.load_seconds, machine.token_ms = 30, lambda facts: 40 / facts.n_threads
    text = " ".join(compared(tiny_model, "-t 1", flags=["--budget", 50]).stdout.split())
    assert re.search(r"threads-too-few in llama-server.*about 6\d s", text)


def test_ctrl_c_prints_the_answer_so_far(machine, tiny_model):
    def token_ms(facts):
        if len(machine.started) > 2:
            raise KeyboardInterrupt
        return 40 / facts.n_threads

    machine.token_ms = token_ms
    done = compared(tiny_model, "-t 8", "-t 1")
    assert done.exit_code == 130 and "compare --resume" in done.stderr
    assert re.match(r"llama-server -t 1 delivers 1\d% of", done.stdout) and "Fix: -t 8" in done.stdout
