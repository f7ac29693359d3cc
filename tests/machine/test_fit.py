from dataclasses import replace

import pytest

from perfdoctor.machine.fit import fit
from perfdoctor.record.facts import Device
from perfdoctor.record.host import Gpu, Host
from perfdoctor.record.model import Model

GIB = 2**30
CARD = Gpu("nvidia", free_mib=11 * 1024, integrated=False)
APU = Gpu("amd", free_mib=49 * 1024, integrated=True)
HOST = Host(ram_mib=32 * 1024, available_mib=16 * 1024, gpus=[CARD])


def model(gib, **fields):
    return Model("m", size_bytes=gib * GIB, n_layer=40, **fields)


@pytest.mark.parametrize(
    ("described", "host", "where"),
    [
        (model(9), HOST, "gpu"),
        (model(9, kv_bytes_per_token=GIB // 2048), HOST, "gpu-and-ram"),
        (model(19), replace(HOST, gpus=[CARD, CARD]), "gpu"),
        (model(19), replace(HOST, gpus=[CARD, APU]), "gpu-and-ram"),
        (model(30, expert_bytes=27 * GIB), HOST, "experts-on-cpu"),
        (model(43), HOST, "nowhere"),
        (model(40), replace(HOST, gpus=[APU]), "nowhere"),
        (model(20), replace(HOST, gpus=[]), "ram"),
        (model(20), replace(HOST, gpus=[], memory_limit_mib=8192), "nowhere"),
    ],
)
def test_where_a_model_fits(described, host, where):
    assert fit(described, host, []).where == where


def test_a_partial_fit_counts_layers_and_minds_other_programs():
    assert (fit(model(20), HOST, []).gpu_layers, fit(model(20), HOST, []).ram_is_free) == (19, True)
    assert not fit(model(30), HOST, []).ram_is_free


def test_the_engines_own_list_serves_where_no_driver_can_be_read():
    mac = replace(HOST, gpus=[Gpu("apple", integrated=True)])
    assert fit(model(20), mac, [Device("Metal", free_mib=22 * 1024)]).where == "gpu"
    assert fit(model(1), replace(HOST, gpus=[]), [Device("Vulkan", name="llvmpipe", free_mib=9999)]).where == "ram"
