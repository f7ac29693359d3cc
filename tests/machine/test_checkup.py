"""What `check` answers, for machines and engines that are described and not real."""

import io
import sys
from dataclasses import replace

import pytest
from rich.console import Console

from perfdoctor.analysis.figures.usage import summed
from perfdoctor.machine.checkup import checkup
from perfdoctor.probes.gpu.toolkit import find_toolkit
from perfdoctor.probes.host import read_host
from perfdoctor.probes.model.gguf import read_model
from perfdoctor.probes.sampling.spans import Spans
from perfdoctor.record.facts import Device, Facts, Said
from perfdoctor.record.host import Gpu, Host, Toolkit
from perfdoctor.record.model import Model
from perfdoctor.record.recording import Run
from perfdoctor.reports.terminal.check import print_checkup
from tests.probes.models import mixture
from tests.probes.trees import large_host, proc_stat, write

CARD = Gpu("nvidia", 0, "RTX 4090", 24564, 23000, False, "570.86", "12.8", "8.9")
HOST = Host("linux", machine="x86_64", cpu_flags=["avx", "avx2"], ram_mib=32768, available_mib=30000, gpus=[CARD])
NVCC = Toolkit("CUDA", "nvcc", "/usr/local/cuda-12.4/bin/nvcc", "12.4")
PYTHON = "/my venv/bin/python"
linux = pytest.mark.skipif(sys.platform != "linux", reason="sysfs names hold colons and links")


def binding(**facts):
    return Run("python", "python", facts=Facts(**{"binding_version": "0.3.16", "backends": ["CPU"], **facts}))


def examined(run, host=HOST, toolkit=NVCC, model=None):
    return checkup(host, model, [run], toolkit, PYTHON)


def shown(result):
    output = io.StringIO()
    print_checkup(result, Console(file=output, width=80))
    return output.getvalue()


def test_a_cpu_only_binding_gets_the_command_for_this_machine():
    result = examined(binding(binding_version="0.2.60"))
    [use] = result.gpu_use
    assert result.result.verdict == "python cannot use the RTX 4090."
    assert (use.uses_gpu, use.first) == (False, [])
    for part in (f"CUDACXX={NVCC.path}", "-DLLAMA_CUDA=on", "ARCHITECTURES=89", f"'{PYTHON}' -m pip install"):
        assert part in use.command
    both = f"{use.wheel}\nOr build it: {use.command}"
    assert [(it.cause, it.fix) for it in result.result.findings] == [("cpu-only-build", both)]
    assert shown(result).count(use.command) == 1


@pytest.mark.parametrize(
    ("toolkit", "architecture", "said"),
    [
        (Toolkit("CUDA", "nvcc"), "8.9", "Install the CUDA toolkit, version 12.8 or older"),
        (NVCC, "12.0", "Install CUDA 12.8 or newer"),
        (replace(NVCC, version="13.0"), "6.1", "no longer compiles"),
        (replace(NVCC, version="13.0"), "8.9", "Update the driver"),
    ],
)
def test_a_toolkit_that_will_not_do_is_named_before_the_command(toolkit, architecture, said):
    [use] = examined(binding(), replace(HOST, gpus=[replace(CARD, architecture=architecture)]), toolkit).gpu_use
    assert said in use.first[0]


def test_a_working_binding_is_told_that_it_must_ask_for_the_gpu():
    result = examined(binding(backends=["CUDA", "CPU"], devices=[Device("CUDA", 0, "RTX 4090")]))
    [use] = result.gpu_use
    assert (use.uses_gpu, use.command, result.result.findings) == (True, None, [])
    assert "n_gpu_layers=-1" in use.reason


def test_a_driver_fault_is_not_blamed_on_the_build():
    line = "ggml_cuda_init: failed to initialize CUDA: CUDA driver version is insufficient for CUDA runtime version"
    result = examined(binding(backends=["CUDA", "CPU"], said=[Said(line)]))
    assert (result.gpu_use[0].uses_gpu, result.gpu_use[0].command) == (False, None)
    assert [(it.cause, it.open_reason) for it in result.result.findings] == [("gpu-init-failed", None)]


def test_an_engine_that_does_not_tell_is_not_accused():
    [use] = examined(binding(backends=[])).gpu_use
    assert (use.uses_gpu, use.command) == (None, None)


def test_without_a_gpu_a_cpu_build_is_no_fault_but_missing_simd_is():
    host = replace(HOST, gpus=[], gpu_note="No GPU was found.")
    healthy = examined(binding(features={"AVX": 1, "AVX2": 1, "OPENMP": 1}, features_whole=True), host, None)
    assert (healthy.result.findings, healthy.gpu_use[0].command, healthy.simd["python"].unused) == ([], None, [])
    plain = examined(binding(features={"SSE3": 1, "OPENMP": 1}, features_whole=True), host, None)
    [finding] = plain.result.findings
    assert (finding.cause, plain.simd["python"].unused) == ("no-simd-build", ["AVX", "AVX2"])
    assert PYTHON in finding.fix and "CUDA" not in finding.fix
    assert shown(plain).count(finding.fix) == 1 and "To build python for this machine" in shown(plain)


def test_a_long_path_stays_whole():
    path = "/a-long/" * 20 + "python"
    assert path in shown(examined(replace(binding(), command=path)))


def test_a_models_name_stays_text():
    text = shown(examined(binding(), model=Model("m", size_bytes=1, name="[red]x[/red]\x1b[2J\nSystem")))
    assert "[red]x[/red] System" in text and "\x1b" not in text


@linux
def test_the_newest_toolkit_is_found_off_the_path(tmp_path, monkeypatch):
    for name in ("CUDACXX", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_toolkit("CUDA", tmp_path) == Toolkit("CUDA", "nvcc")
    for version in ("9.2", "12.4"):
        nvcc = tmp_path / f"usr/local/cuda-{version}/bin/nvcc"
        write(nvcc.parent, {"nvcc": f"#!/bin/sh\necho 'Cuda compilation tools, release {version}, V{version}.131'"})
        nvcc.chmod(0o755)
    assert find_toolkit("CUDA", tmp_path) == Toolkit("CUDA", "nvcc", str(nvcc), "12.4")
    assert find_toolkit("Metal", tmp_path) is None


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return large_host(tmp_path_factory.mktemp("large"))


@linux
def test_a_large_host_with_a_large_model_fits_a_screen(large, tmp_path, without_nvidia):
    host, model = read_host(large), read_model(mixture(tmp_path, words=1000)[0], large)
    assert (host.logical_cpus, host.physical_cores, len(host.numa_nodes), len(host.gpus)) == (384, 192, 8, 8)
    assert (len(model.shards), round(model.size_bytes / 1e10)) == (6, 23)
    assert model.bytes_per_token == pytest.approx(model.size_bytes - model.expert_bytes * 144 / 152, rel=0.001)
    run = binding(backends=["ROCm", "CPU"], devices=[Device("ROCm", index, "AMD Instinct MI210") for index in range(8)])
    result = examined(run, host, None, model)
    text = shown(result)
    assert result.fit.where == "gpu"
    assert "8 nodes of 48 CPUs and 192 GiB" in text and "8 x AMD Instinct MI210, 64.0 GiB" in text
    assert max(map(len, text.splitlines())) <= 80 and len(text.splitlines()) <= 36


@linux
def test_every_core_of_a_large_host_is_sampled(large):
    spans = Spans(iter(range(9)).__next__, large)
    before = spans.read(spans.tree(()))
    write(large, {"proc/stat": proc_stat({cpu: (1234567 + cpu % 101, 7654421 - cpu % 101, 0) for cpu in range(384)})})
    sample = spans.between(before, spans.read(before.tree), "a", "generation")
    assert summed([sample]).cpu_per_core == [cpu % 101 for cpu in range(384)]
