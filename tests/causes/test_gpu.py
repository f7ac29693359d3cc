from dataclasses import replace

import pytest

from tests.causes.logged import (
    CARD,
    HEALTHY,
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
    tried,
    vulkan,
)

ROCM = offloaded(33, CPU_Mapped=281, ROCm0=4400)
IN_RAM = offloaded(10, CPU=3300, CUDA0=1400)
ON_VULKAN = (vulkan(("AMD Radeon RX 6700 XT", 0)), offloaded(33, Vulkan0=4400))


def test_flash_attention_is_blamed_only_by_a_comparison():
    on, off = pasted(ROCM, rates(900, 30), flash_attn=True), pasted(ROCM, rates(900, 50), flash_attn=False)
    assert flagged("fa-slower-on-backend", against(on, off)).weight == pytest.approx(0.4)
    assert "with it off" in lacks("fa-slower-on-backend", on)


def test_flash_attention_is_tried_both_ways_on_a_live_gpu():
    assert tried(flagged("fa-slower-on-backend", live(ROCM, flash_attn=True))) == [{"flash_attn": False}]
    assert tried(flagged("fa-slower-on-backend", live(HEALTHY, flash_attn=False))) == [{"flash_attn": True}]
    assert quiet("fa-slower-on-backend", live(ROCM, flash_attn=True, cache_type_v="q8_0"))


def test_op_offload_needs_slow_prompts_in_a_log_and_is_a_search_when_live():
    flagged("op-offload-pcie", pasted(IN_RAM, rates(12, 8)))
    assert quiet("op-offload-pcie", pasted(IN_RAM, rates(400, 8)))
    assert tried(flagged("op-offload-pcie", live(IN_RAM))) == [
        {"op_offload": False},
        {"n_ubatch": 2048, "n_batch": 2048},
    ]


def test_vram_spill_from_buffers_that_exceed_what_was_free():
    log = (cuda(free=4000), WHOLE, cache(CUDA0=512))
    counts = [change["gpu_layers"] for change in tried(flagged("vram-spill", pasted(*log)))]
    assert counts and all(4912 * count / 33 < 4000 for count in counts)
    assert quiet("vram-spill", pasted(*log, platform="linux"))
    assert "shared GPU memory" in lacks("vram-spill", pasted(cuda(), WHOLE, platform="windows"))


def test_vram_spill_from_samples():
    def sampled(*log, **load):
        return live(HEALTHY, *log, system="windows", load={"memory_mib": 12100, "busy": 99, **load})

    flagged("vram-spill", sampled(memory_busy=3))
    flagged("vram-spill", sampled(memory_busy=40, shared_mib=2000))
    pinned = "llama_context: CUDA_Host compute buffer size = 1900.00 MiB"
    assert quiet("vram-spill", sampled(pinned, memory_busy=70, shared_mib=2000))


def test_metal_working_set_is_exceeded_or_merely_stated():
    limit = "ggml_metal_init: recommendedMaxWorkingSetSize  = 11453.25 MB"
    flagged("metal-working-set", pasted(limit, offloaded(33, Metal=13000)))
    flagged(
        "metal-working-set",
        pasted("ggml_metal_add_buffer: allocated 'kv' buffer, size = 900.00 MB, (12000.50 / 10922.67)"),
    )
    assert quiet("metal-working-set", pasted(limit, offloaded(33, Metal=4400)))


def test_split_mode_when_one_card_would_do():
    small = live(cuda(2, free=11000), offloaded(33, CUDA0=2200, CUDA1=2200))
    assert tried(flagged("split-mode", small)) == [{"split_mode": "none", "main_gpu": 0}, {"split_mode": "row"}]


def test_split_mode_of_a_model_that_needs_both_cards():
    log = (cuda(2, free=11000), offloaded(33, CUDA0=9000, CUDA1=9000))
    assert quiet("split-mode", pasted(*log))
    assert tried(flagged("split-mode", pasted(*log, split_mode="row"))) == [{"split_mode": "layer"}]
    assert quiet("split-mode", pasted(HEALTHY, split_mode="row"))


def test_resizable_bar_matters_to_vulkan_alone():
    small, whole = ([replace(CARD, bar_mib=size)] for size in (256, 16384))
    assert tried(flagged("resizable-bar", live(*ON_VULKAN, gpus=small))) == [
        {"GGML_VK_DISABLE_HOST_VISIBLE_VIDMEM": "1"}
    ]
    assert quiet("resizable-bar", live(*ON_VULKAN, gpus=whole)) and quiet("resizable-bar", live(HEALTHY, gpus=small))


def test_unified_memory_is_on_even_at_zero():
    env = {"GGML_CUDA_ENABLE_UNIFIED_MEMORY": "0"}
    assert tried(flagged("unified-memory-env", pasted(HEALTHY, env=env))) == [dict.fromkeys(env)]
    assert not flagged("unified-memory-env", pasted(cuda(free=4000), WHOLE, env=env)).changes
    assert quiet("unified-memory-env", pasted(*ON_VULKAN, env=env))


@pytest.mark.parametrize(
    ("busy", "clock", "reasons", "throttled"),
    [
        (95, 1200, ["thermal"], True),
        (99, 600, ["power-cap"], True),
        (99, 2300, ["power-cap"], False),
        (2, 210, [], False),
    ],
)
def test_throttling(busy, clock, reasons, throttled):
    case = live(HEALTHY, load={"busy": busy, "clock_mhz": clock, "max_clock_mhz": 2600, "throttle": reasons})
    assert quiet("throttling", case) != throttled


def test_narrow_pcie_link_counts_under_load_and_with_traffic():
    narrow = {"busy": 60, "pcie_gen": 3, "pcie_width": 1}
    assert "x1" in flagged("narrow-pcie-link", live(IN_RAM, load=narrow)).evidence[0]
    assert answer("narrow-pcie-link", live(HEALTHY, load=narrow)).status == "harmless"
    assert answer("narrow-pcie-link", live(IN_RAM, load={**narrow, "busy": 1})) is None
    assert answer("narrow-pcie-link", live(IN_RAM, load={**narrow, "pcie_width": 16})) is None


def test_split_mode_blames_only_the_slower_of_two_modes():
    layer, row = (pasted(cuda(2), rates(500, rate), split_mode=mode) for mode, rate in (("layer", 4), ("row", 10)))
    assert tried(flagged("split-mode", against(layer, row))) == [{"split_mode": "row"}]
    assert quiet("split-mode", against(row, layer))


def test_vram_spill_is_a_hint_for_a_nearly_full_card_on_windows():
    assert flagged("vram-spill", pasted(cuda(free=4500), WHOLE, platform="windows")).status == "possible"
    assert quiet("vram-spill", pasted(HEALTHY, platform="windows"))


@pytest.mark.parametrize(
    ("facts", "changes"),
    [
        ({"flags": ["-sm=tensor"]}, [{"split_mode": "tensor", "flash_attn": True}]),
        ({"flags": ["-sm=tensor"], "flash_attn": True}, [{"split_mode": "tensor"}]),
        ({"flags": ["-sm=tensor"], "cache_type_k": "q8_0"}, []),
        ({"build": 9900}, []),
        ({"binding_version": "0.3.38"}, []),
        ({"build": 6191}, [{"split_mode": "row"}]),
    ],
)
def test_split_mode_offers_only_a_mode_that_loads(facts, changes):
    small = live(cuda(2, free=11000), offloaded(33, CUDA0=2200, CUDA1=2200), **facts)
    assert tried(flagged("split-mode", small))[1:] == changes


@pytest.mark.parametrize(("value", "status"), [("1", "likely"), ("0", "possible"), ("true", "possible")])
def test_unified_memory_is_certain_only_for_a_value_that_every_build_takes_as_on(value, status):
    found = flagged("unified-memory-env", pasted(HEALTHY, env={"GGML_CUDA_ENABLE_UNIFIED_MEMORY": value}))
    assert found.status == status
    assert ("older builds" in found.summary and "newer" in found.summary) == (status == "possible")
