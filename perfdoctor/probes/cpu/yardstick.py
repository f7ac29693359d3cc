"""A fixed piece of work whose time shows how fast the machine is at this moment."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

# Whole numbers that stay in the cache: a pass over memory was found not to follow the engine.
_VALUES = 1 << 16
_MOST_THREADS = 8


def yardstick_ms(seconds: float, threads: int) -> float:
    """One pass on the slowest of so many threads, since an engine's threads wait for each other."""
    count, ends = max(1, min(threads, _MOST_THREADS)), time.perf_counter() + seconds
    weights = _weights()
    with ThreadPoolExecutor(count) as pool:
        return max(pool.map(lambda _: _pass_ms(weights, ends), range(count)))


@cache
def _weights() -> Any:
    import numpy as np

    return np.ones((2, _VALUES), np.int16)


def _pass_ms(weights: Any, ends: float) -> float:
    import numpy as np

    began, passes = time.perf_counter(), 0
    while not passes or time.perf_counter() < ends:
        # Unlike dot(), this starts no BLAS threads, which would spin on into the engine's slice.
        np.einsum("i,i", weights[0], weights[1])
        passes += 1
    return 1000 * (time.perf_counter() - began) / passes
