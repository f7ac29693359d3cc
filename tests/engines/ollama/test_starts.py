"""What a server and its runners were started with, from logs that no machine here can produce."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdoctor.engines.http.wire import Wire
from perfdoctor.engines.ollama.client import Client, Loaded, Shown
from perfdoctor.engines.ollama.copies import why_no_true_copy
from perfdoctor.engines.ollama.held import read_held
from perfdoctor.engines.ollama.server import describe_server
from perfdoctor.logs.ollama_starts import last_server_start
from perfdoctor.record.host import Gpu, Host
from perfdoctor.settings.command import HostServer
from tests.logs.served import config, said

ELSEWHERE = "http://ollama.invalid:11434"  # never contacted
ON_A_GPU = Loaded("a:latest", 9 << 30, 9 << 30, 4096, 86_400.0)


def llama_server(flags, model="aa"):
    command = f"/lib/llama-server --model /m/sha256-{model} --port 4000 -c 8192 -np 2 {flags}"
    return said(1, f'msg="starting llama-server" cmd="{command}"', "llama_server")


def own_runner(model="aa", requested=-1, **given):
    values = {"Parallel": 1, "BatchSize": 512, "FlashAttention": "Auto", "KvSize": 4096, "NumThreads": 8}
    values |= {"GPULayers": "33[ID:0 Layers:33(0..32)]", "MainGPU": 0, "UseMmap": "true", **given}
    request = " ".join(f"{key}:{value}" for key, value in values.items())
    return (
        said(1, f'msg="starting runner" cmd="/bin/ollama runner --model /m/sha256-{model} --port 4000"')
        + said(1, f'msg="loading model" "model layers"=33 requested={requested}')
        + said(1, f'msg=load request="{{Operation:commit {request}}}"', "runner")
    )


@pytest.fixture
def logged(tmp_path):
    def write(*parts):
        (tmp_path / "server.log").write_text("".join(parts))
        return str(tmp_path / "server.log")

    return write


@pytest.mark.parametrize(
    ("log", "variables"),
    [
        ([config(version="0.32.15", VULKAN="false")], {"OLLAMA_VULKAN": "false"}),
        ([config(version="0.32.15", VULKAN="true")], {}),
        ([config(VULKAN="false", SCHED_SPREAD="false", CONTEXT_LENGTH=0)], {}),
        ([config(VULKAN="true")], {"OLLAMA_VULKAN": "true"}),
        ([config(version="0.32.15", IGPU_ENABLE=0)], {"OLLAMA_IGPU_ENABLE": "0"}),
        ([config(version="0.32.15", FLASH_ATTENTION="false"), llama_server("--flash-attn auto")], {}),
        (
            [config(version="0.32.15", FLASH_ATTENTION="false"), llama_server("--flash-attn off", "bb")],
            {"OLLAMA_FLASH_ATTENTION": "0"},
        ),
        ([llama_server("--flash-attn off"), config(version="0.32.15", FLASH_ATTENTION="false")], {}),
        ([config(FLASH_ATTENTION="false"), own_runner(FlashAttention="Disabled")], {"OLLAMA_FLASH_ATTENTION": "0"}),
        ([config(FLASH_ATTENTION="false"), own_runner("bb", FlashAttention="Disabled")], {}),
    ],
)
def test_a_variable_that_was_switched_off_is_told_from_one_that_was_not_set(logged, log, variables):
    server = describe_server(ELSEWHERE, log=logged(*log), weights="/m/sha256-aa")
    assert server.variables == {"OLLAMA_KEEP_ALIVE": "5m0s", **variables}


@pytest.mark.parametrize(
    ("runners", "options"),
    [
        ([own_runner()], {}),
        ([own_runner(BatchSize=32), own_runner(), own_runner("bb", BatchSize=16)], {}),
        (
            [own_runner(requested=999, NumThreads=3, MainGPU=1, UseMmap="false")],
            {"num_gpu": 999, "num_thread": 3, "main_gpu": 1, "use_mmap": False},
        ),
        ([llama_server("-b 512 -ub 512 --split-mode none --main-gpu 1")], {}),
        (
            [llama_server("--load-mode none -b 64 -ub 64 -ngl 99 -t 8 --spec-draft-n-max 2")],
            {"use_mmap": False, "num_batch": 64, "num_gpu": 99, "num_thread": 8, "draft_num_predict": 2},
        ),
        ([own_runner(KvSize=2048)], None),
        ([own_runner("bb")], None),
    ],
)
def test_a_clients_options_are_told_from_ollamas_own_choices_on_a_gpu(logged, monkeypatch, runners, options):
    monkeypatch.setattr(Client, "loaded", lambda _: [ON_A_GPU])
    monkeypatch.setattr(Client, "show", lambda *_: Shown("/m/sha256-aa"))
    default = said(0, 'msg="vram-based default context" total_vram="16 GiB" default_num_ctx=4096', "routes")
    server = HostServer(ELSEWHERE, platform="linux", log_file=logged(config(), default, *runners))
    (held,) = read_held(Client(Wire(ELSEWHERE)), server, Host(physical_cores=8))
    assert (held.options if held.start else None) == options


def test_a_server_that_has_lost_its_gpu_is_not_replaced_by_a_copy_that_would_find_it():
    server, host = HostServer(ELSEWHERE, variables_known=True), Host(gpus=[Gpu("nvidia")])
    assert why_no_true_copy(server, ON_A_GPU, host) is None
    assert "GPU" in why_no_true_copy(server, Loaded("a:latest", 9 << 30, 0), host)


@given(st.data())
def test_a_damaged_log_gives_only_numbers_and_switches(data):
    log = config() + own_runner(requested=9) + llama_server("-b 64 -t 2")
    start = data.draw(st.integers(0, len(log)))
    end = data.draw(st.integers(start, len(log)))
    for runner in last_server_start(log[:start] + data.draw(st.text("0 :-x\n", max_size=8)) + log[end:]).runners:
        assert all(isinstance(value, int) for value in runner.options.values())
