"""What the system shows of an engine's processes. A process that has gone, or may not be read, counts as nothing."""

import contextlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from perfdoctor.record.facts import Facts

BACKENDS = {"mtl": "Metal", "hip": "ROCm", "gpuopencl": "OpenCL"} | {
    name.lower(): name for name in ("CUDA", "ROCm", "Metal", "Vulkan", "SYCL", "OpenCL", "RPC", "BLAS", "CPU")
}
_BACKEND_LIBRARY = re.compile(r"(?:lib)?ggml-([a-z]+)")
_LIBLLAMA = re.compile(r"(lib)?llama(\.\d+)*\.(so|dylib|dll)(\.\d+)*$")
_OPENMP = re.compile(r"(lib)?(gomp|iomp5md|iomp5|omp|vcomp)(?![a-z]).*\b(so|dylib|dll)\b")


@dataclass
class Work:
    """Running totals."""

    cpu_seconds: float = 0.0
    bytes_read: int = 0
    bytes_written: int = 0
    resident: int = 0


def members(pid: int) -> list[psutil.Process]:
    """A process and its descendants."""
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def work_of(processes: list[psutil.Process]) -> Work:
    work = Work()
    for member in processes:
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            times = member.cpu_times()
            work.cpu_seconds += times.user + times.system
            work.resident += member.memory_info().rss
            if sys.platform != "darwin":
                io = member.io_counters()
                # A mapped file shows only in the first figure, a network file system only in the second.
                work.bytes_read += max(io.read_bytes, getattr(io, "read_chars", 0))
                work.bytes_written += io.write_bytes
    return work


def peak_mib(processes: list[psutil.Process]) -> float | None:
    """The system's own high-water mark where it keeps one; on macOS, what is resident now."""
    total = 0
    for member in processes:
        with contextlib.suppress(psutil.Error, OSError):
            status = Path(f"/proc/{member.pid}/status").read_bytes() if sys.platform == "linux" else b""
            if mark := re.search(rb"VmHWM:\s+(\d+)", status):
                total += int(mark[1]) * 1024
            else:
                memory = member.memory_info()
                total += getattr(memory, "peak_wset", memory.rss)
    return total / 2**20 or None


def mapped_files(processes: list[psutil.Process]) -> list[str]:
    paths: dict[str, None] = {}
    for member in processes:
        with contextlib.suppress(psutil.Error, OSError):
            if sys.platform == "linux":
                # psutil reads smaps, which walks every page of the model.
                lines = os.fsdecode(Path(f"/proc/{member.pid}/maps").read_bytes()).splitlines()
                paths.update((line[line.index("/") :], None) for line in lines if " /" in line)
            elif sys.platform == "win32":
                paths.update((mapping.path, None) for mapping in member.memory_maps())
    return list(paths)


def library_facts(paths: list[str]) -> Facts:
    names = {path: os.path.basename(path).lower() for path in paths}
    openmp = sorted(path for path, name in names.items() if _OPENMP.match(name))
    parts = (found[1] for name in names.values() if (found := _BACKEND_LIBRARY.match(name)))
    return Facts(
        backends=sorted({BACKENDS[part] for part in parts if part in BACKENDS}),
        library=next((path for path, name in names.items() if _LIBLLAMA.match(name)), None),
        other={"openmp_runtimes": openmp} if len(openmp) > 1 else {},
    )


def port_is_foreign(port: int, processes: list[psutil.Process]) -> bool:
    """True only when the listener is known to be someone else."""
    with contextlib.suppress(psutil.Error, OSError):
        if any(c.laddr and c.laddr.port == port for member in processes for c in member.net_connections("tcp")):
            return False
        listening = (c for c in psutil.net_connections("tcp") if c.status == psutil.CONN_LISTEN)
        ours = {None, 0, *(member.pid for member in processes)}  # an unknown owner is None, or 0 on Windows
        return any(c.laddr and c.laddr.port == port and c.pid not in ours for c in listening)
    return False
