"""Lines that look like a frame, a wrapped line or another kind of line."""

import pytest

from perfdoctor.record.facts import Buffer
from tests.logs.samples import facts_of, runs_of


def test_cache_types_in_a_bench_row_are_no_compose_prefix():
    head = "| model | size | params | backend | ngl | type_k | type_v | fa | test | t/s |\n"
    row = "| llama 8B Q4_0 | 4.33 GiB | 8.03 B | CUDA | 99 |   q8_0 |   {} |  1 | pp512 | {} ± 1.00 |\n"
    runs = runs_of(head + row.format("q4_0", "150.00") + row.format("q8_0", "4000.00"))
    assert [(run.facts.cache_type_v, run.facts.prompt_tps) for run in runs] == [("q4_0", 150), ("q8_0", 4000)]


def test_vulkan_buffers_named_after_two_like_cards():
    card = "AMD Radeon RX 6800 (RADV NAVI21)"
    listed = "".join(f"Vulkan{index}: {card} (radv) | uma: 0 | fp16: 1\n" for index in (0, 1))
    facts = facts_of(
        f"{listed}llm_load_tensors: {card} buffer size = 2000.00 MiB\n"
        f"llm_load_tensors: {card} buffer size = 1900.00 MiB\n"
        "llm_load_tensors:        CPU buffer size = 70.00 MiB\n"
        f"llama_kv_cache_init: {card} KV buffer size = 128.00 MiB\n"
        "llama_new_context_with_model: Vulkan_Host compute buffer size = 9.00 MiB\n"
    )
    assert facts.buffers == [
        Buffer("Vulkan0", "model", 2000),
        Buffer("Vulkan1", "model", 1900),
        Buffer("CPU", "model", 70),
        Buffer("Vulkan0", "kv", 128),
        Buffer("Vulkan_Host", "compute", 9),
    ]


def test_listed_devices_stay_on_their_own_lines():
    lines = [f"CUDA{index}: NVIDIA GeForce RTX 3090 (24135 MiB, 2380{index} MiB free)" for index in range(3)]
    facts = facts_of("Available devices:\n" + "".join(f"  {line}\n" for line in lines))
    assert [said.text for said in facts.said] == lines


def test_line_breaks_deleted_around_a_command():
    facts = facts_of(
        'built with GNU 13.2.0 for Linux x86_64llama-cli -m a.gguf -c 2048 -p "hi"version: 4100 (abcdef12)'
    )
    assert (facts.n_ctx, facts.build) == (2048, 4100)


@pytest.mark.parametrize(
    "line",
    [
        "Time Taken - Processing:10.0s (10ms/T), Generation:16.0s (200ms/T), Total:26.0s (3.1T/s)",
        "[09:10:11] CtxLimit:1080/4096, Init:0.01s, Processed:1000 in 10.00s (100.00T/s), "
        "Generated:80/512 in 16.00s (5.00T/s), Total:26.01s",
    ],
)
def test_koboldcpp_timings_of_the_first_and_latest_versions(line):
    facts = facts_of(line)
    assert (facts.host_app, facts.prompt_tps, facts.gen_tps) == ("koboldcpp", 100, 5)


def test_settings_of_a_batched_bench():
    facts = facts_of("main: n_kv_max = 8192, n_batch = 2048, n_ubatch = 256, n_threads = 6, n_threads_batch = 12\n")
    assert (facts.n_ctx, facts.n_ubatch, facts.n_threads, facts.n_threads_batch) == (8192, 256, 6, 12)


def test_ollama_before_its_structured_log():
    facts = facts_of(
        "2024/01/09 10:11:12 gpu.go:88: INFO Detecting GPU type\nllm_load_tensors: offloaded 0/33 layers\n"
    )
    assert facts.host_app == "ollama"
