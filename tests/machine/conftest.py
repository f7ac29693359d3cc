from tests.probes.conftest import disk_folder, without_nvidia

__all__ = ["disk_folder", "without_nvidia"]
