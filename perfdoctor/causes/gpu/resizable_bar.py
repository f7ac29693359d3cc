from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.change import Change
from perfdoctor.state.cards import own_cards
from perfdoctor.state.case import Case
from perfdoctor.state.devices import gpu_backends, on_discrete_card
from perfdoctor.state.weights import cpu_share

_SWITCH = "GGML_VK_DISABLE_HOST_VISIBLE_VIDMEM"
_FIXED_WINDOW_MIB = 512


def detect(case: Case) -> Suspicion | None:
    if "Vulkan" not in gpu_backends(case) or not on_discrete_card(case) or cpu_share(case) == 1:
        return None
    # A build that reports the window's state also keeps out of a small one.
    if _SWITCH in case.facts.env or case.log.rebar_known or not case.host:
        return None
    for _, gpu in own_cards(case):
        if not gpu.integrated and gpu.bar_mib and gpu.bar_mib <= _FIXED_WINDOW_MIB < (gpu.memory_mib or 0):
            return Suspicion(
                "possible",
                "Resizable BAR is off, and Vulkan can then place buffers in slow memory",
                [f"{gpu.name}: the CPU can address {gpu.bar_mib:.0f} of its {gpu.memory_mib:.0f} MiB"],
                0.4,
                [Change(env={_SWITCH: "1"})],
                "Or turn on Resizable BAR and Above 4G Decoding in the firmware",
                settle=f"the same run with {_SWITCH}=1",
            )
    return None


CAUSE = Cause(
    id="resizable-bar",
    title="Resizable BAR is off",
    explanation="The Vulkan backend prefers GPU memory that the CPU can address. Without Resizable BAR that is a "
    "window of 256 MiB, and some drivers serve the rest from RAM, so generation is several times slower.",
    signs="Vulkan on a discrete card whose BAR is much smaller than its memory. No log line shows the harm.",
    look_alikes="CUDA and ROCm do not depend on it. Builds that print `rebar:` avoid the small window themselves.",
    remedy="Turn it on in the firmware, or set `GGML_VK_DISABLE_HOST_VISIBLE_VIDMEM=1`.",
    detect=detect,
)
