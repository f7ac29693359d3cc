"""The causes that come of who else holds the GPU, and of ik_llama.cpp's placements."""

import pytest

from tests.causes.logged import WHOLE, cache, cuda, flagged, offloaded, pasted, quiet, tried
from tests.logs.served import accused, config, finding, said

DROPPED = 'msg="dropping integrated GPU; to enable, set OLLAMA_IGPU_ENABLE=1" id=0 description="AMD Radeon 780M"'
PART = offloaded(12, CPU=3000, CUDA0=1600)


def found_at_start(library):
    return said(0, f'msg="inference compute" id=0 library={library} total="16.0 GiB" available="15.0 GiB"', "types")


def test_an_integrated_gpu_is_missed_only_when_no_other_remains():
    dropped = said(0, DROPPED, "runner")
    alone = finding("igpu-dropped", dropped, found_at_start("cpu"))
    assert alone.status == "likely" and "OLLAMA_IGPU_ENABLE=1" in alone.fix
    assert accused(dropped, found_at_start("CUDA")) == []
    assert "inference compute" in finding("igpu-dropped", dropped).open_reason


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("NVIDIA driver too old", "Update the NVIDIA driver"),
        ("AMD driver is too old", "Update the AMD driver"),
        ("skipping CUDA device", "no code for the card"),
        ("dropping ROCm device", "Vulkan on already"),
        ("llama-server GPU discovery watchdog timed out", "in time"),
    ],
)
def test_each_of_ollamas_failures_has_its_advice(text, advice):
    line = said(0, f'msg="{text}"', "runner")
    assert advice in finding("gpu-init-failed", line, found_at_start("cpu")).fix
    assert accused(line, found_at_start("Vulkan")) == ["backend-choice"] * ("NVIDIA driver" in line)


@pytest.mark.parametrize(
    "sign", [said(0, 'msg="amdgpu is not supported"', "amd_linux"), said(0, "HSA_OVERRIDE_GFX_VERSION=10.3.0")]
)
@pytest.mark.parametrize(
    ("version", "variables", "advice"),
    [
        ("0.32.15", {}, "Vulkan on already"),
        ("0.32.15", {"VULKAN": "true"}, "Vulkan on already"),
        ("0.32.15", {"VULKAN": "false"}, "OLLAMA_VULKAN=1"),
        ("0.24.0", {"VULKAN": "false"}, "OLLAMA_VULKAN=1"),
        ("0.24.0", {"VULKAN": "true"}, "Vulkan on already"),
        ("0.11.4", {}, "update Ollama"),
    ],
)
def test_vulkan_is_turned_on_only_where_it_is_off(sign, version, variables, advice):
    fix = finding("gpu-init-failed", config(version=version, **variables), sign, found_at_start("cpu")).fix
    assert advice in fix
    assert ("OLLAMA_VULKAN=1" in fix) == (advice == "OLLAMA_VULKAN=1")


def test_no_layers_on_request_is_no_missing_library():
    asked = said(1, 'msg="loading model" "model layers"=33 requested=0')
    on_cpu = "load_backend: loaded CPU backend from /usr/lib/ollama/libggml-cpu.so\n" + offloaded(0, CPU=4600)
    assert accused(found_at_start("CUDA"), asked, on_cpu) == ["ngl-zero"]


def test_memory_that_another_process_holds_is_the_root_of_a_partial_offload():
    assert accused(cuda(free=2900), "\n", PART) == ["vram-taken", "partial-offload"]
    assert "nvidia-smi" in flagged("vram-taken", pasted(cuda(free=2900), PART)).settle
    assert quiet("vram-taken", pasted(cuda(free=6000), WHOLE))
    assert quiet("vram-taken", pasted(cuda(free=11000), PART))


def test_nvidia_smi_names_the_process_unless_it_is_the_engine():
    listed = "NAME ID SIZE PROCESSOR CONTEXT UNTIL\nm:8b  0123456789ab  6 GB  60%/40% CPU/GPU  4096  Forever\n"
    row = "|    0   N/A  N/A      4242      C   {}      9000MiB |\n"
    assert "Stop python3" in finding("vram-taken", listed, row.format("/usr/bin/python3")).fix
    assert accused(listed, row.format("/usr/bin/ollama")) == ["partial-offload"]


def sweep(flags, prompt=200.0, generation=10.0, batch=512):
    return (
        f"./llama-sweep-bench -m moe.gguf -ngl 99 -ub {batch} {flags}\n"
        "|    PP |     TG |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |\n"
        f"| {batch} | 128 | 0 | {batch / prompt:.3f} | {prompt:.2f} | {128 / generation:.3f} | {generation:.2f} |\n"
        f"| {batch} | 128 | 8192 | {2 * batch / prompt:.3f} | {prompt / 2:.2f} | 99.000 | 1.29 |\n\n"
    )


def test_fused_gate_and_up_must_lie_together():
    parted = '-ot "blk.7.ffn_gate_exps=CUDA0" -ot exps=CPU'
    assert r"blk\.(7)\.ffn_(up|gate)_exps=CPU" in finding("fused-tensors-split", sweep(f"-fmoe {parted}")).fix
    assert accused(sweep(parted)) == []
    assert accused(sweep('-fmoe -ot "blk.7.ffn_down_exps=CUDA0" -ot exps=CPU')) == []


@pytest.mark.parametrize("pattern", ["(.*)*x", "blk.(7"])
def test_a_pattern_that_is_broken_or_endless_is_not_tried(pattern):
    assert quiet("fused-tensors-split", pasted(sweep(f'-fmoe -ot "{pattern}=CPU"')))


def test_repacking_hurts_large_batches_and_helps_small_ones():
    large = sweep("-ot exps=CPU", 400, batch=4096), sweep("-ot exps=CPU -rtr", 150, batch=4096)
    assert accused(*large) == ["repack-blocks-offload"] and "-rtr" in finding("repack-blocks-offload", *large).fix
    assert accused(sweep("-ot exps=CPU", 50), sweep("-ot exps=CPU -rtr", 150)) == ["op-offload-pcie"]
    assert accused(sweep("-ot exps=CPU -rtr")) == []
    assert "without repacking" in finding("repack-blocks-offload", large[1]).open_reason


def test_a_quantised_latent_cache_stays_on_the_gpu():
    plain = pasted(cuda(), WHOLE, cache("q8_0", "f16", CUDA0=512), flash_attn=True)
    latent = "llama_context: KV self size = 512.00 MiB, c^KV (q8_0): 512.00 MiB, kv^T: not used"
    flagged("fa-kv-quant-cpu", plain)
    assert quiet("fa-kv-quant-cpu", pasted(cuda(), WHOLE, latent, flash_attn=True, cache_type_k="q8_0"))


def test_a_tensor_split_that_overfills_one_card_is_evened():
    case = pasted(cuda(2, free=11000), offloaded(33, CUDA0=13500, CUDA1=1500), tensor_split="9,1", platform="windows")
    assert tried(flagged("vram-spill", case)) == [{"tensor_split": "50,50"}]
