import copy
from dataclasses import replace

import pytest

from perfdoctor.record.change import Change
from perfdoctor.settings.dialects.request import flags_for, request_for
from perfdoctor.settings.dialects.values import ENUMS
from perfdoctor.settings.edit import (
    can_change,
    flag_value,
    model_of,
    with_change,
    with_model,
    without_flags,
    without_workload,
)
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.hosts import host_named
from perfdoctor.settings.parsing.line import parse_run
from perfdoctor.settings.render import render, spell
from perfdoctor.settings.table import TABLE

SERVER = "python -m llama_cpp.server"
OLD = ["-fa", "--mlock", "--no-mmap", "-t"]
NEW = ["-fa", "-fa=", "--load-mode", "-t"]
COMMANDS = [parse_run(line) for line in ("llama-cli", "llama-server", "Llama()", SERVER, "docker run img")]
COMMANDS.append(replace(parse_run(f"{SERVER} --config_file c.json"), config={"models": [{"model": "m"}]}))


def values_of(setting):
    by_kind = {"int": [3, 5], "float": [0.5, 1.5], "bool": [True, False], "text": ["3,1", "1,2"]}
    return list(ENUMS.get(setting.name, by_kind[setting.kind]))


@pytest.mark.parametrize("setting", TABLE.values(), ids=TABLE)
def test_a_change_is_read_back_in_every_dialect_that_has_it(setting):
    read = 0
    for command in COMMANDS:
        for value in values_of(setting):
            if can_change(command, change := Change({setting.name: value})):
                before = copy.deepcopy(command)
                changed = with_change(command, change)
                assert command == before
                found = getattr(facts_of(changed, request={}), setting.name)
                assert found == value or (found is None and value == setting.neutral)
                command, read = changed, read + 1
    assert read


@pytest.mark.parametrize(
    ("line", "settings", "flags", "expected"),
    [
        ("llama-cli --threads 1 -c 8 -t 3", {"n_threads": 2}, (), "llama-cli -t 2 -c 8"),
        ("llama-cli", {"flash_attn": True}, OLD, "llama-cli -fa"),
        ("llama-cli -fa", {"flash_attn": False}, (), "llama-cli"),
        ("llama-cli", {"flash_attn": False}, NEW, "llama-cli -fa off"),
        ("llama-cli", {"mlock": True}, OLD, "llama-cli --mlock"),
        ("llama-cli", {"mlock": True}, NEW, "llama-cli --load-mode mmap+mlock"),
        ("llama-cli -lm mlock", {"mlock": False}, NEW, "llama-cli --load-mode none"),
        ("LLAMA_ARG_MLOCK=1 llama-cli", {"mlock": False}, OLD, "llama-cli"),
        ("llama-cli -cmoe -ot a=CPU -ot b=CPU", {"n_cpu_moe": 0, "override_tensor": None}, (), "llama-cli"),
        ("Llama(n_ctx=8)", {"cache_type_k": "q8_0", "n_ctx": None}, (), "Llama(type_k=8)"),
        (f"{SERVER} --logits_all=1", {"logits_all": False}, (), f"{SERVER} --logits_all false"),
    ],
)
def test_each_version_gets_its_own_spelling(line, settings, flags, expected):
    assert render(with_change(parse_run(line), Change(settings), flags)) == expected


def test_an_inherited_variable_cannot_undo_a_change(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_MLOCK", "1")
    assert with_change(parse_run("llama-cli"), Change({"mlock": False})).env == {"LLAMA_ARG_MLOCK": None}


@pytest.mark.parametrize(
    ("line", "bare"),
    [
        ("nice -n 5 llama-cli --poll 0 --no-warmup --lora-scaled a -0.5 --lora a --lora b", "llama-cli"),
        (f"{SERVER} --rope_freq_base 1.5 --embedding true --kv_overrides a=int:1 b=int:2", SERVER),
        ("Llama(n_thread=4, seed=1)", "Llama()"),
    ],
)
def test_other_round_trips(line, bare):
    other = facts_of(parse_run(line)).other
    assert facts_of(with_change(parse_run(bare), Change(other))).other == other != {}
    assert with_change(parse_run(line), Change(dict.fromkeys(other))) == parse_run(bare)


@pytest.mark.parametrize("line", ["llama-server --top-k 0 -j {}", "Llama()", SERVER, "http://localhost:1"])
def test_a_sampler_change_wins_over_the_profile(line):
    profile = {"top_k": 0, "json_schema": {}, "logprobs": True, "top_logprobs": 5, "dry_multiplier": 0.8}
    changed = with_change(parse_run(line), Change({"top_k": 40, "grammar": False, "n_probs": 0, "dry_multiplier": 0.0}))
    sent = request_for(changed.engine, profile | changed.request)
    assert {name: value for name, value in sent.items() if value} == {"top_k": 40}


@pytest.mark.parametrize(
    ("line", "change", "flags"),
    [
        ("http://localhost:1", Change({"n_threads": 2}), ()),
        ("http://localhost:1", Change(env={"A": "1"}), ()),
        ("llama-cli", Change({"logits_all": False}), ()),
        ("llama-cli", Change({"n_probs": 0}), ()),
        ("llama-cli", Change({"n_cpu_moe": 4}), OLD),
        ("llama-cli", Change({"seed": 1}), ()),
        ("Llama()", Change({"--poll": "0"}), ()),
        ("Llama()", Change({"draft_model": "d.gguf"}), ()),
        (SERVER, Change({"n_thread": 4}), ()),
        (f"{SERVER} --config_file unread.json", Change({"n_ctx": 8}), ()),
        ("docker run img", Change(wrapper=["taskset", "1"]), ()),
    ],
)
def test_a_change_that_would_do_nothing_is_refused(line, change, flags):
    assert not can_change(parse_run(line), change, flags)


def test_a_container_gets_variables_as_options():
    changed = with_change(parse_run("docker run --env=A=1 -e B=1 img"), Change(env={"A": "2", "B": None}))
    assert render(changed) == "docker run -e A=2 img"
    changed = with_change(parse_run("docker run -e MODEL=/m img"), Change({"logits_all": False}))
    assert render(changed) == "docker run -e MODEL=/m -e LOGITS_ALL=false img"


def test_only_the_workload_is_dropped():
    line = "LLAMA_ARG_PORT=1 llama-server -p '--hi' --n_predict -1 -i --color --host x --top-k 0 --poll 0"
    assert render(without_workload(parse_run(line))) == "llama-server --top-k 0 --poll 0"


def test_flags_are_found_under_any_spelling():
    command = parse_run("llama-cli --n_gpu_layers 5 --mlock -hf a/b")
    assert [flag_value(command, flag) for flag in ("-ngl", "--mlock", "-t")] == ["5", "", None]
    assert without_flags(command, "--gpu-layers", "--hf-repo").args == ["--mlock"]
    assert model_of(command) is None
    assert model_of(with_model(command, "m.gguf")) == "m.gguf"


@pytest.mark.parametrize(
    ("settings", "engine", "app", "expected"),
    [
        ({"n_threads": 2, "gpu_layers": -1}, "llama-cli", None, "-t 2 -ngl 999"),
        ({"n_threads": 2, "gpu_layers": -1}, "python", None, "n_threads=2, n_gpu_layers=-1"),
        ({"logits_all": False}, "python-server", None, "--logits_all false"),
        ({"kv_offload": True}, "log", None, "remove --no-kv-offload"),
        ({"top_k": 40}, "python", None, "top_k=40 in each call"),
        ({"n_probs": 0}, "llama-server", None, "leave n_probs and logprobs out of each request"),
        ({"n_threads": None}, "log", "ollama", "remove num_thread from the request's options, and from the Modelfile"),
        ({"gpu_layers": 20}, "log", "koboldcpp", "--gpulayers 20"),
        ({"mlock": False}, "log", "lm-studio", 'turn "Keep Model in Memory" off in the model\'s load settings'),
        ({"n_ctx": 8192, "mmap": False}, "log", "localai", "context_size: 8192, mmap: false in the model's YAML file"),
        ({"n_cpu_moe": 4}, "log", "text-generation-webui", "--n-cpu-moe 4 under extra-flags in the web UI's Model tab"),
        ({"n_threads": 4}, "log", "lemonade", "-t 4 in Lemonade's --llamacpp-args"),
    ],
)
def test_a_fix_is_spelt_for_its_front_end(settings, engine, app, expected):
    assert spell(Change(settings), engine, app=host_named(app)) == expected


def test_request_fields_in_each_dialect():
    fields = {"n_probs": 3, "mirostat": 2, "dry_base": 1.5, "top_k": None}
    assert request_for("python-server", fields) == {"logprobs": 3, "mirostat_mode": 2}
    assert request_for("python", fields, chat=True) == {"logprobs": True, "top_logprobs": 3, "mirostat_mode": 2}
    assert flags_for(fields) == ["--mirostat", "2", "--dry-base", "1.5"]
    assert flags_for(fields, ["--mirostat"]) == ["--mirostat", "2"]
    json_mode = {"response_format": {"type": "json_object"}}
    assert flags_for(json_mode) == ["--json-schema", '{"type": "object"}']
    assert list(request_for("python", json_mode)) == ["grammar"]
