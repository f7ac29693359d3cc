from dataclasses import replace

import pytest

from perfdoctor.analysis.figures.ceiling import ceiling
from perfdoctor.record.facts import Buffer, Device, Facts
from perfdoctor.record.host import Gpu, Host
from perfdoctor.record.result import RunSummary
from perfdoctor.state.case import Case
from tests.predict.models import GPT_OSS, LLAMA_8B, QWEN_30B

DENSE, MIXTURE, WINDOWED = LLAMA_8B.model(), QWEN_30B.model(), GPT_OSS.model()
READ = DENSE.bytes_per_token / 1e9  # GB, as all sizes here
TABLE = DENSE.embedding_bytes / 1e9
LAYER = (READ - TABLE) / 32
CACHE = 5000 * DENSE.kv_bytes_per_token / 1e9
EXPERTS = MIXTURE.expert_bytes / 1e9
SHARED = MIXTURE.bytes_per_token / 1e9 - EXPERTS / 16
FAST, SLOW = Gpu("nvidia", 0, "RTX 3090", bandwidth_gbs=1000), Gpu("nvidia", 1, "RTX 3060", bandwidth_gbs=250)
HOST = Host(bandwidth_gbs=50, gpus=[FAST])
ON_CPU, ON_GPU = {"CPU_Mapped": READ + TABLE}, {"CPU_Mapped": TABLE, "CUDA0": READ}


def estimate(weights, model=DENSE, host=HOST, depth=0, gen_tps=None, layers=None, **facts):
    buffers = [Buffer(device, "model", gigabytes * 1e9 / 2**20) for device, gigabytes in weights.items()]
    if weights:
        on_gpu = model.n_layer + 1 if layers is None else layers
        facts |= {"layers_total": model.n_layer + 1, "layers_offloaded": 0 if weights is ON_CPU else on_gpu}
    run = RunSummary("a", "llama-cli", gen_tps=gen_tps, depth=depth, facts=Facts(buffers=buffers, **facts))
    return ceiling(Case(run, host=host, model=model))


@pytest.mark.parametrize(
    ("weights", "options", "seconds"),
    [
        (ON_CPU, {}, READ / 50),
        (ON_GPU, {}, READ / 1000),
        ({**ON_CPU, "CUDA0": READ - 8 * LAYER}, {"layers": 25}, (READ - 8 * LAYER) / 1000 + 8 * LAYER / 50),
        (ON_GPU, {"depth": 5000}, (READ + CACHE) / 1000),
        (ON_GPU, {"depth": 5000, "kv_offload": False}, READ / 1000 + CACHE / 50),
        (ON_GPU, {"depth": 5000, "cache_type_k": "q8_0", "cache_type_v": "q8_0"}, (READ + CACHE * 34 / 64) / 1000),
        ({"CUDA0": 22}, {"depth": 32768, "model": WINDOWED}, (WINDOWED.bytes_per_token + 771 * 2**20) / 1e12),
        ({"CPU": 17, "CUDA0": SHARED}, {"model": MIXTURE, "n_cpu_moe": -1}, SHARED / 1000 + EXPERTS / 16 / 50),
        # Only the buffers show that fitting has left half of the experts in RAM.
        (
            {"CPU": 17, "CUDA0": SHARED + EXPERTS / 2},
            {"model": MIXTURE},
            SHARED / 1000 + EXPERTS / 32 * (1e-3 + 1 / 50),
        ),
        ({"Vulkan0": READ}, {"host": replace(HOST, gpus=[Gpu("amd", integrated=True)])}, READ / 50),
    ],
)
def test_each_memory_takes_its_share_of_a_token(weights, options, seconds):
    assert estimate(weights, **options).gen_tps == pytest.approx(1 / seconds, rel=1e-3)


def test_cards_that_split_rows_read_at_the_same_time():
    found = estimate({"CUDA0": READ / 2, "CUDA1": READ / 2}, host=replace(HOST, gpus=[FAST, FAST]), split_mode="row")
    assert found.gen_tps == pytest.approx(2000 / READ, rel=0.03)


def test_cards_are_matched_by_name_and_not_by_number():
    devices = [Device("CUDA", 0, "RTX 3060"), Device("CUDA", 1, "RTX 3090")]
    weights = {"CUDA0": 8 * LAYER, "CUDA1": READ - 8 * LAYER}
    found = estimate(weights, host=replace(HOST, gpus=[FAST, SLOW]), devices=devices)
    assert found.gen_tps == pytest.approx(1 / (8 * LAYER / 250 + (READ - 8 * LAYER) / 1000), rel=0.001)


def test_there_is_no_estimate_where_something_is_unknown():
    assert estimate({}) is None
    assert estimate({"RPC0": READ}) is None
    assert estimate(ON_CPU, host=Host()) is None
    assert estimate({"ROCm0": READ}, host=replace(HOST, gpus=[Gpu("amd")])) is None


def test_a_run_above_its_ceiling_is_explained():
    assert "caches" in estimate(ON_CPU, gen_tps=13).basis
    assert "caches" not in estimate(ON_CPU, gen_tps=10).basis
