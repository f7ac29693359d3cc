"""llama.cpp's config.ini as the lowest layer of a run's settings."""

import re
from dataclasses import replace

import pytest

from perfdoctor.analysis.fixes import where_it_goes
from perfdoctor.logs.read import facts_from_text
from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import ConfigIni
from perfdoctor.settings.command import IniFile
from perfdoctor.settings.dialects.config_ini import as_read_by, measured_copy, require_measurable
from perfdoctor.settings.edit import model_of, with_change, with_model
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.parsing.ini import parse_ini
from perfdoctor.settings.parsing.line import parse_run
from perfdoctor.settings.render import render
from perfdoctor.settings.table import BY_FLAG, OTHER_BY_FLAG

ROWS = {**BY_FLAG, **OTHER_BY_FLAG}
OFFERED = {*ROWS, *(row.variables[0] for row in ROWS.values() if row.variables), "-fa="} - {"--mlock", "--no-mmap"}
OFFERED |= {"--load-mode", "--cpu-moe", "--model", "-hf", "--api-key", "--hf-token", "--interactive", "--log-disable"}


def file_with(text, of_system=False):
    path = "SYSTEM" if of_system else "USER"
    return as_read_by(IniFile(path, parse_ini(text.encode(), path), of_system), OFFERED)


def run(user="", line="llama-server", system=""):
    return replace(parse_run(line), ini_files=(file_with(system, True), file_with(user)))


def value_of(command, name):
    facts = facts_of(command, request={})
    return getattr(facts, name, facts.other.get(name))


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("ubatch-size = 8", "n_ubatch", 8),
        ("ub = 8", "n_ubatch", 8),
        ("LLAMA_ARG_UBATCH = 8", "n_ubatch", 8),
        ("ubatch_size = 8\nUB = 8", "n_ubatch", 512),
        ("ubatch-size = 8\nub = 16", "n_ubatch", 8),
        ("ub = 8\n[*]\nub = 16", "n_ubatch", 8),
        ("[a-model]\nub = 8", "n_ubatch", 512),
        ("nkvo = 1", "kv_offload", False),
        ("no-kv-offload = false", "kv_offload", True),
        ("kv-offload = yes", "kv_offload", False),
        ("LLAMA_ARG_NO_KV_OFFLOAD = 1", "kv_offload", True),
        ("swa-full = false", "swa_full", True),
        ("cpu-moe = false", "n_cpu_moe", -1),
        ("mlock = true", "mlock", False),
        ("load-mode = mlock", "mlock", True),
        ("fa = off", "flash_attn", False),
        ("repack = off", "--no-repack", True),
        ("model = m.gguf", "model_path", "m.gguf"),
    ],
)
def test_keys_are_read_as_llama_cpp_reads_them(text, name, value):
    assert value_of(run(text), name) == value


def test_the_system_gives_way_to_the_user_then_to_variables_then_to_flags():
    command = run("t = 2\nb = 2\nub = 2", "LLAMA_ARG_BATCH=3 LLAMA_ARG_UBATCH=3 llama-server -ub 4", "c = 1\nt = 1")
    facts = facts_of(command)
    assert (facts.n_ctx, facts.n_threads, facts.n_batch, facts.n_ubatch) == (1, 2, 3, 4)
    assert facts.origin["n_ctx"] == "flag"


def test_overrides_add_up():
    facts = facts_of(run("ncmoe = 30\not = a=CPU", "llama-server -ncmoe 10 -ot b=CPU"))
    assert (facts.n_cpu_moe, facts.override_tensor) == (30, "a=CPU,b=CPU")


@pytest.mark.parametrize(
    ("text", "name", "value", "fix"),
    [
        ("threads = 8", "n_threads", 2, "-t 2, to override threads in USER"),
        ("nkvo = 1", "kv_offload", True, "--kv-offload, to override nkvo in USER"),
        ("load-mode = mlock", "mlock", False, "--load-mode mmap, to override load-mode in USER"),
        ("repack = 0", "--no-repack", None, "--repack, to override repack in USER"),
        ("c = 9\n[*]\nctx-size = 8", "n_ctx", None, "remove ctx-size, c from USER"),
        ("swa-full = 1", "swa_full", None, "remove swa-full from USER"),
        ("grammar = root", "grammar", False, "remove grammar from USER"),
        ("n-cpu-moe = 30", "n_cpu_moe", 10, "--n-cpu-moe 10; remove n-cpu-moe from USER"),
        ("n-cpu-moe = 30", "n_cpu_moe", 40, "--n-cpu-moe 40, to override n-cpu-moe in USER"),
        ("cpu-moe = 1", "n_cpu_moe", 10, "--n-cpu-moe 10; remove cpu-moe from USER"),
        ("ot = a=CPU", "override_tensor", "b=CPU", "-ot b=CPU; remove ot from USER"),
        ("ot = a=CPU", "override_tensor", "a=CPU,b=CPU", "-ot a=CPU,b=CPU, to override ot in USER"),
        ("ncffn = 30", "--n-cpu-ffn", "10", "--n-cpu-ffn 10; remove ncffn from USER"),
        ("spec-type = ngram-mod", "--spec-type", None, "remove spec-type from USER"),
    ],
)
def test_a_change_takes_effect_against_the_file_and_its_fix_names_the_file(text, name, value, fix):
    command = run(text)
    changed = with_change(command, Change({name: value}), OFFERED)
    assert value_of(run(measured_copy(changed), render(changed)), name) == value
    assert where_it_goes(Change({name: value}), replace(facts_of(command), flags=list(OFFERED))) == fix
    assert re.findall("remove .*", render(changed)) == re.findall("remove .*", fix)


def test_a_fix_names_the_file_only_where_it_has_a_say():
    facts = facts_of(run("t = 8\not = a=CPU", "llama-server -t 6 -ot b=CPU"))
    assert where_it_goes(Change({"n_ubatch": 512}), facts) == ""
    assert where_it_goes(Change({"n_threads": 2}), facts) == "-t 2"
    assert where_it_goes(Change({"override_tensor": None}), facts) == "remove ot from USER; remove -ot"


def test_the_systems_overrides_can_be_raised_and_not_lowered():
    command = run("ncmoe = 30", system="ncmoe = 10")
    assert facts_of(with_change(command, Change({"n_cpu_moe": 20}))).n_cpu_moe == 20
    with pytest.raises(UserError, match="No flag undoes ncmoe in SYSTEM"):
        with_change(command, Change({"n_cpu_moe": 5}))


def test_a_model_to_download_wins_over_the_line_until_the_job_names_one():
    command = run("hf = owner/model", "llama-server -m a.gguf")
    assert model_of(command) is None
    changed = with_model(command, "b.gguf")
    assert (model_of(changed), measured_copy(changed)) == ("b.gguf", "")


@pytest.mark.parametrize(
    "left_out",
    [
        *("connect = false", "LLAMA_ARG_CONNECT = 0", "connect-code = x", "tools = all", "mcp-servers-json = {}"),
        *("ag = on", "no-ag = off", "no-agent = 0", "LLAMA_ARG_NO_AGENT = 1", "no-webui-mcp-proxy = false"),
        *("log-file = a", "LLAMA_ARG_LOG_FILE = a", "log-prompts-dir = a", "lcd = a", "sleep-idle-seconds = 5"),
        *("host = 0.0.0.0", "ssl-key-file = a", "LLAMA_ARG_N_PREDICT = 1", "i = 1", "system-prompt = a"),
    ],
)
def test_the_copy_leaves_out_what_a_line_would_lose(left_out):
    command = run(f"[*]\n{left_out}\nnew-option = 1\n[other]\nc = 1")
    assert measured_copy(command) == "[*]\nnew-option = 1\n"


@pytest.mark.parametrize("text", ["connect = false", "no-agent = 0", "tools = all", "interactive = 1", "log-disable ="])
def test_the_systems_file_stops_a_measurement(text):
    with pytest.raises(UserError, match=f"SYSTEM sets {text.split()[0]}, so "):
        require_measurable(file_with(text, True), is_server=True)


def test_what_is_harmless_in_the_systems_file_or_can_be_undone_stops_nothing():
    text = "agent = false\nno-ui-mcp-proxy = 1\nport = 1\nsleep-idle-seconds = 5\n[other]\nconnect = 1"
    require_measurable(file_with(text, True), is_server=True)
    require_measurable(file_with("connect = 1", True), is_server=False)
    assert measured_copy(run(system=text)) == "[default]\nsleep-idle-seconds = -1\n"


def test_secrets_stay_out_of_the_facts():
    command = run("api-key = hush\nLLAMA_API_KEY = hush\nhf-token = hush\nHF_TOKEN = hush\nconnect-code = hush\nt = 1")
    assert "hush" not in repr((command, facts_of(command), render(command)))


@pytest.mark.parametrize("path", ["/home/a b/.config/llama.cpp/config.ini", r"C:\ProgramData\llama.cpp\config.ini"])
def test_a_log_names_the_file_and_not_what_it_holds(path):
    facts = facts_from_text(f"0.00.001.204 I using config file: {path}\nllama_context: n_ubatch = 8\n")
    assert facts.config_ini == [ConfigIni(path)]
    assert where_it_goes(Change({"n_ubatch": 512}), facts) == f"-ub 512, to override any ubatch-size in {path}"
    assert where_it_goes(Change({"n_cpu_moe": 4}), facts) == f"--n-cpu-moe 4; remove any n-cpu-moe from {path}"
