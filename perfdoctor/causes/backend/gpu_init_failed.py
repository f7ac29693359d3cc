from typing import Literal

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.smi import used_and_total
from perfdoctor.logs.rules.signs.backends import Reason
from perfdoctor.record.change import Change
from perfdoctor.record.facts import DEVICE_VARIABLES
from perfdoctor.settings.dialects.ollama_options import RUNS_LLAMA_SERVER, release
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cost_of_idle_gpu
from perfdoctor.state.gpu import gpu_state
from perfdoctor.state.offload import GPU_BACKENDS, has_gpu

_HAS_VULKAN = (0, 12, 11)

_VULKAN_SERVES = ("old-amd-driver", "old-card", "amd-card")
_OLDER_CUDA_SERVES = ("old-card", "old-driver")
_ADVICE: dict[Reason, str] = {
    "timeout": "The driver did not answer in time: keep it awake with sudo nvidia-smi -pm 1, and restart the server",
    "old-amd-driver": "Update the AMD driver to one for ROCm 7, or use the Vulkan backend",
    "old-card": "This build has no code for the card: use the Vulkan backend, or a release for an older CUDA",
    "stub": "A stub libcuda was loaded: take its stubs folder off LD_LIBRARY_PATH, and install the driver",
    "old-driver": "Update the NVIDIA driver, or use a build or image made for an older CUDA",
    "mismatch": "The driver's library and kernel module differ: reboot",
    "amd-card": "Use the Vulkan backend, or set HSA_OVERRIDE_GFX_VERSION to a supported relative",
    "ROCm": "Join the render and video groups, give a container /dev/kfd and /dev/dri, and match the ROCm version",
    "Vulkan": "Install the GPU's Vulkan driver, and check that vulkaninfo lists the card",
    "Metal": "Reinstall, so that the Metal shaders match the library and lie beside it",
    "OpenCL": "Install the GPU's compute runtime, and load its environment before starting",
}


def detect(case: Case) -> Suspicion | None:
    failed = (case.log.backend_failed or case.log.probe_failed)[:2]
    failures, reasons = [line for _, line in failed], {reason for each, _ in failed for reason in each}
    if gpu_state(case).status == "hidden":
        evidence = [f"{name}={case.facts.env[name]}" for name in case.facts.hiding_variables]
        return Suspicion("harmless", "The GPU is hidden on purpose, for a run to compare the others with", evidence)
    if not failures:
        return _no_device_listed(case) or _hidden_from_ollama(case)
    if has_gpu(case):
        return Suspicion("harmless", "One GPU backend found nothing to use, and another works", failures)
    facts, host, found_nothing = case.facts, case.host, "no-device" in reasons
    if host and found_nothing and host.has_no_gpu and not (facts.gpu_layers and "CUDA" in reasons):
        return Suspicion("harmless", "The build looked for a GPU, and this machine has none", failures)
    hidden = [name for name in DEVICE_VARIABLES if name in facts.env] if found_nothing else []
    wanted = facts.gpu_layers or facts.layers_offloaded or case.log.cannot_offload or (host and host.gpus)
    return Suspicion(
        "likely" if wanted or not found_nothing else "possible",
        "The GPU backend failed to start, so everything runs on the CPU",
        failures + [f"{name}={facts.env[name]}" for name in hidden],
        cost_of_idle_gpu(case) or 0.9,
        changes=[Change(env=dict.fromkeys(hidden))] if hidden else [],
        advice=_advice(case, reasons),
        settle="perfdoctor check, on that machine",
    )


def _advice(case: Case, reasons: set[Reason]) -> str:
    reason = next((reason for reason in _ADVICE if reason in reasons), None)
    if reason is None:
        return "Check that nvidia-smi works where the engine runs; a container needs --gpus all"
    advice = _ADVICE[reason]
    if case.app.schedules and reason in _VULKAN_SERVES:
        advice += f". {_way_to_vulkan(case)}"
    newest = next((gpu.cuda_version for gpu in case.host.gpus if gpu.cuda_version), None) if case.host else None
    return f"{advice} (this driver goes up to CUDA {newest})" if newest and reason in _OLDER_CUDA_SERVES else advice


def _hidden_from_ollama(case: Case) -> Suspicion | None:
    log = case.log
    if has_gpu(case) or not (log.ollama_found_none or log.listed_on_cpu) or log.igpu_dropped or log.ollama_no_room:
        return None
    if log.devices_hidden and log.ollama_found_none:
        name, line = log.devices_hidden[0]
        summary = f"Ollama found no GPU, and {name} is set"
        return Suspicion("possible", summary, [line, *log.ollama_found_none[:1]], 0.8, [Change(env={name: None})])
    if log.amd_override and log.ollama_found_none:
        summary = "Ollama is set up for an AMD GPU, and found none"
        evidence, rocm = log.amd_override[:1] + log.ollama_found_none[:1], f"Or for ROCm: {_ADVICE['ROCm']}"
        if _vulkan_of(case) == "off":
            return Suspicion("possible", summary, evidence, 0.8, [Change(env={"OLLAMA_VULKAN": "1"})], rocm)
        return Suspicion("possible", summary, evidence, 0.8, advice=f"{_way_to_vulkan(case)}. {rocm}")
    # With no room on the card, it runs on the CPU by choice.
    used, total = used_and_total(case) or (0, 1)
    busy = used > total / 2 or any(each.kind == "engine" or each.mib > 2048 for each, _ in log.gpu_processes)
    if log.smi_cards and not log.gpu_needs_avx and (log.ollama_found_none or not busy):
        return Suspicion(
            "likely" if log.ollama_found_none else "possible",
            f"The machine has an {log.smi_cards[0][0]}, and Ollama runs on the CPU",
            [log.smi_cards[0][1], *(log.ollama_found_none or log.listed_on_cpu)[:1]],
            0.85,
            advice="Restart Ollama now that the driver is up; a container needs --gpus all",
            settle="the start of the server's log with OLLAMA_DEBUG=1, which gives the reason",
        )
    return None


def _vulkan_of(case: Case) -> Literal["on", "off", "absent", "unknown"]:
    """Return the state of Ollama's Vulkan backend. Its log prints the variable with the default of that version."""
    version = release(case.facts.host_version)
    if () < version < _HAS_VULKAN:
        return "absent"
    if setting := case.facts.host_settings.get("OLLAMA_VULKAN"):
        return "off" if setting.lower() in ("0", "false", "f") else "on"
    if not version:
        return "unknown"
    return "on" if version >= RUNS_LLAMA_SERVER else "off"


def _way_to_vulkan(case: Case) -> str:
    return {
        "on": f"Ollama has Vulkan on already. {_ADVICE['Vulkan']}",
        "off": "For Vulkan, set OLLAMA_VULKAN=1 for the server",
        "absent": "For Vulkan, update Ollama",
        "unknown": "Ollama has Vulkan on from 0.30, and needs OLLAMA_VULKAN=1 before that",
    }[_vulkan_of(case)]


def _no_device_listed(case: Case) -> Suspicion | None:
    """Vulkan reports an empty list only at debug level, and a quiet log hides CUDA's reason too."""
    facts, host = case.facts, case.host
    built = [name for name in facts.backends if name in GPU_BACKENDS]
    warned = case.log.no_usable_gpu[:1]
    if not built or facts.devices or facts.device == "none" or has_gpu(case) is not False:
        return None
    if not (host and host.gpus) and (not warned or (host and host.has_no_gpu)):
        return None
    hidden = [name for name in DEVICE_VARIABLES if name in facts.env]
    return Suspicion(
        "likely",
        f"The build has the {built[0]} backend, which found no GPU, so everything runs on the CPU",
        (case.log.gpu_loaded[:1] or case.show("backends")) + warned,
        0.85,
        [Change(env=dict.fromkeys(hidden))] if hidden else [],
        f"Install the card's {built[0]} driver, or use a build for this make of card; -v shows the reason",
    )


CAUSE = Cause(
    id="gpu-init-failed",
    title="The GPU backend failed to start",
    explanation="The build has a GPU backend, but the driver refused it. llama.cpp prints one line and carries on with "
    "the CPU. It often begins with an update of the driver, the image or the package.",
    signs="`failed to initialize CUDA` or `ROCm` with the driver's reason, `ggml_vulkan: No devices found`, or a "
    "failed driver probe in Ollama's log, and no GPU buffer after it.",
    look_alikes="The lines that follow mislead: `not compiled with GPU offload support`, `loaded CUDA backend`, even "
    "`offloaded 29/29`. The failure is harmless when another backend works, or the machine has no such GPU.",
    remedy="Match the build's CUDA or ROCm version to the driver, and give the user or the container access to the "
    "card.",
    detect=detect,
)
