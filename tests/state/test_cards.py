from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdoctor.record.host import Gpu
from perfdoctor.record.samples import GpuSample, Sample
from perfdoctor.state.cards import cards_of
from tests.causes.logged import CARD, HEALTHY, ON_CPU, WHOLE, answer, cuda, flagged, live, offloaded, quiet, vulkan

THREE = [replace(CARD, index=i, uuid=f"GPU-{i}{i}aa-bb", pci_id=f"0000:0{i + 1}:00.0") for i in range(3)]
QUIET = "build: 9222 (abc1234) with cc for x86_64-linux-gnu"
SECOND_OF_TWO = (cuda(2), offloaded(33, CUDA1=4400))
UNLIKE = [replace(CARD, name="NVIDIA GeForce GTX 1060"), replace(CARD, name="NVIDIA GeForce RTX 4070")]
RADEONS = [Gpu("amd", index, "Radeon RX 7900 XTX") for index in range(3)]
IN_SLOT_3 = "llama_model_load_from_file_impl: using device CUDA0 (NVIDIA GeForce RTX 4070) (0000:03:00.0) - 99 MiB free"


@pytest.mark.parametrize(
    ("log", "facts", "cards"),
    [
        ((cuda(3), WHOLE), {}, [0]),
        ((cuda(3), offloaded(33, CUDA0=900, CUDA2=900)), {}, [0, 2]),
        ((HEALTHY,), {"env": {"CUDA_VISIBLE_DEVICES": "1"}}, [1]),
        ((HEALTHY,), {"env": {"CUDA_VISIBLE_DEVICES": "GPU-22"}}, [2]),
        ((HEALTHY,), {"env": {"NVIDIA_VISIBLE_DEVICES": "2"}}, [2]),
        (SECOND_OF_TWO, {"env": {"CUDA_VISIBLE_DEVICES": "2,0,-1,1"}}, [0]),
        ((IN_SLOT_3, WHOLE), {}, [2]),
        ((QUIET,), {"device": "CUDA1,CUDA2"}, [1, 2]),
        ((QUIET,), {"split_mode": "none", "main_gpu": 1, "env": {"CUDA_VISIBLE_DEVICES": "0,2"}}, [2]),
        ((QUIET,), {"device": "none"}, []),
        ((ON_CPU,), {}, []),
        ((HEALTHY,), {}, None),  # it sees one card of three, and nothing says which
        ((vulkan(("llvmpipe", 0)), offloaded(33, Vulkan0=4400)), {}, []),
        ((vulkan(("RTX 4070", 0)), offloaded(33, Vulkan0=4400)), {"env": {"GGML_VK_VISIBLE_DEVICES": "1"}}, [1]),
    ],
)
def test_the_cards_of_a_run_among_three_alike(log, facts, cards):
    assert cards_of(live(*log, gpus=THREE, **facts)) == cards


def test_unlike_cards_go_by_name_because_cuda_numbers_the_fastest_first():
    assert cards_of(live(HEALTHY, gpus=UNLIKE, env={"CUDA_VISIBLE_DEVICES": "0"})) == [1]
    assert cards_of(live(QUIET, gpus=UNLIKE, env={"CUDA_VISIBLE_DEVICES": "0"})) is None
    assert cards_of(live(QUIET, gpus=UNLIKE, env={"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"})) == [
        0
    ]


def test_hip_filters_what_rocr_left():
    env = {"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}
    assert cards_of(live(offloaded(33, ROCm0=4400), gpus=RADEONS, env=env)) == [2]


@given(st.text(alphabet="0123,-GPU a²", max_size=12))
def test_any_list_of_visible_devices_gives_real_cards(value):
    assert set(cards_of(live(HEALTHY, gpus=THREE, env={"CUDA_VISIBLE_DEVICES": value})) or []) <= {0, 1, 2}


@pytest.mark.parametrize(("visible", "blamed"), [("0", True), ("1", False)])
def test_a_hot_card_is_blamed_only_by_the_run_that_uses_it(visible, blamed):
    case = live(HEALTHY, gpus=THREE[:2], env={"CUDA_VISIBLE_DEVICES": visible})
    hot = GpuSample(busy=99, clock_mhz=900, max_clock_mhz=2600, throttle=["thermal"])
    case.run.usage["generation"] = Sample(0, 1, gpus=[hot, GpuSample(busy=99, clock_mhz=2500, max_clock_mhz=2600)])
    assert quiet("throttling", case) != blamed


def test_windows_without_a_list_of_adapters_is_not_taken_to_have_no_gpu():
    failed = live("ggml_vulkan: No devices found", ON_CPU, gpus=(), system="windows")
    plain = live(ON_CPU, gpus=(), system="windows")
    flagged("gpu-init-failed", failed)
    assert flagged("cpu-only-build", plain).status == "possible"
    failed.host.adapters_listed = plain.host.adapters_listed = True
    assert answer("gpu-init-failed", failed).status == "harmless"
    assert answer("cpu-only-build", plain) is None
