import pytest

from perfdoctor.record.host import Gpu
from tests.causes.logged import (
    HEALTHY,
    NO_GPU,
    ON_CPU,
    WHOLE,
    against,
    answer,
    cache,
    cuda,
    flagged,
    lacks,
    live,
    offloaded,
    pasted,
    quiet,
    rates,
    splits,
    tried,
    vulkan,
)

CPU_LOADED = "load_backend: loaded CPU backend from /srv/{}/libggml-cpu-haswell.so"
NO_DRIVER = "ggml_cuda_init: failed to initialize CUDA: CUDA driver version is insufficient for CUDA runtime version"
NO_DEVICE = "ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected"
OLLAMA = "time=2025-03-01T10:00:00.000Z level=INFO source=server.go:130 msg="
OLD_FEATURES = "AVX = 1 | AVX2 = 1 | FMA = 1 | NEON = 0 | BLAS = 0 | SSE3 = 1 | VSX = 0 |"
IRIS, RADEON = ("Intel(R) Iris(R) Xe Graphics", 1), ("AMD Radeon RX 7800 XT", 0)


def test_cpu_only_build_from_the_warning_or_from_empty_promises():
    assert "-DGGML_CUDA=on" in flagged("cpu-only-build", pasted(NO_GPU)).advice
    assert flagged("cpu-only-build", pasted(offloaded(33, CPU=4000), cache(CPU=512))).status == "likely"


def test_cpu_only_build_is_a_question_for_a_binding_that_gives_no_warning():
    found = flagged("cpu-only-build", pasted("llm_load_tensors: mem required = 3891.35 MB", OLD_FEATURES))
    assert found.status == "possible" and found.settle


def test_cpu_only_build_needs_a_gpu_in_the_machine():
    library = "/srv/env/lib/python3.12/site-packages/llama_cpp/lib/libllama.so"
    found = flagged("cpu-only-build", live(ON_CPU, engine="python", library=library))
    assert "/srv/env/bin/python -m pip" in found.advice and "ARCHITECTURES=89" in found.advice
    assert quiet("cpu-only-build", live(NO_GPU, ON_CPU, gpus=()))
    assert "backends" in lacks("cpu-only-build", live(rates(50, 5), engine="endpoint"))


@pytest.mark.parametrize("reason", [NO_DRIVER, CPU_LOADED.format("llama-cuda-12.4")])
def test_cpu_only_build_yields_to_the_real_reason_for_the_warning(reason):
    assert quiet("cpu-only-build", pasted(reason, NO_GPU, ON_CPU))


def test_gpu_init_failed_outranks_the_lines_after_it():
    log = (NO_DRIVER, "load_backend: loaded CUDA backend from libggml-cuda.so", offloaded(33, CPU=4000))
    assert "CUDA 12.4" in flagged("gpu-init-failed", live(*log)).advice
    assert flagged("gpu-init-failed", pasted(*log)).evidence == [NO_DRIVER]


def test_gpu_init_failed_is_harmless_beside_a_working_backend_or_without_a_gpu():
    assert (
        answer("gpu-init-failed", pasted(NO_DEVICE, vulkan(RADEON), offloaded(33, Vulkan0=4000))).status == "harmless"
    )
    assert answer("gpu-init-failed", live(NO_DEVICE, ON_CPU, gpus=())).status == "harmless"


def test_gpu_init_failed_tries_without_a_variable_that_hides_the_card():
    case = live(NO_DEVICE, ON_CPU, env={"CUDA_VISIBLE_DEVICES": "3"})
    assert tried(flagged("gpu-init-failed", case)) == [{"CUDA_VISIBLE_DEVICES": None}]
    assert quiet("gpu-lost", case)


def test_gpu_init_failed_when_a_backend_silently_lists_nothing():
    assert "Vulkan" in flagged("gpu-init-failed", live(ON_CPU, backends=["Vulkan", "CPU"])).summary
    assert quiet("gpu-init-failed", live(ON_CPU, backends=["Vulkan", "CPU"], gpus=()))


def test_gpu_lost_needs_a_sign_that_it_once_worked():
    assert (
        "nvidia_uvm" in flagged("gpu-lost", pasted("ggml_cuda_init: failed to initialize CUDA: unknown error")).advice
    )
    assert flagged("gpu-lost", against(pasted(NO_DEVICE), pasted(HEALTHY))).status == "likely"
    assert quiet("gpu-lost", pasted(NO_DEVICE)) and quiet("gpu-lost", pasted(NO_DRIVER))


@pytest.mark.parametrize(
    "log",
    [
        (r"load_backend: failed to load C:\llama\ggml-cuda.dll", NO_GPU),
        (CPU_LOADED.format("llama-cuda-12.4"), NO_GPU),
        (OLLAMA + "offload library=cuda layers.model=33 layers.offload=33", CPU_LOADED.format("ollama"), ON_CPU),
        ("ggml_backend_load_best: failed to load /srv/libggml-cpu-haswell.so",),
    ],
)
def test_backend_lib_missing(log):
    assert flagged("backend-lib-missing", pasted(*log)).status == "likely"


@pytest.mark.parametrize(
    "log",
    [
        ("load_backend: failed to find ggml_backend_init in /srv/libggml-cuda.so", HEALTHY),
        ("ggml_backend_load_best: failed to load /srv/libggml-cpu-icelake.so", CPU_LOADED.format("bin")),
        ("ggml_backend_load_best: failed to load /srv/libggml-hip.so", HEALTHY),
        (CPU_LOADED.format("llama-b6000-bin-win-cpu-x64"), NO_GPU),
    ],
)
def test_backend_lib_missing_look_alikes(log):
    assert quiet("backend-lib-missing", pasted(*log))


def test_wrong_gpu_goes_by_where_the_weights_are():
    both = vulkan(IRIS, RADEON)
    shared = pasted(both, offloaded(33, Vulkan0=2000, Vulkan1=2000))
    assert tried(flagged("wrong-gpu", shared)) == [{"GGML_VK_VISIBLE_DEVICES": "1"}]
    assert quiet("wrong-gpu", pasted(both, offloaded(33, Vulkan1=4000)))
    assert "the whole load" in lacks("wrong-gpu", pasted(both))


def test_wrong_gpu_and_an_only_gpu():
    assert quiet("wrong-gpu", pasted(vulkan(("AMD Radeon 890M", 1)), offloaded(33, Vulkan0=4000)))
    assert flagged("wrong-gpu", pasted(vulkan(("Adreno (TM) 740", 1)))).status == "possible"
    assert "RTX 4070" in flagged("wrong-gpu", live(vulkan(IRIS), offloaded(33, Vulkan0=4000))).summary


def test_vulkan_llvmpipe_only_when_it_is_used():
    devices = vulkan(RADEON, ("llvmpipe (LLVM 19.1.7, 256 bits)", 0))
    assert tried(flagged("vulkan-llvmpipe", pasted(devices, offloaded(33, Vulkan1=4000)))) == [{"device": "Vulkan0"}]
    assert quiet("vulkan-llvmpipe", pasted(devices, offloaded(33, Vulkan0=4000)))


def test_backend_choice_needs_a_comparison_on_the_same_card():
    fast = pasted(cuda(), WHOLE, rates(2000, 80))
    slow = pasted(vulkan(("NVIDIA GeForce RTX 4070", 0)), offloaded(33, Vulkan0=4400), rates(1900, 40))
    other_card = pasted(vulkan(RADEON), offloaded(33, Vulkan0=4400), rates(1900, 40))
    assert flagged("backend-choice", against(slow, fast)).weight == pytest.approx(0.5)
    assert all(quiet("backend-choice", case) for case in (slow, against(fast, slow), against(other_card, fast)))


def test_backend_choice_tries_the_other_backend_of_a_live_build():
    case = live(cuda(), vulkan(("NVIDIA GeForce RTX 4070", 0)), WHOLE)
    assert tried(flagged("backend-choice", case)) == [{"device": "Vulkan0"}]


def test_blas_backend_matters_only_with_weights_in_ram():
    both = {"backends": ["CUDA", "BLAS", "CPU"]}
    flagged("blas-backend", pasted(cuda(), offloaded(12, CPU=3000, CUDA0=1600), **both))
    assert quiet("blas-backend", pasted(HEALTHY, **both))
    assert quiet("blas-backend", pasted(offloaded(12, CPU=3000, Metal=1600), backends=["Metal", "BLAS"]))
    assert "the whole load" in lacks("blas-backend", pasted(cuda(), **both))


def test_no_matrix_cores_only_on_a_card_that_should_have_them():
    flagged("no-matrix-cores", pasted(vulkan(RADEON, cores="none")))
    warning = "The following devices will have suboptimal performance due to a lack of tensor cores:"
    assert "FORCE_MMQ" in flagged("no-matrix-cores", pasted(cuda(capability="7.5"), warning)).rebuild
    assert quiet("no-matrix-cores", pasted(vulkan(("AMD Radeon RX 580", 0), cores="none")))


def test_jit_first_run_goes_by_the_cards_generation():
    features = "system_info: n_threads = 8 / 16 | CUDA : ARCHS = 610,860 | USE_GRAPHS = 1 | CPU : AVX2 = 1 |"
    assert "ARCHITECTURES=120" in flagged("jit-first-run", pasted(cuda(capability="12.0"), features)).rebuild
    assert quiet("jit-first-run", pasted(cuda(capability="8.9"), features))
    flagged("jit-first-run", live(features, gpus=[Gpu("nvidia", architecture="9.0")]))


def test_cpu_only_build_from_a_call_whose_load_shows_no_gpu():
    call = 'Llama(model_path="m.gguf", n_gpu_layers=35)'
    assert flagged("cpu-only-build", pasted(call, ON_CPU, splits(1))).status == "likely"
    assert quiet("cpu-only-build", pasted("./llama-cli -m m.gguf", ON_CPU, splits(1)))


def test_gpu_lost_when_ollama_can_no_longer_reach_its_card():
    log = ("cuda driver library failed to get device context 800", OLLAMA + '"error looking up nvidia GPU memory"')
    assert "cgroupfs" in flagged("gpu-lost", pasted(*log)).advice


def test_wrong_gpu_when_buffers_are_named_after_the_card():
    buffer = "llm_load_tensors: {} buffer size = 4000.00 MiB"
    flagged("wrong-gpu", pasted(vulkan(IRIS, RADEON), offloaded(33), buffer.format(IRIS[0])))
    assert quiet("wrong-gpu", pasted(vulkan(IRIS, RADEON), offloaded(33), buffer.format(RADEON[0])))


def test_blas_backend_against_a_build_without_it():
    slow, fast = pasted(rates(40, 8), backends=["BLAS", "CPU"]), pasted(rates(160, 8), backends=["CPU"])
    assert flagged("blas-backend", against(slow, fast)).weight == pytest.approx(0.75)
    assert quiet("blas-backend", slow)
