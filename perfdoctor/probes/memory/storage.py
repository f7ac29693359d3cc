"""What a file is stored on."""

import os
from pathlib import Path, PurePath

from perfdoctor.probes.kernel_files import ROOT, number, text
from perfdoctor.probes.memory.mounts import Mount, read_mounts

_MEMORY = {"tmpfs", "ramfs", "hugetlbfs"}
_NETWORK = {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "ceph", "lustre", "gpfs", "beegfs", "afs"}
_NETWORK_FUSE = {"sshfs", "rclone", "s3fs", "gcsfuse", "glusterfs", "juicefs", "mfs", "blobfuse2", "ceph-fuse", "drive"}
# Virtual disks claim to rotate whatever lies beneath them.
_VIRTUAL_NAMES = ("vd", "xvd", "loop", "nbd", "rbd")
_VIRTUAL_VENDORS = ("qemu", "vmware", "msft", "google", "vbox", "virtual", "oracle")


def storage_of(path: Path, root: Path = ROOT) -> tuple[str | None, str | None]:
    """The filesystem, and one of ssd, hdd, network, windows-drive or memory."""
    resolved = PurePath(os.path.realpath(path))
    if resolved.drive.startswith("\\\\"):
        return None, "network"
    holding = [mount for mount in read_mounts(root) or _partitions() if resolved.is_relative_to(mount.point)]
    if not holding:
        return None, None
    # Of two mounts on one point, the later hides the earlier.
    mount = max(reversed(holding), key=lambda mount: len(mount.point))
    return mount.filesystem, _kind(mount, root)


def _partitions() -> list[Mount]:
    import psutil

    try:
        return [Mount(part.mountpoint, part.fstype.lower(), options=part.opts) for part in psutil.disk_partitions(True)]
    except (OSError, psutil.Error):
        return []


def _kind(mount: Mount, root: Path) -> str | None:
    shared = mount.filesystem in ("9p", "virtiofs")
    wsl = "microsoft" in text(root / "proc/sys/kernel/osrelease").lower()
    if mount.filesystem == "drvfs" or (shared and (wsl or "aname=drvfs" in mount.options)):
        return "windows-drive"
    if mount.filesystem in _MEMORY:
        return "memory"
    if mount.filesystem.removeprefix("fuse.") in _NETWORK | _NETWORK_FUSE or "remote" in mount.options.split(","):
        return "network"
    if not mount.device:
        return None
    # Btrfs reports a device number of its own, so the source's name is tried too.
    source = os.path.basename(os.path.realpath(root / mount.source.lstrip("/")))
    for device in (root / "sys/dev/block" / mount.device, root / "sys/class/block" / source):
        if device.exists():
            return _disk_kind(device.resolve())
    return None


def _disk_kind(device: Path) -> str | None:
    if (device / "partition").exists():
        device = device.parent
    if beneath := {_disk_kind(member.resolve()) for member in device.glob("slaves/*")}:
        return "hdd" if "hdd" in beneath else None if None in beneath else "ssd"
    rotates = number(device / "queue/rotational")
    if rotates == 0:
        return "ssd"
    maker = f"{text(device / 'device/vendor')} {text(device / 'device/model')}".lower()
    virtual = device.name.startswith(_VIRTUAL_NAMES) or any(name in maker for name in _VIRTUAL_VENDORS)
    return None if rotates is None or virtual else "hdd"
