"""Whole pastes: several people's runs, a Dockerfile, and what a shell or a journal does to a log."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.logs.names import PLAIN_PART, names_for
from perfdoctor.logs.text import plain
from perfdoctor.record.facts import Facts
from perfdoctor.reports.terminal.result import as_text
from tests.causes.logged import HEALTHY, rates
from tests.logs.samples import essence, facts_of, runs_of
from tests.logs.served import config, finding, result_of, said, visit


def timed(rate):
    return f"eval time = {400_000 / rate:.2f} ms / 400 tokens ( 1.00 ms per token, {rate} tokens per second)\n"


def thread():
    rates_by_program = {"llama-cli": (9, 15), "llama-server": (8.5, 4)}
    return "".join(
        f"{program} -m big.gguf -ngl 99 -ot exps=CPU\n"
        f"CUDA_VISIBLE_DEVICES=-1\n{timed(hidden)}CUDA_VISIBLE_DEVICES=0\n{timed(shown)}"
        for program, (hidden, shown) in rates_by_program.items()
    )


def test_runs_that_a_variable_sets_apart_stay_apart_and_are_named_for_it():
    named = {run.name: run.facts.gen_tps for run in runs_of(thread())}
    assert named == {"cli, GPU hidden": 9, "cli": 15, "server, GPU hidden": 8.5, "server": 4}


def test_a_gpu_that_is_hidden_for_a_control_run_is_no_fault():
    failed = "CUDA_VISIBLE_DEVICES=-1\nggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected\n"
    log = thread().replace("CUDA_VISIBLE_DEVICES=-1\n", failed)
    first = result_of(log).findings[0]
    assert (first.cause, first.run) == ("thread-churn", "server")
    assert finding("gpu-init-failed", log).status == "harmless"
    assert finding("gpu-init-failed", "llama-cli -m big.gguf -ngl 99\n", failed).status == "likely"


def test_nested_labels_keep_the_outer_one():
    log = "llama-server -m m.gguf\n\n" + "".join(
        f"commit {commit}\n\nrtr=yes\n{timed(10)}\nrtr=no\n{timed(20)}\n" for commit in ("0a1b2c3", "4d5e6f7")
    )
    assert [run.name for run in runs_of(log)] == [
        f"commit {commit}, rtr {on}" for commit in ("0a1b2c3", "4d5e6f7") for on in (1, 0)
    ]


def test_many_runs_keep_to_one_screen_with_their_differences_as_columns():
    log = "".join(f"llama-cli -m m.gguf -ub {8 << at}\n{HEALTHY}\n{rates(50 << at, 80)}\n" for at in range(12))
    lines = as_text(result_of(log), verbose=False).splitlines()
    assert len(lines) <= 30 and max(map(len, lines)) <= 80
    assert any("says t/s" in line and "n_ubatch" in line for line in lines)


@pytest.mark.parametrize(
    "start",
    [
        'ENTRYPOINT ["llama-server", "-m", "/my m.gguf", "-t", "3"]',
        'ENTRYPOINT ["llama-server"]\nCMD ["-t", "3", "-m", "/my m.gguf"]',
    ],
)
def test_a_dockerfiles_command_is_read(start):
    facts = facts_of(f"FROM base\n{start}\n")
    assert (facts.front_end, facts.n_threads, facts.model_path) == ("llama-server", 3, "/my m.gguf")


def test_a_dockerfiles_server_gets_its_config_from_the_same_paste():
    start = 'ENTRYPOINT ["python", "-m", "llama_cpp.server", "--config_file", "/srv/c.json"]\n\n'
    fix = finding("logits-all", start, json.dumps({"models": [{"model": "/m.gguf"}]}, indent=1)).fix
    assert fix.startswith('"logits_all": false') and "/srv/c.json" in fix


def test_powershells_error_preamble_changes_nothing():
    command, (first, rest) = "llama-server -m m.gguf -t 3\n", HEALTHY.split("\n", 1)
    preamble = (
        f".\\llama-server.exe : {first}\nAt line:1 char:1\n+ .\\llama-server.exe -m m.gguf -t ...\n+ ~~~~~~~~\n"
        "    + CategoryInfo          : NotSpecified: (x:String) [], RemoteException\n"
        "    + FullyQualifiedErrorId : NativeCommandError\n \n"
    )
    saved = (command + preamble + rest).replace("\n", "\r\n").encode("utf-16")
    assert essence(saved) == essence(command + HEALTHY)


@pytest.mark.parametrize("block", [700, plain.BLOCK])
def test_a_reversed_journal_reads_as_the_one_in_order(monkeypatch, block):
    monkeypatch.setattr(plain, "BLOCK", 4 * block)
    lines = (config() + "".join(visit(400 * at) for at in range(9))).splitlines(True)
    journal = [f"Mar 03 10:{at // 60:02}:{at % 60:02} box ollama[7]: {line}" for at, line in enumerate(lines)]
    forwards, backwards = result_of(*journal), result_of(*reversed(journal))
    assert (backwards.wait, backwards.verdict) == (forwards.wait, forwards.verdict) and forwards.wait.loads == 9


def test_counts_that_were_saved_as_floats_are_counts():
    row = {
        "model_type": "llama 8B Q4_0",
        "model_size": 4_000_000,
        "n_threads": 4,
        "n_depth": 0,
        "n_prompt": 0,
        "n_gen": 128,
    }
    floats = {key: float(value) if isinstance(value, int) else value for key, value in row.items()}
    assert essence(json.dumps([floats | {"avg_ts": 40.5}])) == essence(json.dumps([row | {"avg_ts": 40.5}]))
    assert facts_of(json.dumps([floats | {"avg_ts": 40.5}])).gen_tps == 40.5


def test_a_model_of_no_layers_crashes_nothing():
    log = said(0, 'msg="loading model" "model layers"=0 requested=-1') + said(1, 'msg="offloaded 3/4 layers to GPU"')
    assert [each for each in result_of(log).unchecked if "crashed" in each.reason] == []


def test_the_memory_table_stands_in_for_the_buffers():
    table = (
        "llama_memory_breakdown_print: | - CUDA0 (RTX 3070) | 8000 = 0 + (11000 = 1300 + 9400 + 300) + 0 |\n"
        "llama_memory_breakdown_print: | - Host | 750 = 228 + 0 + 522 |\n"
    )
    assert facts_of(table).kv_mib == 9400 and finding("vram-spill", table).status == "likely"
    assert facts_of(f"{HEALTHY}\n{table}").kv_mib == 512


TEXT = st.none() | st.text(max_size=12)
FACTS = st.builds(Facts, cache_type_k=TEXT, commit=TEXT, device=TEXT, n_threads=st.none() | st.integers(-1, 99))


@settings(max_examples=60, deadline=None)
@given(st.lists(FACTS, min_size=2, max_size=6))
def test_names_differ_and_hold_none_of_the_users_text(runs):
    names = names_for(runs)
    assert len(set(names)) == len(runs)
    assert all(PLAIN_PART.fullmatch(part) for name in names for part in name.split(", "))


PIECES = ["ENTRYPOINT [", "CMD [", '"llama-cli"', '"-t"', '"\\ud800"', ", ", "1", "]", "\n", "{}"]


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(PIECES)))
def test_no_dockerfile_crashes_the_reader(pieces):
    assert runs_of("".join(pieces) + "\n\n" + HEALTHY)
