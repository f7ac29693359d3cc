import pytest

from perfdoctor.analysis.findings import find
from perfdoctor.causes.cause import Lacks
from tests.causes.scripted import ON_GPU, judge, live, machine, modern, pasted
from tests.logs.served import accused, finding

PLAIN = {"AVX": 0, "AVX2": 0, "NEON": 0, "SSE3": 1}
AVX2_HOST = machine(cpu_flags=["sse3", "avx", "avx2"])
M2 = machine(system="macos", machine="arm64", cpu_name="Apple M2")


@pytest.mark.parametrize(
    "case",
    [
        pasted(features=PLAIN),
        pasted(features={"AVX": 1, "AVX2": 0, "FMA": 0}),
        pasted(**modern()),
        live(host=AVX2_HOST, **modern("SSE3")),
    ],
)
def test_a_build_without_vectors(case):
    found = judge("no-simd-build", case)
    assert found.status == "likely"
    assert "-DGGML_NATIVE=on" in found.rebuild
    assert "CUDA" not in found.rebuild


@pytest.mark.parametrize(
    "case",
    [
        pasted(features={"AVX": 0, "AVX2": 0, "NEON": 1}),
        pasted(features={"AVX": 0, "AVX2": 0, "NEON": 0, "VSX": 1}),
        pasted(features={"AVX": 0, "AVX2": 0}),
        pasted(features={"AVX": 1, "AVX2": 1, "AVX512": 0}),
        pasted(features={"USE_GRAPHS": 1}, features_whole=True),
        pasted(features=PLAIN, **ON_GPU),
        live(host=machine(cpu_flags=["sse3", "avx"]), **modern("SSE3", "AVX")),
    ],
)
def test_simd_look_alikes(case):
    assert judge("no-simd-build", case) is None


def test_a_cut_feature_line_is_asked_for():
    assert isinstance(judge("no-simd-build", pasted(features={"SSE3": 1}, features_whole=False)), Lacks)


def test_a_host_app_is_updated_not_rebuilt():
    assert find([pasted(host_app="ollama", **modern())])[0][0].fix.startswith("Update Ollama")


def test_a_cpu_without_avx():
    noticed = 'msg="CPU does not have vector extensions"'
    assert judge("cpu-lacks-avx", pasted(noticed)).evidence == [noticed]
    assert (
        judge("cpu-lacks-avx", pasted("CPU does not have minimum vector extensions, GPU inference disabled")).weight
        > 0.9
    )
    assert judge("cpu-lacks-avx", live(host=machine(cpu_flags=["sse3"]))).status == "likely"
    assert judge("cpu-lacks-avx", pasted(noticed, features={"NEON": 1})) is None
    assert judge("cpu-lacks-avx", pasted(noticed, "an integrated GPU"))
    assert judge("cpu-lacks-avx", pasted("CPU has AVX2")) is None
    assert judge("cpu-lacks-avx", live(host=AVX2_HOST)) is None
    assert judge("cpu-lacks-avx", live(host=machine(cpu_flags=[]))) is None


def test_a_generic_arm_build():
    new_core, old_core = (machine(machine="aarch64", cpu_flags=flags) for flags in (["asimd", "asimddp"], ["asimd"]))
    assert judge("arm-no-dotprod", live(host=new_core, **modern("NEON"))).status == "likely"
    assert "asimddp" in judge("arm-no-dotprod", pasted(**modern("NEON"))).settle
    assert judge("arm-no-dotprod", live(host=old_core, **modern("NEON"))) is None
    assert judge("arm-no-dotprod", pasted(**modern("NEON", "DOTPROD"))) is None
    assert judge("arm-no-dotprod", pasted(features={"AVX": 0, "NEON": 1, "FP16_VA": 1}, features_whole=True)) is None


def test_rosetta():
    assert judge("rosetta-x86", live(host=M2, features=PLAIN)).status == "likely"
    assert "arm64" in judge("rosetta-x86", pasted(features=PLAIN, model_path="/Users/me/m.gguf")).settle
    assert judge("rosetta-x86", live(host=M2, **modern("NEON"))) is None
    assert judge("rosetta-x86", pasted(platform="macos", features={"AVX": 1, "AVX2": 1, "NEON": 0})) is None
    assert judge("rosetta-x86", pasted(features=PLAIN, model_path="C:/Users/me/m.gguf")) is None


@pytest.mark.parametrize(
    ("case", "status"),
    [
        (pasted("warning: debug build, performance may be affected"), "likely"),
        (pasted(command=r".\build\bin\Debug\llama-cli.exe -m m.gguf"), "likely"),
        (pasted("make LLAMA_DEBUG=1"), "likely"),
        (live(library="/src/cmake-build-debug/bin/libllama.so"), "likely"),
        (pasted("warning: asserts enabled, performance may be affected"), "harmless"),
        (pasted("[DEBUG] level=DEBUG OLLAMA_DEBUG=1"), None),
        (pasted(r"loaded CPU backend from C:\app\bin\Debug\net8.0\ggml-cpu.dll"), None),
        (pasted(command="target/debug/server -m m.gguf"), None),
    ],
)
def test_debug_builds(case, status):
    assert getattr(judge("debug-build", case), "status", None) == status


def test_a_faster_version_is_named():
    found = judge("version-skew", pasted(build=3900, gen_tps=40.0, peers=[pasted(build=3500, gen_tps=60.0)]))
    assert found.summary == "build 3900 is slower than build 3500"
    assert found.weight == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "peer",
    [
        pasted(build=3500, gen_tps=41.0),
        pasted(build=1, gen_tps=60.0),
        pasted(build=3500, gen_tps=60.0, n_threads=8),
        pasted(build=3500, gen_tps=60.0, front_end="llama-cli"),
    ],
)
def test_a_different_version_alone_is_no_cause(peer):
    case = pasted(build=3900, gen_tps=40.0, n_threads=2, front_end="llama-server", peers=[peer])
    assert judge("version-skew", case) is None


def test_a_gap_that_the_front_end_explains_is_not_the_versions():
    case = live(engine="python", rate=100.0, commit="aaaaaaa", run={"overhead_ms": 4.5})
    case.peers = [live(rate=200.0, commit="bbbbbbb").run]
    assert judge("version-skew", case) is None
    case.run.overhead_ms = 0.5
    assert judge("version-skew", case).status == "possible"


def benched(forced, rate, commit="abc1234"):
    return (
        f"ggml_cuda_init: GGML_CUDA_FORCE_CUBLAS: {forced}\nggml_cuda_init: found 1 CUDA devices:\n"
        "| model | size | params | backend | ngl | test | t/s |\n"
        f"| llama 8B Q4_0 | 4.33 GiB | 8.03 B | CUDA | 99 | pp512 | {rate}.00 ± 0.50 |\n\nbuild: {commit} (7000)\n"
    )


def test_two_builds_of_one_commit_differ_by_an_option():
    found = finding("build-option", benched("yes", 900), benched("no", 2000))
    assert (found.run, found.status) == ("run 1", "likely") and "-DGGML_CUDA_FORCE_CUBLAS=OFF" in found.fix
    assert accused(benched("yes", 1950), benched("no", 2000)) == []
    assert accused(benched("yes", 900), benched("no", 2000, "def5678")) == ["version-skew"]
