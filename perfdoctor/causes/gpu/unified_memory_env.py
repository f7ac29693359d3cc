import re

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.vram import free_mib, used_mib
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.devices import gpu_backends
from perfdoctor.state.weights import cpu_share

_VARIABLE = "GGML_CUDA_ENABLE_UNIFIED_MEMORY"
_DEPENDS = "Unified memory may be on: older builds take any value as on, newer ones only a number other than 0"


def detect(case: Case) -> Suspicion | None:
    value, backends = case.facts.env.get(_VARIABLE), gpu_backends(case)
    if value is None or cpu_share(case) == 1 or (backends and not backends & {"CUDA", "ROCm"}):
        return None
    free = free_mib(case)
    needed = free is not None and used_mib(case) > free
    surely_on = re.fullmatch(r"\s*[+-]?0*[1-9][0-9]*\s*", value)
    return Suspicion(
        "likely" if surely_on and not needed else "possible",
        "Unified memory is on, and its paging costs speed" if surely_on else _DEPENDS,
        [f"{_VARIABLE}={value}"],
        0.15,
        [] if needed else [Change(env={_VARIABLE: None})],
        f"The model only just fits, or not at all: offload fewer layers, then unset {_VARIABLE}" if needed else None,
        behaviour="A model that does not fit the GPU fails to load",
        settle="the same run without the variable",
    )


CAUSE = Cause(
    id="unified-memory-env",
    title="CUDA's unified memory is on",
    explanation="With `GGML_CUDA_ENABLE_UNIFIED_MEMORY` set, GPU buffers are managed memory that the driver moves on "
    "demand. That is slower even when everything fits. Until at least August 2026 any value turned it on, even "
    "0. Newer builds need a number other than 0, so there `0` and `true` are off.",
    signs="The variable is in the environment of a CUDA or ROCm run. No log line shows it.",
    look_alikes="It may be set on purpose, to load a model that would otherwise not fit. Other backends ignore it.",
    remedy="Unset it.",
    detect=detect,
)
