"""Will this engine use the GPU, and if not, what is there to type? Judged without loading a model."""

import re

from perfdoctor.causes.evidence.rebuild import best_gpu, reinstall_command
from perfdoctor.causes.evidence.wheels import wheel_command
from perfdoctor.record.checkup import GpuUse
from perfdoctor.record.finding import FLAGGED, Finding
from perfdoctor.record.host import Host, Toolkit
from perfdoctor.record.recording import Run
from perfdoctor.settings.descriptions import about
from perfdoctor.state.offload import GPU_BACKENDS

_EXPLAINING = ("gpu-init-failed", "backend-lib-missing", "vulkan-llvmpipe")
_DRIVER_LIBRARIES = r"libcuda\.so|nvcuda\.dll"
_TOOLKIT_NAMES = {"CUDA": "the CUDA toolkit", "ROCm": "ROCm's HIP SDK", "Vulkan": "the Vulkan SDK"}
# The first CUDA release that compiles for a compute capability.
_FIRST_CUDA = {(12, 1): (12, 9), (10, 0): (12, 8), (8, 9): (11, 8), (8, 6): (11, 1), (8, 0): (11, 0)}
_OLDEST_FOR_CUDA_13 = (7, 5)


def gpu_use(run: Run, host: Host, findings: list[Finding], toolkit: Toolkit | None, python: str) -> GpuUse:
    facts = run.facts
    built = [name for name in facts.backends if name in GPU_BACKENDS]
    real = [device for device in facts.devices if device.backend != "RPC" and "llvmpipe" not in device.name]
    found = next((f for f in findings if f.run == run.name and f.cause in _EXPLAINING and f.status in FLAGGED), None)

    def rebuild(reason: str) -> GpuUse:
        command = reinstall_command(run.engine, facts, host, python, toolkit.path if toolkit else None)
        first = [*_toolkit_problems(toolkit, host), *sources_for(run)]
        return GpuUse(run.name, False, reason, command, first, wheel_command(run.engine, facts, host, python, toolkit))

    if facts.host_app:
        return _of_a_host(run, host, bool(real), found)
    if run.status == "failed":
        reason = f"It does not start: {run.reason}."
        if host.gpu_note and re.search(_DRIVER_LIBRARIES, reason):
            reason += " That library comes with the NVIDIA driver; without one, use a build for the CPU."
        return rebuild(reason)
    if real:
        return GpuUse(run.name, True, _how_to_use(run))
    if found:
        return GpuUse(run.name, False, f"{found.summary}.")
    if host.has_no_gpu:
        return GpuUse(run.name, False, "There is no working GPU to use.")
    if not host.gpus and not built:
        return GpuUse(run.name, False, "It was built without a GPU backend. Whether there is a GPU is unknown.")
    if built and "--list-devices" in facts.flags:
        return GpuUse(run.name, False, f"Its {built[0]} backend finds no device. Check the card's {built[0]} driver.")
    if built or not facts.backends:
        return GpuUse(run.name, None, "It lists no devices until it loads a model: run `perfdoctor compare MODEL`.")
    modest = all(gpu.integrated and gpu.vendor != "apple" for gpu in host.gpus)
    return rebuild("It was built without a GPU backend." + " An integrated GPU does not always beat the CPU." * modest)


def _of_a_host(run: Run, host: Host, sees_one: bool, found: Finding | None) -> GpuUse:
    """It ships every backend, so there is nothing to build."""
    if run.status == "failed":
        return GpuUse(run.name, False, f"It does not start: {run.reason}.")
    if sees_one:
        return GpuUse(run.name, True, "It puts as many layers on the GPU as fit.")
    if not run.facts.backends:
        return GpuUse(run.name, None, "Its log cannot be read from here, and it has no model on a GPU now.")
    if found:
        return GpuUse(run.name, False, f"{found.summary}.")
    advice = "" if host.has_no_gpu else " Check the driver; its log with OLLAMA_DEBUG=1 gives the reason."
    return GpuUse(run.name, False, f"It sees no GPU.{advice}")


def sources_for(run: Run) -> list[str]:
    return [] if about(run.engine).is_binding else ["Go to a clone of https://github.com/ggml-org/llama.cpp."]


def gpu_verdict(uses: list[GpuUse], runs: list[Run], host: Host) -> str:
    if not uses:
        return "No engine was found. `perfdoctor demo` works without one."
    failed = [run.name for run in runs if run.status == "failed"]
    sentences = [f"{_listed(failed)} {'does' if len(failed) == 1 else 'do'} not start."] if failed else []
    names = {
        it: [use.run for use in uses if use.uses_gpu is it and use.run not in failed] for it in (True, False, None)
    }
    if not host.gpus and not names[True] and (host.has_no_gpu or not names[None]):
        return " ".join(
            [*sentences, host.gpu_note or "", "Everything runs on the CPU." if names[False] else ""]
        ).strip()
    gpu = best_gpu(host)
    the_gpu = f"the {gpu.name}" if gpu and gpu.name and len(host.gpus) == 1 else "the GPUs" if gpu else "the GPU"
    if names[False]:
        sentences.append(f"{_listed(names[False])} cannot use {the_gpu}.")
    if names[True]:
        sentences.append(f"{_listed(names[True])} can{'' if names[False] else f' use {the_gpu}'}.")
    if names[None]:
        sentences.append(f"For {_listed(names[None])}, only loading a model will show whether a GPU is used.")
    return " ".join(sentences)


def _how_to_use(run: Run) -> str:
    if opt_in := about(run.engine).all_layers:
        return f"It uses the GPU only when given {opt_in}: the default is no layers."
    if "--fit" in run.facts.flags:
        return "It puts as many layers on the GPU as fit."
    return "Give it -ngl 99: older builds put no layers on the GPU unless asked."


def _toolkit_problems(toolkit: Toolkit | None, host: Host) -> list[str]:
    if toolkit is None:
        return []
    gpu = best_gpu(host)
    driver = gpu.cuda_version if gpu else None
    if toolkit.path is None:
        newest = f", version {driver} or older" if driver else ""
        return [f"Install {_TOOLKIT_NAMES[toolkit.backend]}{newest}: {toolkit.program} is not on this machine."]
    if not toolkit.version or not gpu:
        return []
    have, capability = _numbers(toolkit.version), _numbers(gpu.architecture or "")
    needed = next((first for since, first in _FIRST_CUDA.items() if capability >= since), (0, 0))
    nvcc = f"{toolkit.path} is CUDA {toolkit.version}"
    if have < needed:
        return [f"Install CUDA {needed[0]}.{needed[1]} or newer: {nvcc}, which cannot compile for the {gpu.name}."]
    if have >= (13,) and () < capability < _OLDEST_FOR_CUDA_13:
        return [f"Install CUDA 12: {nvcc}, which no longer compiles for the {gpu.name}."]
    if driver and have[0] > _numbers(driver)[0]:
        return [f"Update the driver, or install CUDA {driver}: {nvcc}, which this driver cannot run."]
    return []


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
