"""Takes all of the card's free memory but some, until it is interrupted: python -m benchmarks.gpu.hold MIB_TO_LEAVE"""

import ctypes
import signal
import sys
from contextlib import suppress
from typing import Any


def _cuda(name: str, *arguments: Any) -> None:
    if code := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        sys.exit(f"{name} gave CUDA error {code}")


if __name__ == "__main__":
    device, context, address = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    _cuda("cuInit", 0)
    _cuda("cuDeviceGet", ctypes.byref(device), 0)
    _cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    _cuda("cuCtxSetCurrent", context)
    _cuda("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    surplus = max(0, free.value - (int(sys.argv[1]) << 20))
    if surplus:
        # A plain allocation: too much managed memory can hang the card.
        _cuda("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(surplus))
    print(f"holding {surplus >> 20} MiB", flush=True)
    with suppress(KeyboardInterrupt):
        signal.pause()
