"""A log's rates against the prediction."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor import api
from perfdoctor.record.facts import Facts
from perfdoctor.record.host import Host
from perfdoctor.record.model import SHAPE_KEYS
from perfdoctor.record.result import RunSummary
from perfdoctor.state.case import Case
from perfdoctor.state.speed import expected_speed
from tests.predict.models import Header

TINY = Header("llama", 256, (2, 256, 512, 4, 4, 64))
HEAD = "| model | size | params | backend | ngl | test | t/s |\n| --- | ---: | ---: | --- | --: | ---: | ---: |\n"
CUDA = "ggml_cuda_init: found 1 CUDA devices:\n  Device 0: NVIDIA GeForce RTX 3090, compute capability 8.6, VMM: yes\n"
DENSE, MIXTURE = "llama 8B Q4_K - Medium | 4.58 GiB | 8.03 B", "qwen3moe 30B.A3B Q4_K - Medium | 17.28 GiB | 30.53 B"


@pytest.fixture
def diagnosed(tmp_path):
    def diagnose(text):
        (tmp_path / "run.log").write_text(text, encoding="utf-8")
        return api.diagnose(tmp_path / "run.log").to_dict()

    return diagnose


def table(model=DENSE, device=CUDA, backend="CUDA", **rates):
    rows = (
        f"| {model} | {backend} | 99 | {test.replace('_', ' @ ')} | {rate} ± 0.1 |\n" for test, rate in rates.items()
    )
    return device + HEAD + "".join(rows)


@pytest.mark.parametrize(
    ("model", "rate", "verdict"),
    [(DENSE, 135, "normal"), (DENSE, 67, "slow"), (MIXTURE, 140, "normal"), (MIXTURE, 70, "slow")],
)
def test_half_the_speed_is_slow(diagnosed, model, rate, verdict):
    speed = diagnosed(table(model, tg128=rate))["runs"][0]["speed"]
    assert speed["verdict"] == verdict and speed["low"] < speed["expected"] < speed["high"] < 2.5 * speed["low"]


def test_slow_prompts_beside_normal_generation_are_no_all_clear(diagnosed):
    result = diagnosed(table(pp512=900, tg128=135))
    speed = result["runs"][0]["speed"]
    assert (speed["verdict"], speed["prompt_verdict"]) == ("normal", "slow") and speed["prompt_expected"] > 3500
    assert "Prompt reading runs at" in result["verdict"] and result["health"] != "healthy"


def test_tests_of_different_lengths_are_judged_apart(diagnosed):
    result = diagnosed(table(pp16=900, pp512=5000, pp16384=3600, tg128=135, tg4096=40))
    (run,) = result["runs"]
    assert (run["facts"]["prompt_tps"], run["facts"]["gen_tps"], run["speed"]["verdict"]) == (5000, 135, "normal")
    tests = {(test["part"], test["tokens"]): test for test in run["speed"]["tests"]}
    assert [test["verdict"] for test in tests.values()] == ["normal"] * 4 + ["slow"]
    assert tests["prompt", 16]["expected"] < tests["prompt", 16384]["expected"] < run["speed"]["prompt_expected"]
    assert result["findings"][0]["cause"] == "slower-than-expected"


def test_depth_lowers_what_is_expected(diagnosed):
    shallow, deep = (run["speed"] for run in diagnosed(table(tg128=135, tg128_d65536=45))["runs"])
    assert (shallow["verdict"], deep["verdict"]) == ("normal", "normal") and deep["expected"] < shallow["low"]


@pytest.mark.parametrize(
    ("device", "backend", "gbs"),
    [
        (
            "ggml_cuda_init: found 1 ROCm devices:\n  Device 0: AMD Radeon Graphics, gfx1151 (0x1151), VMM: no\n",
            "ROCm",
            256,
        ),
        ("ggml_vulkan: 0 = AMD Radeon Graphics (RADV GFX1201) (radv) | uma: 0 | fp16: 1\n", "Vulkan", 64),
        ("ggml_vulkan: 0 = Intel(R) Graphics (BMG G31) | fp16: 1\n", "Vulkan", 608),
        ("ggml_metal_device_init: GPU name:   Apple M2 Ultra\n", "Metal", 800),
        (CUDA.replace("3090", "4070 Laptop GPU"), "CUDA", 256),
    ],
)
def test_cards_are_known_by_the_names_that_engines_print(diagnosed, device, backend, gbs):
    assert f"{gbs}" in diagnosed(table(device=device, backend=backend, tg128=40))["runs"][0]["speed"]["basis"]


LOAD = (
    f"{CUDA}print_info: file size = 4.58 GiB (4.89 BPW)\nprint_info: arch = llama\nprint_info: model params = 8.03 B\n"
    "load_tensors: offloaded 33/33 layers to GPU\nload_tensors: CUDA0 model buffer size = 4403.49 MiB\n"
    "llama_context: n_ctx = 131072\n"
)


def request(prompt, prompt_rate, rate):
    return (
        f"prompt eval time = {1000 * prompt / prompt_rate:.2f} ms / {prompt} tokens "
        f"(1 ms per token, {prompt_rate} tokens per second)\n"
        f"eval time = {200_000 / rate:.2f} ms / 200 tokens (1 ms per token, {rate} tokens per second)\n"
    )


def test_a_servers_requests_are_judged_at_their_depth(diagnosed):
    assert diagnosed(LOAD + request(60000, 2000, 48))["runs"][0]["speed"]["verdict"] == "normal"
    assert diagnosed(LOAD + request(60, 2000, 48))["runs"][0]["speed"]["verdict"] == "slow"
    # A short prompt may go on from the long one, which the cache holds.
    assert (
        diagnosed(LOAD + request(60000, 2000, 48) + request(60, 500, 48) * 9)["runs"][0]["speed"]["verdict"] == "normal"
    )


def test_a_first_prompt_that_waited_for_the_disk_is_not_judged(diagnosed):
    assert diagnosed(LOAD + request(300, 50, 130))["runs"][0]["speed"]["prompt_verdict"] == "unknown"
    assert diagnosed(LOAD + request(300, 50, 130) * 2)["runs"][0]["speed"]["prompt_verdict"] == "slow"


SMALL_CARD = CUDA.replace("3090", "3060")


def with_column(name, value, model=MIXTURE, backend="CUDA", device=SMALL_CARD, rate=35):
    head = f"| model | size | params | backend | {name} | test | t/s |\n"
    return f"{device}{head}| {model} | {backend} | {value} | tg128 | {rate} ± 0.1 |\n\nbuild: abcdef12 (7000)\n"


@pytest.mark.parametrize(
    ("log", "verdict"),
    [
        (with_column("ngl | fitt", "99 | 1024"), "unknown"),
        (with_column("ngl", "99"), "unknown"),  # 17 GiB cannot lie on a card of 12
        (with_column("ngl | ot", r"99 | blk\.(2[0-9]|3[0-9]|4[0-7])\.ffn_.*_exps=CPU"), "normal"),
        (with_column("ngl", "99", DENSE, "CUDA,RPC", rate=10), "unknown"),
        (with_column("threads", "8", DENSE, "CPU", "", rate=1.2), "slow"),
        (with_column("threads", "8", DENSE, "BLAS", "", rate=9), "normal"),
        (with_column("threads", "8", DENSE, "Metal,BLAS", "ggml_metal_init: GPU name: Apple M2 Max\n", 15), "slow"),
    ],
)
def test_a_table_is_judged_only_where_it_shows_the_placement(diagnosed, log, verdict):
    assert diagnosed(log)["runs"][0]["speed"]["verdict"] == verdict


COUNT = st.one_of(st.none(), st.integers(-5, 100), st.sampled_from([10**12, 10**400, -(10**400)]))
AMOUNT = st.one_of(st.none(), st.floats(allow_nan=False))


@given(
    st.dictionaries(st.sampled_from(["n_ctx", "n_parallel", "n_ubatch", "n_threads", "n_layer", "n_cpu_moe"]), COUNT),
    st.dictionaries(st.sampled_from(["bandwidth_gbs", "thread_bandwidth_gbs", "ram_mib"]), AMOUNT),
    st.dictionaries(st.sampled_from(SHAPE_KEYS), COUNT.filter(bool), max_size=3),
    COUNT.filter(bool),
    st.booleans(),
)
@settings(max_examples=150)
def test_a_damaged_recording_still_gets_a_verdict(counts, amounts, metadata, size, has_tensors):
    model = TINY.model()
    model.metadata |= metadata
    model.size_bytes = model.tensors[-1].size_bytes = min(max(size, -(10**30)), 10**30)
    model.tensors = model.tensors if has_tensors else []
    run = RunSummary("a", "llama-server", gen_tps=10, facts=Facts(layers_offloaded=0, layers_total=3, **counts))
    speed = expected_speed(Case(run, host=Host(**amounts), model=model))
    assert speed.verdict == "unknown" or 0 < speed.low <= speed.expected <= speed.high
