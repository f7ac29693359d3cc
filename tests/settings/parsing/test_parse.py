import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import Command
from perfdoctor.settings.edit import model_of
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.parsing.config import with_config
from perfdoctor.settings.parsing.line import MAX_LINE, default_command, parse_run
from perfdoctor.settings.render import render

HOME = os.path.expanduser("~")


@pytest.mark.parametrize(
    ("line", "engine", "program"),
    [
        ("./build/bin/llama-cli", "llama-cli", ["./build/bin/llama-cli"]),
        ("llama-completion", "llama-cli", ["llama-completion"]),
        ("./main", "llama-cli", ["./main"]),
        ("$ ./server", "llama-server", ["./server"]),
        ("me@box:~/src$ llama-server-old", "llama-server", ["llama-server-old"]),
        ("llama serve", "llama-server", ["llama", "serve"]),
        ("llama server", "llama-server", ["llama", "server"]),
        ("llama client", "llama-cli", ["llama", "client"]),
        ("llama complete", "llama-cli", ["llama", "complete"]),
        ("llama completion", "llama-cli", ["llama", "completion"]),
        ("'/my tools/é/llama-cli'", "llama-cli", ["/my tools/é/llama-cli"]),
        (r"PS C:\ai> .\llama-server.exe", "llama-server", [r".\llama-server.exe"]),
        (r'& "C:\Program Files\llama-cli.exe"', "llama-cli", [r"C:\Program Files\llama-cli.exe"]),
        (r"build\bin\llama-cli", "llama-cli", [r"build\bin\llama-cli"]),
        ("python3.12 -u -m llama_cpp.server", "python-server", ["python3.12", "-u", "-m", "llama_cpp.server"]),
        ("uv run python -m llama_cpp.server", "python-server", ["uv", "run", "python", "-m", "llama_cpp.server"]),
    ],
)
def test_programs(line, engine, program):
    command = parse_run(f"{line} --model m.gguf")
    assert (command.engine, command.program, model_of(command), command.obstacles) == (engine, program, "m.gguf", [])


@pytest.mark.parametrize(
    "line",
    [
        "llama-cli -m m.gguf -t 2",
        "llama-cli \\\n  -m m.gguf \\ \r\n  -t 2 \\",
        "llama-cli \\ -m m.gguf \\ -t 2",
        "llama-cli\n  -m m.gguf # the model\n  -t 2",
        "llama-cli.exe `\r\n  -m m.gguf `\r\n  -t 2",
        'llama-cli.exe ^\n  -m "m.gguf" ^\n  -t 2',
        "llama-cli\u00a0-m “m.gguf” -t=2",
        "llama-cli -m m.gguf -t 2 2>&1 | grep x | tee 'a log'",
        "nohup llama-cli -m m.gguf -t 2 > out.txt 2> err.txt &",
        "echo hi | time -p llama-cli -m m.gguf -t 2 </dev/null",
        'M=m.gguf; llama-cli -m "${M}" -t 2',
    ],
)
def test_ways_to_type_one_line(line):
    command = parse_run(line)
    assert (command.args, command.obstacles) == (["-m", "m.gguf", "-t", "2"], [])


@pytest.mark.parametrize(
    "line",
    [
        "A=1 llama-cli",
        "env A=1 llama-cli",
        "export A=1 && llama-cli",
        "set A=1 && llama-cli.exe",
        '$env:A = "1"; llama-cli.exe',
        "A=1 Llama(n_ctx=1)",
        "A=1 n_ctx=1",
    ],
)
def test_variables(line):
    assert parse_run(line).env == {"A": "1"}


def test_wrappers_keep_their_arguments_and_give_up_their_variables():
    command = parse_run("http_proxy=x nice -n 5 numactl --membind=0 env -u B C=2 taskset -c 0-3 llama-cli")
    assert command.wrapper == ["nice", "-n", "5", "numactl", "--membind=0", "taskset", "-c", "0-3"]
    assert command.env == {"http_proxy": "x", "B": None, "C": "2"}


def test_home_is_expanded_only_where_a_shell_would():
    assert parse_run("llama-cli -m ~/m --lora=~/l -p '~/x'").args[1::2] == [f"{HOME}/m", f"{HOME}/l", "~/x"]


def test_a_pasted_line_cannot_read_our_environment(monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    assert model_of(parse_run("llama-cli -m $SECRET")) == "$SECRET"
    assert model_of(parse_run("llama-cli -m $M", environ={"M": "m.gguf"})) == "m.gguf"


def test_backslashes_in_a_pattern_do_not_make_a_line_windows():
    command = parse_run(r'llama-cli -ot "blk\.\d+\.ffn=CPU" -m my\ model.gguf')
    assert command.args == ["-ot", r"blk\.\d+\.ffn=CPU", "-m", "my model.gguf"]


@pytest.mark.parametrize(
    "line",
    [
        "Llama('m.gguf', n_ctx=64, type_k=8)",
        'llm = llama_cpp.Llama(\n  model_path="m.gguf",  # it\'s big\n  n_ctx=64, type_k=llama_cpp.GGML_TYPE_Q8_0,\n)',
        "model_path='m.gguf', n_ctx = 64, type_k=8",
        "model_path=m.gguf n_ctx=64 type_k=8",
        "from llama_cpp import Llama; Llama('m.gguf', n_ctx=64, type_k=8)",
        "py -c \"from llama_cpp import Llama; Llama('m.gguf', n_ctx=64, type_k=8)('hi')\"",
    ],
)
def test_keywords(line):
    command = parse_run(line, python="py")
    assert (command.program, command.keywords) == (["py"], {"model_path": "m.gguf", "n_ctx": 64, "type_k": 8})


def test_python_in_a_call_is_never_evaluated(tmp_path):
    command = parse_run(f"Llama(n_ctx=64, seed=open({(tmp_path / 'x').as_posix()!r}, 'w'))")
    assert (facts_of(command).n_ctx, facts_of(command).gpu_layers) == (64, 0)
    assert not list(tmp_path.iterdir())


def test_a_call_inside_a_prompt_is_text():
    assert parse_run('llama-cli -p "Llama(n_ctx=1)"').engine == "llama-cli"


def test_script_and_url():
    assert parse_run("python app.py --fast n=1").script == ["app.py", "--fast", "n=1"]
    assert parse_run("localhost:11434/v1/ --api-key k --pid 7") == Command(
        "endpoint", url="http://localhost:11434/v1", api_key="k", pid=7
    )


def test_container():
    command = parse_run("podman run --rm -it --gpus all -p8080:8080 -e LLAMA_ARG_THREADS=3 img:server -m /m.gguf")
    assert (command.engine, command.container.image, command.args) == ("llama-server", "img:server", ["-m", "/m.gguf"])
    assert facts_of(command).n_threads == 3
    inside = parse_run("docker run img python3 -m llama_cpp.server --model /m.gguf")
    assert (inside.engine, model_of(inside), facts_of(inside).other) == ("python-server", "/m.gguf", {})


def test_each_server_gets_flags_in_the_form_that_it_accepts():
    command = parse_run("python -m llama_cpp.server --n-ctx=64 --api-key k")
    assert (command.args, command.api_key) == (["--n_ctx", "64", "--api_key", "k"], "k")
    assert parse_run("llama-server --api_key=a,b").api_key == "a"


@pytest.mark.parametrize("engine", ["llama-cli", "llama-server", "python", "python-server"])
def test_default_command_holds_only_the_model(engine):
    facts = facts_of(default_command(engine, ["x"], "m.gguf"))
    assert (facts.model_path, set(facts.origin.values())) == ("m.gguf", {"default"})


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "names no engine"),
        ("ollama pull x", "runs no model"),
        ("llama-cli -p 'oops", "never closes"),
        ("docker compose up", "give its URL"),
        ("docker run --rm", "no image"),
        ("python -m vllm", "python -m vllm"),
        ("Llama(n_ctx=1", "not closed"),
        ("Llama(n_threads=os.cpu_count())", "evaluates no Python"),
        ("llama-cli -t $(nproc)", "nproc"),
        ("cd x && ./llama-cli", "also runs `cd`"),
        ("cd x && python app.py", "also runs `cd`"),
        ("sudo llama-cli", "sudo"),
        ("http://localhost:99999", "host and port"),
        pytest.param("x" * (MAX_LINE + 1), "at most", id="long"),
    ],
)
def test_what_cannot_be_run_says_why(line, said):
    with pytest.raises(UserError, match=said):
        with_config(parse_run(line))


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
PIECES = ["llama-cli", "main.exe", "python", "-m", "llama_cpp.server", "docker", "run", "Llama(", "n_ctx=", "env", "-u"]
PIECES += [
    "http://",
    "-t",
    "-ngl",
    "--tensor_split",
    "-e",
    "$env:A",
    "taskset",
    "-c",
    "1e999",
    "uv",
    "llama",
    "type_k=",
]
PIECES += [" "] * 12 + list("'\"\\`^$()[]{}=,;|&<>#~\n1-")


@settings(max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | texts, max_size=16).map("".join))
def test_any_text_is_a_command_or_a_user_error(line):
    with suppress(UserError):
        command = parse_run(line)
        assert facts_of(command).front_end == command.engine
        assert isinstance(render(command), str)


@settings(max_examples=200, deadline=None)
@given(st.sampled_from(["llama-cli", "/a b/llama-cli", r"C:\a b\llama-cli.exe"]), texts, texts, st.booleans())
def test_a_rendered_command_parses_back(program, prompt, value, wrapped):
    wrapper = ["taskset", "-c", "0,1"] if wrapped else []
    command = Command("llama-cli", [program], ["-p", prompt, "-t", "2"], env={"A": value}, wrapper=wrapper)
    assert parse_run(render(command)) == command


@settings(max_examples=100, deadline=None)
@given(texts | st.integers(-99, 99) | st.booleans() | st.lists(st.floats(0, 1), max_size=3))
def test_a_rendered_call_parses_back(value):
    command = Command("python", ["python"], keywords={"seed": value, "n_ctx": 8}, env={"A": "1"}, wrapper=["nice"])
    assert parse_run(render(command)) == command
