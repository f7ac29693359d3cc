"""The facts in each kind of log."""

import json

import pytest

from perfdoctor.logs.read import facts_from_text
from perfdoctor.record.facts import Buffer, Device
from tests.logs.samples import SAMPLES, facts_of, runs_of

TINY = {"n_layer": 4, "n_ctx": 512, "n_threads": 1, "quantisation": "Q8_0", "graph_splits": 1, "kv_mib": 0.5}
EXPECTED = {
    "cli-5649.log": TINY | {"front_end": "llama-cli", "build": None, "top_k": 40, "features_whole": True},
    "completion-7700-fit.log": TINY | {"flash_attn": True, "requests": 1},
    "completion-dev-jsonl.log": TINY | {"front_end": "llama-cli", "mmap": True, "mlock": False},
    "server-9222.log": TINY | {"front_end": "llama-server", "requests": 2, "mmap": True, "cpus_total": 2},
    "server-dev-quiet.log": {"n_threads": 1, "n_ctx": 512, "n_parallel": 4, "gen_tps": 1176.98, "buffers": []},
    "vulkan-9222.log": {"layers_offloaded": 2, "layers_total": 5, "backends": ["Vulkan", "CPU"]},
    "binding-0.3.16.log": {"front_end": "python", "n_ctx": 512, "requests": 2, "n_threads": None},
    "cuda-server-2025.log": {
        "build": 6402,
        "platform": "linux",
        "env": {"OMP_NUM_THREADS": "6"},
        "quantisation": "Q4_K_M",
        "model_mib": 17664,
        "n_expert": 128,
        "n_cpu_moe": 12,
        "top_k": 20,
        "flash_attn": True,
        "graph_splits": 27,
        "prompt_tps": 400,
        "gen_tps": 30,
    },
    "metal-main-2023.log": {
        "build": 856,
        "platform": "macos",
        "quantisation": "Q4_0",
        "model_mib": None,
        "repeat_penalty": 1.1,
        "devices": [Device("Metal", total_mib=21845.34, integrated=True)],
        "gen_tps": 20,
        "load_ms": 1500.25,
    },
    "ollama-2025.log": {
        "host_app": "ollama",
        "layers_offloaded": 21,
        "n_ctx": 65536,
        "cache_type_v": "q8_0",
        "n_threads": 8,
        "ram_mib": 65536,
        "kv_mib": 512,
        "devices": [Device("CUDA", 0, "NVIDIA RTX A4000", 15872, 16384, None, "8.6")],
    },
    "koboldcpp.log": {"host_app": "koboldcpp", "platform": "windows", "n_batch": 256, "prompt_tps": 150, "gen_tps": 5},
    "lm-studio.log": {
        "host_app": "lm-studio",
        "front_end": None,
        "kv_offload": False,
        "gpu_layers": -1,
        "n_threads": 7,
    },
    "sycl-server-2024.log": {
        "build": 2750,
        "n_threads_batch": 8,
        "front_end": "llama-server",
        "buffers": [Buffer("SYCL0", "model", 3577.5), Buffer("", "model", 70.25)],
        "gen_tps": 20,
    },
}


@pytest.mark.parametrize("name", EXPECTED)
def test_facts(name):
    facts = facts_of(SAMPLES[name])
    assert {field: getattr(facts, field) for field in EXPECTED[name]} == EXPECTED[name]


def test_facts_say_where_they_came_from():
    facts = facts_of(SAMPLES["cuda-server-2025.log"])
    assert facts.quotes["layers_offloaded"] == ["load_tensors: offloaded 49/49 layers to GPU"]
    assert [facts.origin[name] for name in ("n_ctx", "n_batch", "flash_attn")] == ["flag", "default", "log"]
    assert [(each.request_tokens, each.prompt_tokens) for each in facts.timings] == [(900, 900), (1200, 100)]


@pytest.mark.parametrize(
    "name", ["bench-6191.md", "bench-6191.csv", "bench-6191.json", "bench-6191-verbose.txt", "rocm-bench.log"]
)
def test_bench_gives_a_run_for_each_configuration(name):
    rows = [run.facts for run in runs_of(SAMPLES[name])]
    assert [(row.host_app, row.flash_attn) for row in rows] == [("llama-bench", False), ("llama-bench", True)]
    assert all(row.prompt_tps > row.gen_tps > 0 for row in rows)


def test_bench_rows_share_the_lines_around_them():
    second = runs_of(SAMPLES["rocm-bench.log"])[1].facts
    assert (second.prompt_tps, second.gen_tps, second.build) == (900.75, 55.5, 5100)
    assert second.devices[0].compute_capability == "gfx1101"


def test_bench_table_copied_from_a_web_page():
    facts = facts_of("model\tsize\tparams\tbackend\tngl\ttest\tt/s\nm Q8_0\t1.00 GiB\t1 B\tCUDA\t9\ttg 64\t7.50 ± 0.10")
    assert (facts.gpu_layers, facts.gen_tps) == (9, 7.5)


@pytest.mark.parametrize(
    ("line", "build", "doubtful"),
    [
        ("version: 1 (abc1234)", None, None),
        ("build: 131 (abc1234) with cc for x86_64-linux-gnu", None, None),
        ("build: 1500 (abc1234) with cc for x86_64-linux-gnu", 1500, True),
        ("main: build = 701 (abc1234)", 701, False),
        ("version: 0.2.0-dev (build 10200, commit abc1234)", 10200, False),
    ],
)
def test_build_numbers(line, build, doubtful):
    facts = facts_of(line)
    assert (facts.build, facts.build_doubtful, facts.commit) == (build, doubtful, "abc1234")


@pytest.mark.parametrize(
    ("features", "whole"),
    [
        ("CPU : SSE3 = 1 | LLAMAFILE = 1 | REPACK = 1 | ", True),
        ("CPU : SSE3 = 1 | LLAMAFILE = 1 |", False),
        ("CUDA : ARCHS = 890 | USE_GRAPHS = 1 |", False),
        ("AVX = 1 | AVX2 = 0 | VSX = 0 | ", True),
        ("AVX = 1 | AVX2 = 0 |", False),
    ],
)
def test_only_an_uncut_feature_line_is_whole(features, whole):
    line = f"system_info: n_threads = 2 / 4 | {features}"
    assert facts_of(line).features_whole is whole
    assert facts_from_text(line).features_whole


def test_newest_graph_line_gives_the_splits_of_one_token():
    assert facts_of("sched_reserve: graph: nodes = 939, splits = 176 / 118, input objects = 4").graph_splits == 118


@pytest.mark.parametrize(
    ("text", "gen_tps"),
    [
        ("eval count: 90 token(s)\neval duration: 1m30s\neval rate: 1.00 tokens/s", 1),
        (json.dumps({"response": "x", "eval_count": 50, "eval_duration": 2 * 10**9}, indent=2), 25),
        (json.dumps({"content": "x", "timings": {"predicted_n": 30, "predicted_ms": 1500.0}}), 20),
        ("[ Prompt: 80.5 t/s | Generation: 12.5 t/s ]", 12.5),
        ("main:  predict time = 5000.00 ms / 250.00 ms per token", 4),
        ("decoded  100 tokens in   4.000 seconds, speed:   25.000 t/s", 25),
        ("ContextLimit: 90/2048, Processing:1.00s (20.0ms/T), Generation:10.00s (250.0ms/T), Total:11.00s", 4),
        ("llama_perf_context_print: eval time = 0.00 ms / 9 runs ( 0.00 ms per token, inf tokens per second)", None),
    ],
)
def test_rates(text, gen_tps):
    assert facts_of(text).gen_tps == gen_tps
