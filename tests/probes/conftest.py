import tempfile
from pathlib import Path

import pytest

from perfdoctor.probes.gpu import gpus
from perfdoctor.probes.memory.storage import storage_of


@pytest.fixture
def without_nvidia(monkeypatch):
    """A tree cannot hide the real machine's NVIDIA driver or a Mac's GPU."""
    monkeypatch.setattr(gpus, "nvidia_cards", lambda on_bus: [])
    monkeypatch.setattr(gpus, "apple_cards", list)


@pytest.fixture
def disk_folder(tmp_path):
    """Where /tmp is a tmpfs, its pages cannot be evicted."""
    with tempfile.TemporaryDirectory(dir="/var/tmp" if storage_of(tmp_path)[1] == "memory" else tmp_path) as folder:
        yield Path(folder)
