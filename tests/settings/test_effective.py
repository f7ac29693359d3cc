import pytest

from perfdoctor.engines.discovery.abilities import parse_help
from perfdoctor.record.facts import SETTINGS
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.parsing.line import parse_run
from perfdoctor.settings.table import TABLE

SERVER = "python -m llama_cpp.server"


def facts(line, **known):
    return facts_of(parse_run(line), **known)


def test_the_table_has_a_row_for_every_setting():
    assert set(TABLE) == set(SETTINGS)


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("llama-cli --top_k 0", "top_k", 0),
        ("llama-cli -t 2 --threads 4", "n_threads", 4),
        ("llama-cli -t -1", "n_threads", 8),
        ("llama-cli -ngl all", "gpu_layers", -1),
        ("llama-cli -ngl auto", "gpu_layers", None),
        ("llama-cli -c 0", "n_ctx", None),
        ("llama-cli -fa -t 2", "flash_attn", True),
        ("llama-cli -fa off", "flash_attn", False),
        ("llama-cli -fa auto", "flash_attn", None),
        ("llama-cli -nkvo", "kv_offload", False),
        ("llama-cli --load-mode none", "mmap", False),
        ("llama-cli -lm mmap+mlock", "mlock", True),
        ("llama-cli -ot a=CPU -ot b=CPU", "override_tensor", "a=CPU,b=CPU"),
        ("llama-cli -cmoe", "n_cpu_moe", -1),
        ("llama-cli -j {}", "grammar", True),
        ("LLAMA_ARG_NO_MMAP=1 llama-cli", "mmap", False),
        ("LLAMA_ARG_CTX_SIZE=64 llama-cli -c 32", "n_ctx", 32),
        ("Llama(type_k=8)", "cache_type_k", "q8_0"),
        ("Llama(numa=True)", "numa", "distribute"),
        (f"{SERVER} --logits_all False", "logits_all", False),
        (f"{SERVER} --n_gpu -1", "gpu_layers", -1),
        (f"{SERVER} --tensor_split 3 1", "tensor_split", "3,1"),
        (f"USE_MLOCK=0 {SERVER}", "mlock", False),
    ],
)
def test_what_the_user_chose(line, name, value):
    found = facts(line, logical_cpus=8)
    assert (getattr(found, name), found.origin[name]) == (value, "flag")


def test_defaults_differ_between_front_ends():
    lines = ("llama-server", "Llama()", SERVER)
    found = [facts(line, logical_cpus=6, physical_cores=6, request={}) for line in lines]
    assert [(f.n_threads, f.n_ctx, f.gpu_layers, f.logits_all, f.mlock, f.repeat_penalty) for f in found] == [
        (6, None, None, False, False, 1.0),
        (3, 512, 0, False, False, 1.0),
        (3, 2048, 0, True, True, 1.1),
    ]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("llama-cli", "flash_attn"),
        ("./main", "n_batch"),
        ("llama-server", "top_k"),
        ("python app.py", "gpu_layers"),
        ("Llama(**options)", "gpu_layers"),
        (f"{SERVER} --config_file c.json --n_ctx 8", "n_ctx"),
        ("http://localhost:1", "mmap"),
    ],
)
def test_what_cannot_be_known_is_not_guessed(line, name):
    assert getattr(facts(line), name) is None
    assert name not in facts(line).origin


def test_a_request_wins_over_a_flag():
    found = facts("llama-server --top-k 40", request={"top_k": 0, "response_format": {"type": "json_object"}})
    assert (found.top_k, found.origin["top_k"], found.grammar) == (0, "request", True)


def test_other_holds_unknown_settings_but_no_workload_or_secret():
    line = "taskset -c 0 llama-server -m m -p '-x' --port 1 --api-key k -hft t --poll 0 --no-warmup"
    assert facts(line).other == {"--poll": "0", "--no-warmup": True, "wrapper": "taskset -c 0"}


def test_a_misspelt_keyword_changes_nothing():
    found = facts("Llama(n_gpu_layer=99, top_k=0)")
    assert (found.gpu_layers, found.top_k, found.other) == (0, None, {"n_gpu_layer": 99, "top_k": 0})


def test_only_variables_that_bear_on_speed_are_kept():
    environ = {"OMP_NUM_THREADS": "1", "LLAMA_API_KEY": "k", "USER": "me", "GGML_X": "1"}
    assert facts("env -u GGML_X llama-cli", environ=environ).env == {"OMP_NUM_THREADS": "1"}
    assert facts("docker run img", environ=environ).env == {}


@pytest.mark.parametrize(("in_help", "mlock"), [("", True), ("LLAMA_ARG_MLOCK", True), ("LLAMA_ARG_LOAD_MODE", False)])
def test_a_variable_is_believed_unless_the_help_names_only_others(in_help, mlock):
    offered = parse_help(f"--mlock  lock it\n    (env: {in_help})").flags
    assert facts_of(parse_run("LLAMA_ARG_MLOCK=1 llama-server"), offered=offered).mlock is mlock
