"""Prints NVML's raw answers ten times a second, until it is interrupted: python -m benchmarks.gpu.nvml_log CARD"""

import json
import sys
import time
from contextlib import suppress
from typing import Any

import pynvml

_QUESTIONS = {
    "UtilizationRates": (),
    "MemoryInfo": (pynvml.nvmlMemory_v2,),
    "ComputeRunningProcesses": (),
    "PowerUsage": (),
    "ClockInfo": (pynvml.NVML_CLOCK_SM,),
    "CurrentClocksEventReasons": (),
}


def _answer(name: str, *arguments: Any) -> Any:
    try:
        return getattr(pynvml, f"nvmlDeviceGet{name}")(*arguments)
    except (pynvml.NVMLError, AttributeError) as error:
        return {"error": repr(error)}


def _fields(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name, *_ in value._fields_} if hasattr(value, "_fields_") else vars(value)


if __name__ == "__main__":
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(int(sys.argv[1]))
    with suppress(KeyboardInterrupt):
        while True:
            reading = {"time": time.time()} | {name: _answer(name, card, *rest) for name, rest in _QUESTIONS.items()}
            print(json.dumps(reading, default=_fields), flush=True)
            time.sleep(0.1)
