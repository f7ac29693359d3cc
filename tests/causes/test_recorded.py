"""Logs of real engines: build 9222 on llvmpipe, a CUDA build with a stub driver, and an RPC device."""

from pathlib import Path

import pytest

from perfdoctor.state.offload import has_gpu
from perfdoctor.state.weights import cpu_share
from tests.causes.logged import flagged, live, pasted, quiet
from tests.state.test_offload import GPU_CAUSES


def recorded(name):
    return (Path(__file__).parent / "logs" / f"{name}.log").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("llvmpipe-whole", {"vulkan-llvmpipe"}),
        ("llvmpipe-partial", {"vulkan-llvmpipe", "partial-offload"}),
        ("llvmpipe-override", {"vulkan-llvmpipe", "cpu-pinned-tensors"}),
        ("llvmpipe-nkvo", {"vulkan-llvmpipe", "kv-on-cpu"}),
        ("rpc-override", {"cpu-pinned-tensors"}),
        ("cuda-stub", {"gpu-init-failed"}),
        ("vulkan-no-device", set()),
    ],
)
@pytest.mark.parametrize("view", [pasted, lambda log: live(log, gpus=())], ids=["pasted", "live"])
def test_exactly_the_planted_causes_are_named(name, causes, view):
    case = view(recorded(name))
    assert {cause.id for cause in GPU_CAUSES if not quiet(cause.id, case)} == causes


def test_an_rpc_device_counts_as_a_gpu():
    case = pasted(recorded("rpc-override"))
    assert has_gpu(case) and 0.1 < cpu_share(case) < 0.7


def test_the_stub_driver_is_named():
    assert "stub" in flagged("gpu-init-failed", pasted(recorded("cuda-stub"))).advice
