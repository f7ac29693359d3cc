import pytest

from perfdoctor.analysis.findings import find
from perfdoctor.record.facts import Facts
from perfdoctor.record.host import Host
from perfdoctor.record.result import RunSummary
from perfdoctor.state.case import Case
from tests.causes.logged import (
    CARD,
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
)

ASKED = {"origin": {"gpu_layers": "flag"}}
BIG = {"model_mib": 18000.0, "n_layer": 48}
EXPERTS = offloaded(49, 49, CPU_Mapped=17000, CUDA0=1000)
FIT = "llama_params_fit_impl: "


def test_ngl_zero_proposes_what_fits():
    log = (cuda(free=11000), offloaded(0, CPU=4681))
    assert tried(flagged("ngl-zero", pasted(*log))) == [{"gpu_layers": -1}]
    counts = [change["gpu_layers"] for change in tried(flagged("ngl-zero", pasted(*log, model_mib=22000.0)))]
    assert counts and all(11 <= count <= 14 for count in counts)


def test_ngl_zero_from_a_command_depends_on_the_build():
    command = "./llama-cli -m m.gguf -p hi"
    flagged("ngl-zero", pasted(command, "build: 4100 (0a1b2c3d) with cc for x86_64-linux-gnu", cuda()))
    assert quiet("ngl-zero", pasted(command, "build: 7400 (0a1b2c3d) with cc for x86_64-linux-gnu", cuda()))


def test_ngl_zero_needs_a_gpu():
    assert quiet("ngl-zero", pasted(NO_GPU, offloaded(0, CPU=4681)))
    assert "whether there is a GPU" in lacks("ngl-zero", pasted("python -m llama_cpp.server --model m.gguf"))
    call = 'Llama(model_path="m.gguf")'
    assert answer("ngl-zero", live(call, engine="python", gpus=())) is None
    assert lacks("ngl-zero", live(call, engine="python"))


def test_an_ollama_with_no_log_is_not_sent_to_a_gpu_that_its_machine_lacks():
    def found(gpus, launcher):
        facts = Facts(front_end="ollama", host_app="ollama", layers_offloaded=0, launcher=launcher)
        return answer("ngl-zero", Case(RunSummary("server", "ollama", facts=facts), host=Host("linux", gpus=gpus)))

    assert found([], "shell") is None
    assert found([CARD], "shell").status == "possible"
    assert found([], None).status == "possible"  # on another machine


def test_ngl_zero_points_at_a_misspelt_keyword():
    case = live(cuda(), offloaded(0, CPU=4681), engine="python", other={"n_gpu_layer": -1})
    assert any("n_gpu_layer " in line for line in flagged("ngl-zero", case).evidence)


def test_partial_offload_costs_more_as_more_is_left():
    few, many = (flagged("partial-offload", pasted(offloaded(count))) for count in (31, 8))
    assert 0.2 < few.weight < many.weight
    flagged("partial-offload", pasted(cache(CPU=64, CUDA0=448)))


def test_partial_offload_proposes_nothing_for_a_full_card():
    found = flagged("partial-offload", pasted(cuda(free=8000), offloaded(20, 49, CPU=10600, CUDA0=7400), **BIG))
    assert not found.changes and found.advice


def test_partial_offload_look_alikes():
    assert quiet("partial-offload", pasted("load_tensors: offloading 31 repeating layers to GPU", WHOLE))
    assert quiet("partial-offload", pasted(offloaded(65, 66), gpu_layers=99))
    assert quiet("partial-offload", pasted(offloaded(20, CPU=4681), cache(CPU=512)))
    assert "of how many" in lacks("partial-offload", pasted("./llama-cli -m m.gguf -ngl 20"))


def test_context_too_large_is_the_root_of_the_layers_that_it_pushed_out():
    case = pasted(
        offloaded(12, CPU=3000, CUDA0=1700), cache(CPU=10000, CUDA0=6384), n_ctx=131072, gpu_layers=12, **ASKED
    )
    found = flagged("context-too-large", case)
    assert tried(found) == [{"n_ctx": 8192, "gpu_layers": -1}] and "8192" in found.behaviour
    assert [(f.cause, f.root) for f in find([case])[0][:2]] == [
        ("context-too-large", None),
        ("partial-offload", "context-too-large"),
    ]


def test_context_too_large_look_alikes():
    assert quiet("context-too-large", pasted(cuda(free=24000), WHOLE, cache(CUDA0=16384), n_ctx=131072))
    assert quiet(
        "context-too-large", pasted(offloaded(12, CPU=3000, CUDA0=1700), cache(CPU=300, CUDA0=212), n_ctx=4096)
    )
    assert "KV cache" in lacks("context-too-large", pasted(offloaded(12)))


def test_cpu_pinned_tensors_searches_as_far_as_the_memory_allows():
    def found(free):
        return answer("cpu-pinned-tensors", live(cuda(free=free), EXPERTS, n_expert=128, n_cpu_moe=-1, **BIG))

    assert tried(found(24000)) == [{"n_cpu_moe": None}]
    assert [20 <= change["n_cpu_moe"] <= 27 for change in tried(found(11000))] == [True, True]
    assert [found(free).status for free in (24000, 11000, 1600)] == ["likely", "likely", "harmless"]
    assert not found(1600).changes and "by request" in found(1600).summary and "of the speed" in found(1600).summary


@pytest.mark.parametrize("mapped", [281, 4681], ids=["the table", "the whole file"])
def test_cpu_pinned_tensors_calls_the_embedding_table_harmless(mapped):
    assert answer("cpu-pinned-tensors", pasted(offloaded(33, CPU_Mapped=mapped, CUDA0=4400))).status == "harmless"


def test_cpu_pinned_tensors_allows_for_per_layer_embeddings():
    case = pasted(offloaded(36, 36, CPU_Mapped=3300, CUDA0=2700), architecture="gemma3n")
    assert quiet("cpu-pinned-tensors", case)


def test_kv_on_cpu_is_not_blamed_for_layers_on_the_cpu():
    assert tried(flagged("kv-on-cpu", pasted(WHOLE, cache(CUDA_Host=512)))) == [{"kv_offload": True}]
    assert quiet("kv-on-cpu", pasted(offloaded(20, CPU=2000, CUDA0=2600), cache(CPU=200, CUDA0=312)))
    assert quiet("kv-on-cpu", pasted(cuda(), offloaded(0, CPU=4681), cache(CPU=512), kv_offload=False))


def test_kv_on_cpu_does_not_try_a_cache_that_cannot_fit():
    assert not flagged("kv-on-cpu", pasted(cuda(free=6000), WHOLE, cache(CPU=8192))).changes


def test_kv_on_cpu_by_the_line_that_december_2023_leaves_out():
    log = (offloaded(33), cache(), "llama_new_context_with_model: total VRAM used: 4000.00 MiB")
    flagged("kv-on-cpu", pasted(*log))
    assert quiet("kv-on-cpu", pasted(*log, "llama_kv_cache_init: VRAM kv self = 256.00 MB"))


def test_fa_kv_quant_cpu_by_the_pair_or_by_the_splits():
    mixed = flagged("fa-kv-quant-cpu", pasted(cuda(), WHOLE, cache("q8_0", "q4_0", CUDA0=200)))
    assert tried(mixed)[0] == {"cache_type_k": "q8_0", "cache_type_v": "q8_0"} and mixed.behaviour
    matched = flagged("fa-kv-quant-cpu", pasted(WHOLE, cache("q8_0", "q8_0", CUDA0=270), splits(66)))
    assert tried(matched) == [{"cache_type_k": "f16", "cache_type_v": "f16"}]


@pytest.mark.parametrize(
    "log",
    [
        (WHOLE, cache("q8_0", "q8_0", CUDA0=270)),
        (WHOLE, cache("q8_0", "q4_0", CUDA0=200), splits(2)),
        (offloaded(33, Vulkan0=4400), cache("q8_0", "q4_0", Vulkan0=200)),
        (WHOLE, cache(CPU=512), "llama_context: the Flash Attention tensor is assigned to device CPU"),
    ],
)
def test_fa_kv_quant_cpu_look_alikes(log):
    assert quiet("fa-kv-quant-cpu", pasted(*log))


def test_op_unsupported_on_gpu():
    refused = pasted(offloaded(33, CPU_Mapped=14000, CUDA0=1.1))
    assert flagged("op-unsupported-on-gpu", refused).weight > 0.8 and quiet("cpu-pinned-tensors", refused)
    flagged(
        "op-unsupported-on-gpu", pasted(WHOLE, "sched_reserve: fused Gated Delta Net not supported, set to disabled")
    )
    flagged("op-unsupported-on-gpu", pasted(WHOLE, cache(CUDA0=512), splits(66)))


def test_op_unsupported_on_gpu_look_alikes():
    assert quiet("op-unsupported-on-gpu", pasted(EXPERTS, splits(98)))
    assert quiet("op-unsupported-on-gpu", pasted(WHOLE, cache(CPU=512), splits(66)))
    skipped = pasted("ggml_metal_init: skipping kernel_set_rows_bf16 (not supported)")
    assert answer("op-unsupported-on-gpu", skipped).status == "harmless"


def test_fit_surprise_tells_a_cut_context_from_moved_weights():
    short = FIT + "cannot meet free memory target of 1024 MiB, need to reduce device memory by 900 MiB"
    cut = answer(
        "fit-surprise", pasted(short, FIT + "context size reduced from 40960 to 9216 -> need 900 MiB less", WHOLE)
    )
    moved = flagged("fit-surprise", pasted(short, offloaded(28)))
    assert "9216" in cut.summary and cut.status == "harmless" and tried(moved) == [{"fit_target": 256}]
    assert quiet("fit-surprise", pasted(FIT + "projected to use 5000 MiB of device memory vs. 9000 MiB of free", WHOLE))


def test_moe_split_by_layers():
    log = (cuda(free=11000), offloaded(26, 49, CPU=8500, CUDA0=9500))
    changes = tried(flagged("moe-split-by-layers", pasted(*log, n_expert=128, **BIG)))
    assert len(changes) == 3 and changes[-1] == {"gpu_layers": -1, "n_cpu_moe": -1}
    assert quiet("moe-split-by-layers", pasted(*log, n_expert=0, **BIG))
    assert quiet("moe-split-by-layers", pasted(EXPERTS, n_expert=128))


def test_mmap_with_overrides_unless_the_weights_exceed_the_ram():
    assert tried(flagged("mmap-with-overrides", live(EXPERTS, n_cpu_moe=-1))) == [{"mmap": False}]
    assert quiet("mmap-with-overrides", live(offloaded(49, 49, CPU_Mapped=60000, CUDA0=1000), n_cpu_moe=-1))
    assert quiet("mmap-with-overrides", live(HEALTHY))


def test_clip_on_cpu():
    line = "clip_ctx: CLIP using CPU backend"
    flagged("clip-on-cpu", pasted(HEALTHY, line))
    assert quiet("clip-on-cpu", live(ON_CPU, line, gpus=()))
    assert answer("clip-on-cpu", pasted(HEALTHY, line, mmproj_offload=False)).status == "harmless"


def test_fa_kv_quant_cpu_believes_a_comparison_over_the_types():
    def run(values, prompt_rate):
        return pasted(WHOLE, cache("q8_0", values, CUDA0=200), rates(prompt_rate, 50))

    assert flagged("fa-kv-quant-cpu", against(run("q4_0", 150), run("q8_0", 1500))).weight == pytest.approx(0.9)
    assert quiet("fa-kv-quant-cpu", against(run("q4_0", 1490), run("q8_0", 1500)))
