"""A model's pages in the page cache: how many, on which NUMA node, and dropping them. Linux only."""

import ctypes
import mmap
import os
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from perfdoctor.probes.kernel_files import ROOT, text
from perfdoctor.probes.memory.numa import shares_by_node

Paths = Sequence[str | Path]

# A sample of this size is within about two points at any size of model, and takes milliseconds.
_SAMPLED_PAGES = 4096


def evict(paths: Paths) -> None:
    """Drop these files alone from the cache. Pages that a process has mapped stay: cached_share() tells."""
    if sys.platform == "linux":
        for path in paths:
            with open(path, "rb") as file:
                # Pages that are not yet written cannot be dropped.
                with suppress(OSError):
                    os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_share(paths: Paths) -> float | None:
    with _sampled(paths) as pages:
        return sum(map(_cached, pages)) / len(pages) if pages else None


def placement(paths: Paths, root: Path = ROOT) -> dict[int, float]:
    """The share of the cached pages on each node; empty if unknown. Reads nothing from disk, so it places nothing."""
    with _sampled(paths) as pages:
        # The kernel counts only the pages that this process has touched.
        for page in filter(_cached, pages):
            ctypes.string_at(page, 1)
        files = {os.path.realpath(path) for path in paths}
        return shares_by_node(text(root / "proc/self/numa_maps"), files) if pages else {}


@contextmanager
def _sampled(paths: Paths) -> Iterator[list[int]]:
    """The addresses of pages from all over the files, mapped for the while. Empty if the kernel will not tell."""
    pages: list[int] = []
    with ExitStack() as mappings:
        try:
            counts = [-(-os.path.getsize(path) // mmap.PAGESIZE) for path in paths]
            for path, count in zip(paths, counts, strict=True):
                if count:
                    start = _map(path, count * mmap.PAGESIZE, mappings)
                    wanted = min(count, -(-_SAMPLED_PAGES * count // sum(counts)))
                    pages += [start + page * mmap.PAGESIZE for page in random.Random(0).sample(range(count), wanted)]
        except OSError:
            pages = []
        yield pages


def _map(path: str | Path, size: int, mappings: ExitStack) -> int:
    """Through libc, since Python's mmap does not give the address of a read-only mapping."""
    if sys.platform == "linux":
        if os.stat(path).st_uid != os.geteuid() and not os.access(path, os.W_OK):
            raise PermissionError("for another user's file, mincore calls every page cached")
        with open(path, "rb") as file:
            start: int = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if start != ctypes.c_void_p(-1).value:
            mappings.callback(_libc().munmap, start, size)
            _libc().madvise(start, size, mmap.MADV_RANDOM)
            return start
    raise OSError("the file cannot be mapped")


def _cached(page: int) -> bool:
    answer = ctypes.c_ubyte()
    return _libc().mincore(page, 1, ctypes.byref(answer)) == 0 and bool(answer.value & 1)


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    span = (ctypes.c_void_p, ctypes.c_size_t)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [*span, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.munmap.argtypes = span
    libc.madvise.argtypes = [*span, ctypes.c_int]
    libc.mincore.argtypes = [*span, ctypes.c_void_p]
    return libc
