import shlex

import pytest

from perfdoctor.causes.evidence.rebuild import reinstall_command
from perfdoctor.record.facts import Facts
from perfdoctor.record.host import Gpu, Host
from tests.causes.logged import CARD

NVIDIA = Host("linux", gpus=[CARD, Gpu("nvidia", 1, architecture="6.1")])


def test_the_binding_is_rebuilt_in_its_own_interpreter_for_these_cards():
    line = reinstall_command("python", Facts(binding_version="0.3.16"), NVIDIA, "/my env/bin/python", "/cuda/bin/nvcc")
    words = shlex.split(line)
    arguments = "CMAKE_ARGS=-DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES=61;89"
    assert words[:3] == ["CUDACXX=/cuda/bin/nvcc", arguments, "/my env/bin/python"]
    assert "--no-cache-dir" in words and words[-1] == "llama-cpp-python==0.3.16"


@pytest.mark.parametrize(
    ("facts", "option"),
    [
        (Facts(binding_version="0.2.20"), "-DLLAMA_CUBLAS=on"),
        (Facts(binding_version="0.2.64"), "-DLLAMA_CUDA=on"),
        (Facts(build=1500), "-DLLAMA_CUBLAS=on"),
        (Facts(build=131), "-DGGML_CUDA=on"),
    ],
)
def test_the_option_is_spelt_as_that_version_takes_it(facts, option):
    assert option in reinstall_command("llama-cli", facts, None)


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        (Host("macos", gpus=[Gpu("apple")]), "-DGGML_METAL=on"),
        (Host("linux", gpus=[Gpu("amd", architecture="gfx1100")]), "-DGGML_HIP=on -DAMDGPU_TARGETS=gfx1100"),
        (Host("linux", gpus=[Gpu("intel", integrated=True), CARD]), "-DGGML_CUDA=on"),
        (Host("linux"), "cmake -B build &&"),
    ],
)
def test_the_backend_suits_the_machine(host, expected):
    assert expected in reinstall_command("llama-server", Facts(), host)


def test_windows_gets_powershell():
    line = reinstall_command("python-server", Facts(), Host("windows", gpus=[CARD]), r"C:\Jo's env\python.exe")
    assert line.startswith(
        "$Env:CMAKE_ARGS = '-DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES=89'; & 'C:\\Jo''s env\\python.exe' "
    )


def test_a_version_from_a_log_cannot_add_to_the_command():
    assert "rm" not in reinstall_command("python", Facts(binding_version="0.3.1; rm x"), None)
