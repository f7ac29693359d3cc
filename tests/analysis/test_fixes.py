import pytest

from perfdoctor.record.change import Change
from perfdoctor.record.facts import Facts
from perfdoctor.settings.dialects.binaries import read_flags
from perfdoctor.settings.dialects.ollama import steps
from tests.causes.logged import WHOLE, cuda
from tests.logs.samples import facts_of
from tests.logs.served import config, finding, result_of, said, visit

RELOADS = visit(0) + visit(400) + visit(800)


@pytest.mark.parametrize(
    ("log", "place"),
    [
        (config() + RELOADS, 'systemctl edit ollama, add Environment="OLLAMA_KEEP_ALIVE=-1"'),
        (config("/root/.ollama/models") + RELOADS, "-e OLLAMA_KEEP_ALIVE=-1"),
        (config(r"C:\\Users\\a\\.ollama") + RELOADS, "setx OLLAMA_KEEP_ALIVE -1"),
        (config("/Users/a/.ollama/models") + RELOADS, "launchctl setenv OLLAMA_KEEP_ALIVE -1"),
        (
            "".join(f"ollama-1  | {line}" for line in RELOADS.splitlines(True)),
            "compose file, add - OLLAMA_KEEP_ALIVE=-1",
        ),
    ],
    ids=["systemd", "docker", "windows", "macos", "compose"],
)
def test_ollamas_variables_come_with_their_place(log, place):
    assert place in finding("model-reloads", log).fix


def test_ollama_takes_llama_servers_variables_from_0_30():
    change = Change({"n_cpu_moe": 12, "fit_target": 256})
    assert steps(change, Facts(host_version="0.32.1")).startswith("LLAMA_ARG_N_CPU_MOE=12, LLAMA_ARG_FIT_TARGET=256")
    assert steps(change, Facts(host_version="0.24.0")) == ""
    assert "OLLAMA_FLASH_ATTENTION=1" in steps(Change({"cache_type_k": "q8_0"}), Facts(host_version="0.24.0"))


def test_ollamas_runner_line_is_read_as_llama_servers():
    flags = "-c 8192 -np 2 --flash-attn off --split-mode none --load-mode none --spec-type draft-mtp --port 4"
    facts = facts_of(said(0, f'msg="starting llama-server" cmd="/lib/llama-server --model /m/a {flags}"'))
    assert (facts.n_ctx, facts.n_parallel, facts.flash_attn, facts.split_mode, facts.mmap) == (
        8192,
        2,
        False,
        "none",
        False,
    )
    assert facts.other == {"--spec-type": "draft-mtp"}


def test_an_installers_user_gets_no_build_command_and_no_verbosity_flag():
    warning = "The following devices will have suboptimal performance due to a lack of tensor cores:\n"
    assert "-DGGML" in finding("no-matrix-cores", cuda(), "\n", warning, WHOLE).fix
    hosted = result_of(config(), said(1, 'msg="loading model" "model layers"=33 requested=1'), cuda(), "\n", warning)
    assert len(hosted.findings) == 2
    assert not [each for each in hosted.findings if "-D" in each.fix or "-lv" in (each.open_reason or "")]


def test_a_build_that_prints_its_load_mode_is_given_that_flag():
    mapped = "llama_model_loader: tensor overrides to CPU are used with mmap enabled\n"
    loading = "load_tensors: loading model tensors, this can take a while... ({})\n".format
    assert finding("mmap-with-overrides", mapped, loading("load_mode = mmap")).fix == "--load-mode none"
    assert finding("mmap-with-overrides", mapped, loading("mmap = true")).fix == "--no-mmap"


def test_a_setting_is_the_same_in_any_spelling():
    by_variable = read_flags([], {"LLAMA_ARG_BACKEND_SAMPLING": "1", "LLAMA_ARG_CACHE_RAM": "0"})
    assert (
        read_flags(["-bs", "-cram", "0"], {})
        == read_flags(["--backend-sampling", "--cache-ram", "0"], {})
        == by_variable
    )


def test_a_negating_variable_counts_by_its_presence():
    assert read_flags([], {"LLAMA_ARG_NO_KV_OFFLOAD": "0"})[0] == {"kv_offload": False}
