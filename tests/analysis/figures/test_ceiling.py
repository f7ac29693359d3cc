from dataclasses import replace

import pytest

from perfdoctor.analysis.figures.ceiling import ceiling
from perfdoctor.record.facts import Buffer, Device, Facts
from perfdoctor.record.host import Gpu, Host
from perfdoctor.record.model import Model
from perfdoctor.record.result import RunSummary

GB = 10**9
DENSE = Model("m", size_bytes=11 * GB, bytes_per_token=10 * GB, kv_bytes_per_token=10**6)
MIXTURE = Model("m", bytes_per_token=15 * GB, expert_bytes=100 * GB, n_expert=80, n_expert_used=8)
FAST, SLOW = Gpu("nvidia", 0, "RTX 3090", bandwidth_gbs=1000), Gpu("nvidia", 1, "RTX 3060", bandwidth_gbs=250)
HOST = Host(bandwidth_gbs=50, gpus=[FAST])


def estimate(weights, model=DENSE, host=HOST, depth=0, gen_tps=None, **facts):
    buffers = [Buffer(device, "model", gigabytes * GB / 2**20) for device, gigabytes in weights.items()]
    return ceiling(
        RunSummary("a", "llama-cli", gen_tps=gen_tps, facts=Facts(buffers=buffers, **facts)), model, host, depth
    )


@pytest.mark.parametrize(
    ("weights", "options", "seconds"),
    [
        ({"CPU_Mapped": 11}, {}, 10 / 50),
        ({"CPU_Mapped": 11, "CUDA0": 10}, {}, 10 / 1000),
        ({"CPU_Mapped": 11, "CUDA0": 8}, {}, 8 / 1000 + 2 / 50),
        ({"CUDA0": 10}, {"depth": 5000}, 15 / 1000),
        ({"CUDA0": 10}, {"depth": 5000, "kv_offload": False}, 10 / 1000 + 5 / 50),
        ({"CUDA0": 10}, {"depth": 3200, "cache_type_k": "q8_0", "cache_type_v": "q8_0"}, 11.7 / 1000),
        ({"CUDA0": 10}, {"depth": 5000, "model": replace(DENSE, sliding_window=1000)}, 11 / 1000),
        ({"CPU": 100, "CUDA0": 5}, {"model": MIXTURE, "n_cpu_moe": -1}, 5 / 1000 + 10 / 50),
        ({"CPU": 80, "CUDA0": 25}, {"model": MIXTURE, "n_cpu_moe": 40}, 7 / 1000 + 8 / 50),
        ({"CPU": 84, "CUDA0": 21}, {"model": MIXTURE}, 3 / 1000 + 12 / 50),
        ({"CUDA0": 5, "CUDA1": 5}, {"split_mode": "row"}, 5 / 1000),
        ({"Vulkan0": 10}, {"host": replace(HOST, gpus=[Gpu("amd", integrated=True)])}, 10 / 50),
    ],
)
def test_each_memory_takes_its_share_of_a_token(weights, options, seconds):
    assert estimate(weights, **options).gen_tps == pytest.approx(1 / seconds)


def test_cards_are_matched_by_name_and_not_by_number():
    devices = [Device("CUDA", 0, "RTX 3060"), Device("CUDA", 1, "RTX 3090")]
    found = estimate({"CUDA0": 2, "CUDA1": 8}, host=replace(HOST, gpus=[FAST, SLOW]), devices=devices)
    assert found.gen_tps == pytest.approx(1 / (2 / 250 + 8 / 1000))


def test_there_is_no_estimate_where_something_is_unknown():
    assert estimate({}) is None
    assert estimate({"RPC0": 10}) is None
    assert estimate({"CPU": 11}, host=Host()) is None
    assert estimate({"ROCm0": 10}, host=replace(HOST, gpus=[Gpu("amd")])) is None


def test_a_run_above_its_ceiling_is_explained():
    assert "caches" in estimate({"CPU": 11}, gen_tps=6).basis
    assert "caches" not in estimate({"CPU": 11}, gen_tps=4).basis
