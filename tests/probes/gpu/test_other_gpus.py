import plistlib
import sys

import pynvml
import pytest

from perfdoctor.probes.gpu import apple
from perfdoctor.probes.gpu.amd import amd_cards
from perfdoctor.probes.gpu.gpus import find_gpus
from perfdoctor.record.samples import GpuSample
from tests.probes.trees import amd_card, link, write

linux = pytest.mark.skipif(sys.platform != "linux", reason="sysfs names hold colons and links")

AMDSMI = """
class AmdSmiClkType:
    GFX = 0
def amdsmi_init(): pass
def amdsmi_get_processor_handles(): return ["handle"]
def amdsmi_get_gpu_device_bdf(handle): return "0000:12:00.0"
def amdsmi_get_gpu_asic_info(handle): return {"market_name": "Instinct MI300X", "target_graphics_version": "gfx942"}
def amdsmi_get_gpu_vram_usage(handle): return {"vram_total": 196592, "vram_used": 592}
def amdsmi_get_gpu_vram_info(handle): return {"vram_max_bandwidth": 5325}
def amdsmi_get_gpu_activity(handle): return {"gfx_activity": 88, "umc_activity": "N/A"}
def amdsmi_get_power_info(handle): return {"current_socket_power": 65535, "average_socket_power": 410}
def amdsmi_get_clock_info(handle, kind): raise RuntimeError("AMDSMI_STATUS_NOT_SUPPORTED")
"""


@pytest.fixture
def amdsmi(tmp_path, monkeypatch):
    def install(source):
        monkeypatch.syspath_prepend(write(tmp_path / "site", {"amdsmi.py": source}))

    monkeypatch.delitem(sys.modules, "amdsmi", raising=False)
    yield install
    sys.modules.pop("amdsmi", None)


@linux
def test_an_amd_card_is_read_from_sysfs_with_the_slots_link_not_the_inner_one(tmp_path):
    amd_card(tmp_path, slot_width=4)
    [card] = amd_cards(tmp_path)
    gpu = card.describe()
    assert (gpu.name, gpu.architecture, gpu.integrated) == ("Radeon RX 7900 XTX", "gfx1100", False)
    assert (gpu.memory_mib, gpu.free_mib, gpu.bar_mib) == (24576, 21504, 256)
    assert (gpu.pcie_max_gen, gpu.pcie_max_width) == (4, 16)
    assert card.sample() == GpuSample(97, 60, 3072, 512, 250, 2400, 2526, 61, 4, 4, [])


@linux
@pytest.mark.parametrize(
    ("sensor", "value", "reasons"),
    [("power1_average", 329_000_000, ["power-cap"]), ("temp2_input", 110_000, ["thermal"])],
)
def test_an_amd_card_at_a_limit_is_throttled(tmp_path, sensor, value, reasons):
    amd_card(tmp_path, files={f"hwmon/hwmon3/{sensor}": value})
    assert amd_cards(tmp_path)[0].sample().throttle == reasons


@linux
def test_an_apu_counts_its_share_of_ram(tmp_path):
    amd_card(tmp_path, vram_gib=0.5, name="", target=110501, files={"hwmon/hwmon3/in1_label": "vddnb"})
    gpu = amd_cards(tmp_path)[0].describe()
    assert (gpu.name, gpu.integrated, gpu.memory_mib, gpu.pcie_max_width) == ("AMD gfx1151", True, 512 + 16384, None)


@linux
def test_a_sleeping_or_failing_sensor_is_tried_again(tmp_path):
    device = amd_card(tmp_path, files={"power/runtime_status": "suspended"})
    [card] = amd_cards(tmp_path)
    assert card.sample() == GpuSample(busy=0, memory_mib=3072, shared_mib=512)
    write(device, {"power/runtime_status": "active"})
    # A folder opens, and then fails to read, as a sensor does.
    (device / "mem_busy_percent").unlink()
    (device / "mem_busy_percent").mkdir()
    assert (card.sample().busy, card.sample().memory_busy) == (97, None)


@linux
def test_amdsmi_fills_only_the_gaps(tmp_path, amdsmi):
    amdsmi(AMDSMI)
    (amd_card(tmp_path, name="") / "gpu_busy_percent").unlink()
    [card] = amd_cards(tmp_path)
    gpu, sample = card.describe(), card.sample()
    assert (gpu.name, gpu.bandwidth_gbs, gpu.memory_mib) == ("Instinct MI300X", 5325, 24576)
    assert (sample.busy, sample.power_w) == (88, 250)


def test_amdsmi_serves_alone_under_wsl_and_its_sentinels_are_unknown(tmp_path, amdsmi):
    amdsmi(AMDSMI)
    [card] = amd_cards(write(tmp_path, {"dev/dxg": ""}))
    assert card.describe().architecture == "gfx942"
    assert card.sample() == GpuSample(busy=88, memory_mib=592, power_w=410)


@linux
def test_amdsmi_without_rocm_prints_nothing_and_stops_nothing(tmp_path, amdsmi, capsys):
    amdsmi("print('Unable to find libamd_smi.so')\nraise KeyError('libamd_smi.so')")
    amd_card(tmp_path)
    assert amd_cards(tmp_path)[0].sample().busy == 97
    assert capsys.readouterr().out == ""


@linux
def test_intel_graphics_are_listed(tmp_path, without_nvidia):
    device = write(tmp_path / "sys/devices/pci0000:00/0000:00:02.0", {"vendor": "0x8086"})
    link(tmp_path / "sys/class/drm/card1/device", device)
    [gpu] = find_gpus(tmp_path).describe()
    assert (gpu.vendor, gpu.integrated) == ("intel", True)


@linux
@pytest.mark.parametrize(("kind", "said"), [("0x030200", "NVIDIA card, but no driver"), ("0x040300", "No GPU")])
def test_a_missing_driver_matters_only_if_there_is_a_card(tmp_path, monkeypatch, kind, said):
    def no_library():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", no_library)
    write(tmp_path / "sys/bus/pci/devices/0000:01:00.0", {"vendor": "0x10de", "class": kind})
    assert said in find_gpus(tmp_path).note


def test_a_mac_is_read_from_ioreg(monkeypatch):
    statistics = {"In use system memory (driver)": 0, "Device Utilization %": 44, "In use system memory": 3 * 2**30}
    entry = {"IOClass": "AGXAcceleratorG14X", "model": "Apple M2 Max", "PerformanceStatistics": statistics}
    monkeypatch.setattr(apple, "output_of", lambda *command: plistlib.dumps([entry]))
    [card] = apple.apple_cards()
    gpu = card.describe()
    assert (gpu.vendor, gpu.name, gpu.integrated, gpu.bandwidth_gbs) == ("apple", "Apple M2 Max", True, 400)
    assert card.sample() == GpuSample(busy=44, memory_mib=3072)
    for broken in (b"", plistlib.dumps([entry])[:-40], plistlib.dumps({"a": 1})):
        monkeypatch.setattr(apple, "output_of", lambda *command, broken=broken: broken)
        assert card.sample() == GpuSample()
