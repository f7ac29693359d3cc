from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.units import size
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cost_of_weights_in_ram
from perfdoctor.state.devices import devices_in_use, is_integrated
from perfdoctor.state.offload import partly_offloaded


def detect(case: Case) -> Suspicion | None:
    ram = case.facts.ram_mib
    for device in devices_in_use(case) or case.facts.devices:
        total, free = device.total_mib, device.free_mib
        if not (ram and total and free) or device.backend != "ROCm" or not is_integrated(case, device):
            continue
        # The GPU's own share is larger than what is left to the system, and the free figure fits only the latter.
        if not free <= ram < total / 1.25:
            continue
        summary = f"ROCm reports {size(free)} of the GPU's {size(total)} as free, which is the system's free RAM"
        evidence = case.log.listing_of(device) + case.show("ram_mib")[:1]
        is_short = partly_offloaded(case) or case.facts.layers_offloaded == 0 or case.log.fit_moved
        if not is_short and case.facts.layers_offloaded:
            return Suspicion("harmless", f"{summary}; the model fits all the same", evidence)
        vulkan = "Set OLLAMA_LLM_LIBRARY=vulkan for the server" if case.app.schedules else "Use the Vulkan backend"
        return Suspicion(
            "likely" if is_short else "possible",
            summary,
            evidence,
            cost_of_weights_in_ram(case) or 0.5,
            advice=f"{vulkan}, which sees all of it; or give the GPU less memory in the firmware",
            settle=None if is_short else 'the "offloaded" line of a load',
        )
    return None


CAUSE = Cause(
    id="gpu-memory-underreported",
    title="The GPU's free memory is reported too low",
    explanation="On an APU whose firmware sets most of the memory aside for the GPU, ROCm can report the system's free "
    "RAM as the GPU's. Layers are placed by that figure, so they go to the CPU while the GPU's memory stands empty.",
    signs="An integrated ROCm device that is much larger than the system's RAM, with no more free than that RAM.",
    look_alikes="On a discrete card, memory that is not free is held by another process.",
    remedy="Use the Vulkan backend, or set less memory aside in the firmware, so that both draw on one pool.",
    detect=detect,
)
