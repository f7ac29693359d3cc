import re

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.devices import devices_in_use
from perfdoctor.state.weights import cpu_share

# Arc A cards have them too, but llama.cpp leaves them off there on purpose.
_HAS_THEM = re.compile(
    r"RTX|\b(A100|H100|H200|L40S?|T4)\b|RX [79]\d{3}|PRO W7\d00|NAVI[34]\d|GFX1[12]\d\d|Arc\S* (Pro )?B\d"
)
_SWITCHES = ("GGML_VK_DISABLE_COOPMAT", "GGML_VK_DISABLE_COOPMAT2")


def detect(case: Case) -> Suspicion | None:
    if cpu_share(case) == 1:
        return None
    if warning := case.log.no_tensor_cores:
        rebuild = 'Rebuild with -DCMAKE_CUDA_ARCHITECTURES="61-virtual;80-virtual" -DGGML_CUDA_FORCE_MMQ=ON'
        summary = "This card has no tensor cores, and the build runs kernels that expect them"
        return Suspicion("likely", summary, warning[:1], 0.2, rebuild=rebuild)
    used = devices_in_use(case)
    lines = [
        line
        for card, line in case.log.no_matrix_cores
        if _HAS_THEM.search(card) and (not used or any(d.backend == "Vulkan" and d.name in card for d in used))
    ]
    if not lines:
        return None
    switches = [name for name in _SWITCHES if name in case.facts.env]
    return Suspicion(
        "likely",
        "The card has matrix cores, and Vulkan is not using them: prompts are slower",
        lines[:1] + [f"{name} is set" for name in switches],
        0.25,
        [Change(env=dict.fromkeys(switches))] if switches else [],
        None if switches else "Update the Vulkan driver",
        rebuild=None if switches else "build with a recent Vulkan SDK",
    )


CAUSE = Cause(
    id="no-matrix-cores",
    title="Prompts run without matrix instructions",
    explanation="Prompt processing is matrix multiplication, which tensor or matrix cores do several times faster. An "
    "old driver or shader compiler hides them from Vulkan, and GTX 16 cards lack them while passing for cards that do "
    "not.",
    signs="CUDA's warning about a lack of tensor cores; `matrix cores: none` on a card that has them.",
    look_alikes="`matrix cores: none` is right for older cards. `GGML_CUDA_FORCE_MMQ: no` is the default.",
    remedy="Update the driver and the Vulkan SDK; for a GTX 16 card, build with the options that the warning names.",
    detect=detect,
    slows="prompt",
)
