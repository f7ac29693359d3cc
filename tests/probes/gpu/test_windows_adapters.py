import json

import pytest

from perfdoctor.probes.gpu.card import DriverError
from perfdoctor.probes.gpu.windows_adapters import adapter_cards

ADAPTERS = [
    ("AMD Radeon RX 7900 XTX", r"PCI\VEN_1002&DEV_744C"),
    ("AMD Radeon(TM) 780M", r"PCI\VEN_1002&DEV_15BF"),
    ("Intel(R) Arc(TM) A770 Graphics", r"PCI\VEN_8086&DEV_56A0"),
    ("Intel(R) Arc(TM) 140V GPU (16GB)", r"PCI\VEN_8086&DEV_64A0"),
    ("NVIDIA GeForce RTX 4090", r"PCI\VEN_10DE&DEV_2684"),
    ("Microsoft Remote Display Adapter", r"SWD\REMOTEDISPLAYENUM"),
    (None, None),
]


def answering(monkeypatch, answer):
    monkeypatch.setattr("perfdoctor.probes.gpu.windows_adapters.output_of", lambda *_, timeout: answer)


def test_amd_and_intel_cards_are_listed(monkeypatch):
    listed = [{"Name": name, "PNPDeviceID": device, "DriverVersion": "32.0"} for name, device in ADAPTERS]
    answering(monkeypatch, json.dumps(listed, indent=4).replace("\n", "\r\n").encode())
    gpus = [card.describe() for card in adapter_cards()]
    assert [(gpu.vendor, gpu.index, gpu.integrated) for gpu in gpus] == [
        ("amd", 0, False),
        ("amd", 1, True),
        ("intel", 0, False),
        ("intel", 1, True),
    ]


def test_no_answer_is_not_an_empty_list(monkeypatch):
    answering(monkeypatch, b"")
    with pytest.raises(DriverError, match="may be a GPU"):
        adapter_cards()
