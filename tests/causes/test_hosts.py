"""What a host's own lines show, and fixes that are checked against the host and the memory."""

import pytest

from tests.causes.logged import WHOLE, cache, cuda, offloaded, rates, vulkan
from tests.logs.served import accused, config, finding, finish, launch, load, request, result_of, said, turns

SHAPE = "print_info: n_layer = 32\nprint_info: n_ctx_train = 262144\nprint_info: file size = 4.57 GiB\n"
NO_GPU = "warning: no usable GPU found, --gpu-layers option will be ignored\n"
AT_ONCE = "".join(request(100, 100 + 20 * place) for place in range(1, 5))


def within(load_lines, *lines):
    return load_lines.replace("\n", "\n" + "".join(f"{line}\n" for line in lines), 1)


@pytest.mark.parametrize(
    ("log", "cause", "words"),
    [
        ("10:00:01-000001 INFO Using gpu_layers=33 | ctx_size=8192\n" + NO_GPU, "cpu-only-build", "portable build"),
        ("import_cuda_impl: initializing gpu module...\n" + NO_GPU, "cpu-only-build", "--gpu nvidia"),
        (
            '[node-llama-cpp] The prebuilt binary for platform "win" "x64" with CUDA support is not compatible\n',
            "backend-lib-missing",
            "node-llama-cpp inspect gpu",
        ),
        ("GPU offload layers was adjusted from 'max' to '20' to respect the strict cap.\n", "partial-offload", "Limit"),
        (
            said(0, 'msg="NVIDIA driver too old" required_driver="570 or newer"')
            + said(0, 'msg="selecting GPU backend for llama-server model" library=Vulkan'),
            "backend-choice",
            "570 or newer",
        ),
        (
            said(0, 'msg="dropping integrated GPU" library=Vulkan description="NVIDIA GeForce RTX 4060"')
            + said(0, 'msg="inference compute" id=0 library=Vulkan description="Intel(R) UHD Graphics" type=discrete'),
            "wrong-gpu",
            "OLLAMA_VULKAN=0",
        ),
        (
            "Processing Prompt [BLAS] (512 / 3000 tokens)\nProcessing Prompt [BLAS] (512 / 3400 tokens)\n",
            "prompt-cache-miss",
            "start of the prompt",
        ),
        (
            within(load(0, 15), "ggml_metal_library_init: loaded in 12.500 sec") + request(0, 16),
            "jit-first-run",
            "update",
        ),
    ],
)
def test_a_hosts_own_lines_are_a_log_and_its_fix_is_in_its_terms(log, cause, words):
    first = result_of(log).findings[0]
    assert first.cause == cause and words in first.fix and "cmake" not in first.fix


@pytest.mark.parametrize(
    ("ram", "causes"), [(32000, ["gpu-memory-underreported", "partial-offload"]), (128000, ["partial-offload"])]
)
def test_an_apu_whose_free_memory_is_the_systems(ram, causes):
    listed = (
        f"common_params_print_info: - CPU : AMD RYZEN AI MAX+ 395 ({ram} MiB, {ram} MiB free)\n"
        "common_params_print_info: - ROCm0 : AMD Radeon 8060S Graphics (98304 MiB, 29000 MiB free)\n"
    )
    assert accused(listed, offloaded(20)) == causes


def test_a_phone_is_told_to_use_its_fast_cores_and_not_its_gpu():
    start = (
        "build: 8000 (0a1b2c3) with Clang 21 for Android aarch64\nsystem_info: n_threads = 8 / 8 | CPU : NEON = 1 |\n"
    )
    first, *others = result_of(vulkan(("Mali-G715", 1)), "\n", start, offloaded(0, CPU=800)).findings
    assert (first.cause, first.fix) == ("efficiency-cores", "-t 4") and "ngl-zero" not in [
        each.cause for each in others
    ]


def test_ollama_is_not_told_to_add_slots_that_it_refuses():
    refusal = said(
        1, 'msg="model architecture does not currently support parallel requests" architecture=lfm2', "sched"
    )
    assert "OLLAMA_NUM_PARALLEL=4" in finding("requests-queue", config(), load(0, 1), AT_ONCE).fix
    for log in (refusal, config(NUM_PARALLEL=4) + within(load(0, 1), refusal.strip()) + AT_ONCE):
        assert finding("requests-queue", log).fix.startswith("Ollama gives this architecture one slot")


@pytest.mark.parametrize(
    "placed",
    [
        ["system_info: n_threads = 2 / 4 | CPU : AVX2 = 1 |", offloaded(0, CPU=4681)],
        [SHAPE, cuda(free=6000), WHOLE, cache(CUDA0=512)],
    ],
    ids=["two threads", "no memory"],
)
def test_no_slots_are_added_that_the_machine_cannot_serve(placed):
    assert "NUM_PARALLEL" not in finding("requests-queue", config(), within(load(0, 1), *placed), AT_ONCE).fix


@pytest.mark.parametrize(
    ("free", "fix"),
    [(11000, "OLLAMA_CONTEXT_LENGTH=40960"), (7000, "OLLAMA_CONTEXT_LENGTH=10240"), (5900, "No longer context fits")],
)
def test_a_larger_context_is_one_that_fits(free, fix):
    cut = said(30, 'msg="truncating input prompt" limit=4096 prompt=32000 keep=4 new=4096', "runner")
    log = config() + within(load(0, 1), SHAPE, cuda(free=free), WHOLE, cache(CUDA0=512)) + cut + request(20, 40)
    found = finding("prompt-exceeds-context", log)
    assert found.fix.startswith(fix) and "not fit" not in (found.behaviour or "")


def test_a_smaller_context_gives_up_only_what_fitting_missed_by():
    missed = (
        "llama_params_fit_impl: cannot meet free memory target of 1024 MiB, need to reduce device memory by 800 MiB\n"
    )
    placed = f"{offloaded(30)}\nllama_context: n_ctx = 204800\n{cache(CPU=400, CUDA0=4600)}\n"
    assert finding("context-too-large", missed, placed).fix == "-c 172032"


def test_a_fork_is_given_no_flag_that_it_lacks():
    log = turns(*((4000 + 500 * at,) * 2 for at in range(4)), forced=True)
    assert "--swa-full" in finding("swa-reprocess", log).fix
    forked = result_of("llama_new_context_with_model: fused_moe = 1\n", log)
    assert "--swa-full" not in forked.findings[0].fix and "-lv" not in " ".join(forked.notes)


def test_layers_that_fit_as_they_were_given_are_left_alone():
    gave_up = "llama_params_fit: failed to fit params to free device memory: n_gpu_layers already set by user to 99\n"
    assert finding("fit-surprise", gave_up, cuda(free=5200), "\n", WHOLE).status == "harmless"
    assert finding("fit-surprise", gave_up, cuda(free=4000), "\n", WHOLE).status == "likely"


def test_attention_without_row_lists_matters_only_to_several_clients():
    refused = (
        f"{vulkan(('RX 7600', 0))}\nresolve_fused_ops: Flash Attention over K/V rows not supported, set to disabled\n"
    )
    assert finding("op-unsupported-on-gpu", refused).status == "harmless"
    together = launch(0, 50) + launch(9, 50, slot=1) + finish(0, 50) + finish(9, 50, slot=1)
    assert finding("op-unsupported-on-gpu", refused, together).fix == "--no-kv-unified"


def test_requests_that_together_fill_a_shared_cache_are_counted():
    failed = "".join(f"srv send_error: task id = {task}, error: Context size has been exceeded.\n" for task in range(4))
    launched = "".join(launch(task, 200, slot=task) for task in range(4))
    found = finding("prompt-exceeds-context", "llama_context: n_ctx = 512\n", launched, failed)
    assert found.summary.startswith("4 requests failed") and found.fix.startswith("-c 2048")


def test_ollamas_drafting_is_set_by_its_own_option():
    poor = "draft acceptance rate = 0.10000 ( 100 accepted / 1000 generated)\n"
    log = config(version="0.32.0") + load(0, 1) + rates(500, 20) + "\n" + poor
    assert finding("spec-decoding", log).fix.startswith("PARAMETER draft_num_predict 0")


def test_an_answer_that_fills_a_small_context_has_run_away():
    log = "llama_context: n_ctx = 2048\n" + launch(0, 20) + finish(0, 20, generated=2027)
    assert finding("runaway-generation", log).status == "likely"


def test_a_proxy_beside_llama_server_is_not_the_python_server():
    assert accused("INFO:     Uvicorn running on http://localhost:8081\n", turns((50, 50))) == []


def test_early_ollamas_changes_of_model_are_reloads():
    change = said(0, 'msg="changing loaded model"', "routes")
    loaded = "llama_model_loader: loaded meta data with 9 key-value pairs and 9 tensors from /m/{}\n{}\n".format
    log = config(version="0.1.30") + "".join(change + loaded(model, WHOLE) for model in "ababab")
    assert accused(log) == ["model-reloads"]
