"""What short excerpts are, and are not, accused of."""

import pytest

from tests.causes.logged import against, cuda, flagged, pasted, quiet


def ollama(message):
    return f"time=2026-01-02T03:04:05.006Z level=INFO source=gpu.go:7 msg={message}"


def layout(layers):
    return ollama(
        f'load request="{{Operation:fit KvSize:4096 GPULayers:8[ID:a Layers:8({layers})] MultiUserCache:false}}"'
    )


def estimate(partial):
    return ollama(
        f'"offload to gpu" layers.real=9 memory.required.full="9 GiB" memory.required.partial="{partial} GiB"'
    )


def kobold(library):
    return f"Initializing dynamic library: koboldcpp_{library}\nNamespace(gpulayers=20, contextsize=2048)"


def assigned(*devices):
    lines = [f"load_tensors: layer {at} assigned to device {device}" for at, device in enumerate(devices)]
    return "\n".join([*lines, "CUDA : ARCHS = 890 | CPU : AVX2 = 1 | OPENMP = 1 |"])


def first_batch(load_ms):
    return (
        f"AVX = 1 | AVX2 = 1 |\nllama_print_timings: load time = {load_ms}.00 ms\n"
        "llama_print_timings: prompt eval time = 60000.00 ms / 600 tokens"
    )


def new_chat(tokens):
    return (
        f"prompt eval time = 900.00 ms / {tokens} tokens\n"
        "slot get_availabl: id 0 | task -1 | selected slot by LCP similarity, sim_best = 0.200 (> 0.100 thold), "
        "f_keep = 0.200"
    )


GAVE_UP = "common_fit_params: failed to fit params to free device memory: "
OLD_LOAD = "llama.cpp: loading model from {}/a.bin\nllama_model_load_internal: mem required = 5000.00 MB"
BARE_CPU = "CPU : LLAMAFILE = 1 | AARCH64_REPACK = 1 | "
PAIRS = [
    ("partial-offload", layout("4..11"), layout("0..7")),
    ("partial-offload", estimate(3), estimate(9)),
    ("partial-offload", *(f"./main -m a.bin -ngl 1\n{OLD_LOAD.format(home)}" for home in ("/home/a", "/Users/a"))),
    ("partial-offload", "./main -m a.gguf -ngl 1", "./main -m a.bin -ngl 1"),
    ("cpu-only-build", kobold("openblas.so"), kobold("default.so")),
    ("ngl-zero", assigned("CPU", "CPU"), assigned("CPU", "CUDA0")),
    ("batch-too-small", first_batch(800), first_batch(51200)),
    ("prompt-cache-miss", new_chat(3000), new_chat(40)),
    ("fit-surprise", GAVE_UP + "n_gpu_layers already set", GAVE_UP + "llama_params_fit is not implemented for this"),
    ("clip-on-cpu", *(f"{cuda()}\nimage slice encoded in {ms} ms" for ms in (45000, 1500))),
    ("penalty-samplers", *(f"./{name} -m a.gguf -ngl 99 --repeat-penalty 1.1" for name in ("llama-cli", "main"))),
    ("unified-memory-env", *(ollama(f"subprocess GGML_CUDA_{name}=1") for name in ("ENABLE_UNIFIED_MEMORY", "X_Y"))),
    (
        "backend-lib-missing",
        ollama(f'system info="{BARE_CPU}cgo(gcc)"'),
        ollama(f'system info="CPU : AVX2 = 1 | {BARE_CPU}cgo(gcc)"'),
    ),
]


@pytest.mark.parametrize(("cause", "guilty", "innocent"), PAIRS)
def test_fires_and_spares_its_look_alike(cause, guilty, innocent):
    flagged(cause, pasted(guilty))
    assert quiet(cause, pasted(innocent))


@pytest.mark.parametrize(
    "line",
    [
        ollama('"GPU library failed: nvml vram init failure: 4"'),
        ollama('"no GPU library" error="symbol lookup for cuInit failed"'),
        ollama('"unsupported Radeon iGPU detected skipping"'),
        "warning: --n-gpu-layers 20 was passed but no GPUs were found",
    ],
)
def test_failures_to_start_a_gpu(line):
    flagged("gpu-init-failed", pasted(line))
    assert quiet("gpu-init-failed", pasted(line, cuda()))


def test_a_bench_row_with_fewer_layers_than_a_faster_one():
    row = "| llama 70B Q4_0 | 36.20 GiB | 68.98 B | CUDA | {} | tg128 | {}.00 ± 0.10 |"
    fewer, more = pasted(row.format(40, 3)), pasted(row.format(99, 20))
    assert flagged("partial-offload", against(fewer, more)).changes[0].settings == {"gpu_layers": 99}
    assert quiet("partial-offload", fewer) and quiet("partial-offload", against(more, fewer))
