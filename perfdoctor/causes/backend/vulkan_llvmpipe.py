from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.devices import devices_in_use, is_software, label
from perfdoctor.state.weights import cpu_share


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    warning = case.log.software_device[:1]
    software = [device for device in devices_in_use(case) if is_software(device)]
    if facts.device == "none" or not (software or (warning and not facts.devices)):
        return None
    cards = [device for device in facts.devices if not is_software(device)]
    if "GGML_VK_VISIBLE_DEVICES" in facts.env:
        # Left alone, llama.cpp passes over software devices.
        change = Change(env={"GGML_VK_VISIBLE_DEVICES": None})
    elif case.about.is_binding:
        change = Change({"gpu_layers": 0})
    else:
        change = Change({"device": ",".join(map(label, cards)) or "none"})
    return Suspicion(
        "likely",
        "Vulkan runs on a software renderer, which is far slower than the CPU backend",
        [line for device in software for line in case.log.listing_of(device) or [device.name]] + warning,
        0.5 if cpu_share(case) == 1 else 0.95,
        [change],
        None if cards or (case.host and case.host.has_no_gpu) else "Install the GPU's own Vulkan driver",
    )


CAUSE = Cause(
    id="vulkan-llvmpipe",
    title="Vulkan runs on a software renderer",
    explanation="llvmpipe imitates a GPU on the CPU. The log shows a healthy offload while the shaders run many times "
    "slower than llama.cpp's own CPU code would.",
    signs="The Vulkan device in use is named llvmpipe, or the log warns that the device type is CPU.",
    look_alikes="vulkaninfo lists llvmpipe on healthy machines too. Only a device that the engine uses counts.",
    remedy="Install the GPU's Vulkan driver, in the container too. Until then, use `--device none`.",
    detect=detect,
)
