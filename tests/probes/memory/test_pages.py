import mmap
import os
import sys

import pytest

from perfdoctor.probes.memory import pages
from perfdoctor.probes.memory.numa import numa_nodes
from perfdoctor.probes.model.gguf import read_model
from tests.probes.models import mixture
from tests.probes.trees import machine, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows and drops a file's pages")


@pytest.fixture
def files(disk_folder):
    """Freshly written, so cached, and not yet on the disk."""
    paths = [disk_folder / name for name in ("shard 1=é.gguf", "shard2.gguf", "other.gguf")]
    for path in paths:
        path.write_bytes(b"w" * 2**21)
    return paths


def test_eviction_drops_every_shard_and_nothing_else(files):
    *shards, other = files
    with other.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as held:
        # Reading through the mapping keeps the kernel from dropping these pages for reasons of its own.
        assert held.read().count(b"w") == 2**21
        assert pages.cached_share(shards) > 0.5
        pages.evict(shards)
        assert pages.cached_share(shards) == 0
        assert pages.cached_share(files) == pytest.approx(1 / 3)
        pages.evict([other])
        assert pages.cached_share([other]) == 1
    assert shards[0].read_bytes() == b"w" * 2**21


def test_looking_at_the_placement_reads_nothing_in(files):
    pages.evict(files)
    assert pages.placement(files) == {}
    assert pages.cached_share(files) == 0


def test_cached_pages_lie_on_this_machines_nodes(files):
    placement, nodes = pages.placement(files[:1]), {node.index for node in numa_nodes()}
    assert set(placement) <= nodes
    assert sum(placement.values()) == pytest.approx(1 if nodes else 0)


def test_placement_on_a_recorded_machine(files, tmp_path):
    first, second, other = (str(path.resolve()).replace(" ", r"\040").replace("=", r"\075") for path in files)
    lines = [
        f"7f0000000000 default file={first} mapped=400 N0=300 N1=100 kernelpagesize_kB=4",
        f"7f1000000000 default file={first}",
        f"7f2000000000 prefer (many):0-1 file={second} mapped=400 mapmax=2 N0=300 N3=100 kernelpagesize_kB=4",
        f"7f3000000000 default file={other} mapped=9000 N1=9000 kernelpagesize_kB=4",
        "7f4000000000 default anon=7000 dirty=7000 N2=7000 kernelpagesize_kB=4",
    ]
    root = write(tmp_path / "root", {"proc/self/numa_maps": "\n".join(lines)})
    assert pages.placement(files[:2], root) == {0: 0.75, 1: 0.125, 3: 0.125}


def test_another_users_file_is_unknown_because_the_kernel_would_call_it_cached(files, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: files[0].stat().st_uid + 1)
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert (pages.cached_share(files), pages.placement(files)) == (None, {})


def test_a_missing_or_empty_file_is_unknown(tmp_path):
    (tmp_path / "empty").touch()
    assert pages.cached_share([tmp_path / "missing"]) is None
    assert pages.cached_share([tmp_path / "empty"]) is None


def test_a_cold_model_has_no_placement_although_its_header_was_just_read(disk_folder, tmp_path):
    [path] = mixture(disk_folder, shards=1, layers=2, words=16)
    maps = f"7f0000000000 default file={path.resolve()} mapped=9 N1=9 kernelpagesize_kB=4"
    root = write(machine(tmp_path / "root", nodes=2), {"proc/self/numa_maps": maps})
    assert pages.placement([path], root) == {1: 1.0}
    assert read_model(path, root).pages_by_node == {}
