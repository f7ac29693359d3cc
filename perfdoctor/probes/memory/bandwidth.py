"""How fast the CPU reads memory."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from perfdoctor.probes.cpu.cgroups import memory_limit_mib
from perfdoctor.probes.kernel_files import MIB

_FILL_SECONDS = 0.35
_ROUND_SECONDS = 0.08
_ROUNDS = 3
# Memory is saturated long before this many threads, and more would only queue for the GIL.
_MOST_THREADS = 64
_CHUNK_MIB = 16
_MIB_PER_THREAD = 64
_LEAST_MIB = 512


def measure_bandwidth(threads: int) -> float | None:
    """GB/s, as the best of a few short rounds. None when there is too little free memory to outrun the caches."""
    import psutil

    threads = max(1, min(threads, _MOST_THREADS))
    spare_mib = min(psutil.virtual_memory().available / MIB, memory_limit_mib() or float("inf")) / 4
    total_mib = min(max(_LEAST_MIB, _MIB_PER_THREAD * threads), spare_mib)
    chunks = int(total_mib / threads / _CHUNK_MIB)
    if total_mib < _LEAST_MIB / 4 or not chunks:
        return None
    barrier = threading.Barrier(threads, timeout=10)
    with ThreadPoolExecutor(threads) as pool:
        try:
            readers = [pool.submit(_read, chunks, barrier) for _ in range(threads)]
            rounds = list(zip(*(reader.result() for reader in readers), strict=True))
        except (MemoryError, RuntimeError):
            barrier.abort()
            return None
    return max(_gigabytes_a_second(readings) for readings in rounds)


def _read(most_chunks: int, barrier: threading.Barrier) -> list[tuple[float, float, int]]:
    """The start, end and bytes of each round. Each thread fills its own memory, which so lies on its own NUMA node."""
    import numpy

    chunks = []
    deadline = time.perf_counter() + _FILL_SECONDS
    for _ in range(most_chunks):
        chunks.append(numpy.ones(_CHUNK_MIB * MIB // 4, numpy.int32))
        if time.perf_counter() > deadline:
            break
    rounds = []
    turn = 0
    for _ in range(_ROUNDS):
        barrier.wait()
        start, first = time.perf_counter(), turn
        while turn == first or time.perf_counter() < start + _ROUND_SECONDS:
            # max() is vectorised, writes nothing, and releases the GIL.
            chunks[turn % len(chunks)].max()
            turn += 1
        rounds.append((start, time.perf_counter(), (turn - first) * _CHUNK_MIB * MIB))
    return rounds


def _gigabytes_a_second(readings: tuple[tuple[float, float, int], ...]) -> float:
    starts, ends, sizes = zip(*readings, strict=True)
    return float(sum(sizes) / (max(ends) - min(starts)) / 1e9)
