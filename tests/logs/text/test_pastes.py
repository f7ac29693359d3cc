"""Excerpts, as people cut them out of a log or a script."""

import io
import json

import pytest

from perfdoctor.logs.read import read
from tests.logs.samples import SAMPLES, essence, facts_of, runs_of

OLLAMA = "time=2026-01-02T03:04:05.006Z level=INFO source={}.go:7 msg={}\n"
HEAD = "| model | size | params | backend | ngl | test | t/s |\n"
ROW = "| llama 8B Q4_0 | 4.33 GiB | 8.03 B | CUDA | 99 | tg128 | {:.2f} ± 0.10 |\n"


def test_the_line_that_starts_generation():
    facts = facts_of("generate: n_ctx = 1024, n_batch = 16, n_predict = 64, n_keep = 1\n")
    assert (facts.n_ctx, facts.n_batch) == (1024, 16)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ('LlamaCPP(model_path="a.gguf", model_kwargs={"n_gpu_layers": 12}, context_window=999)', (12, 999, 512)),
        ('LlamaCPP(\n  # the file (local)\n  model_path="a.gguf",\n  n_gpu_layers=12,\n)', (0, 3900, 512)),
        ('LlamaCPP(model_path="a.gguf", model_kwargs=options)', (None, None, None)),
        ('ChatLlamaCpp(model_path="a.gguf", n_ctx=999, model_kwargs={"n_gpu_layers": 3})', (3, 999, 8)),
    ],
)
def test_wrappers_of_the_binding(call, expected):
    facts = facts_of(f"llm = {call}\n")
    assert (facts.gpu_layers, facts.n_ctx, facts.n_batch) == expected


def test_a_flag_on_each_line():
    facts = facts_of("/opt/bin/llama-server\n-m a.gguf\n-c 3000\n--threads 5\n\n- it is slow\n")
    assert (facts.n_ctx, facts.n_threads) == (3000, 5)


def test_batched_bench_gives_the_rate_of_one_sequence():
    table = (
        "main: n_kv_max = 4096, n_batch = 2048, n_gpu_layers = 20, n_threads = 6\n"
        "|  PP |  TG |  B | N_KV | T_PP s | S_PP t/s | T_TG s | S_TG t/s |  T s | S t/s |\n"
        "| 100 |  50 |  2 |  300 |  0.250 |   800.00 |  1.250 |    80.00 | 1.50 | 200.0 |\n"
        "| 100 |  50 |  1 |  150 |  0.200 |   500.00 |  1.000 |    {:.2f} | 1.20 | 125.0 |\n"
        "| 900 |  50 |  1 |  950 |  3.000 |   300.00 |  2.000 |    25.00 | 5.00 | 190.0 |\n"
        "llama_perf_context_print: load time = 700.00 ms\n"
        "llama_perf_context_print: prompt eval time = 9000.00 ms / 1400 tokens\n"
    )
    runs = runs_of(table.format(50) + table.format(40))
    assert [(r.facts.prompt_tps, r.facts.gen_tps, r.facts.gpu_layers) for r in runs] == [(500, 50, 20), (500, 40, 20)]


def test_sweep_bench_and_a_table_that_only_looks_like_it():
    row = "| 512 | 128 | 0 | 2.000 | 256.00 | 8.000 | 16.00 |\n"
    assert facts_of("| PP | TG | N_KV | T_PP s | S_PP t/s | T_TG s | S_TG t/s |\n" + row).gen_tps == 16
    assert not runs_of(row)


def test_bench_table_without_bars_or_with_words_after_it():
    whole = HEAD + ROW.format(70)
    assert essence(whole.replace("| ", "").replace(" |", "")) == essence(whole) == essence(whole + "branch\n")


def test_koboldcpp_benchmarks():
    result = (
        "Benchmark Completed - v1.90 Results:\n"
        "Flags: NoAVX2=False Threads=6 Cublas_Args=['lowvram'] BlasBatchSize=256 FlashAttention=False KvCache=0\n"
        "Backend: koboldcpp_cublas.so\nLayers: 20\nMaxCtx: 2048\nProcessingSpeed: 300.00T/s\nGenerationSpeed: {}T/s\n"
    )
    first, second = (run.facts for run in runs_of(result.format("9.00") + result.format("4.50")))
    assert (first.gen_tps, second.gen_tps) == (9, 4.5)
    assert (first.n_threads, first.n_ctx, first.gpu_layers, first.kv_offload) == (6, 2048, 20, False)


def test_timings_of_the_cli_and_then_of_the_server():
    runs = runs_of(
        "llama_perf_context_print: load time = 500.00 ms\n"
        "llama_perf_context_print: eval time = 1000.00 ms / 50 runs\n"
        "slot print_timing: id  0 | task 0 |\n"
        "eval time = 2000.00 ms / 50 tokens\n"
    )
    assert [(run.facts.front_end, run.facts.gen_tps) for run in runs] == [(None, 50), ("llama-server", 25)]


def test_ollama_starting_llama_server():
    command = '"starting llama-server" cmd="llama-server --model /b/sha256-1 -c 9000 -np 2 --flash-attn on -b 256"'
    facts = facts_of(OLLAMA.format("llama_server", command))
    assert (facts.host_app, facts.model_path) == ("ollama", "/b/sha256-1")
    assert (facts.n_ctx, facts.n_parallel, facts.n_batch, facts.flash_attn) == (9000, 2, 256, True)


@pytest.mark.parametrize("prefix", ["Mar 03 07:08:09 box ollama[7]: ", "ollama-1  | "])
def test_ollama_is_known_by_its_service(prefix):
    assert facts_of(f"{prefix}load_tensors: offloaded 3/9 layers to GPU\n").host_app == "ollama"


def test_server_json_that_is_cut_short():
    line = '{"timestamp":1,"function":"main","message":"system info","n_threads":3,"total_threads":8,"system_in'
    assert facts_of(line).n_threads == 3


def test_a_log_inside_a_string():
    log = json.dumps("start\nllama_context: n_ctx = 777\nllama_context: n_batch = 99\n")
    assert facts_of(f"the engine failed: {log}").quotes["n_ctx"] == ["llama_context: n_ctx = 777"]


def test_a_word_glued_to_the_next_head():
    said = facts_of("clip_ctx: CLIP using CPU backendencode_image_with_clip: image encoded in 2000.00 ms").said
    assert said[0].text == "clip_ctx: CLIP using CPU backend"


def test_a_log_amid_junk():
    log = SAMPLES["cuda-server-2025.log"]
    junk = b"".join(b"\xe9\x81 row %d of nothing\n" % number for number in range(30_000))
    assert essence(junk + log.encode() + junk) == essence(log)


def test_a_flood_of_tables_keeps_the_first_and_latest():
    text = "".join(HEAD + ROW.format(number) for number in range(1, 12_001))
    reading = read(io.BytesIO(text.encode()), "log")
    assert [run.facts.gen_tps for run in reading.runs] == [1, 2, 3, 4, *range(11_989, 12_001)]
    assert any("11984 loads are left out" in note for note in reading.notes)
