from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.builds import FIRST_BUILD_TO_OFFLOAD, upstream_build
from perfdoctor.causes.evidence.rebuild import best_gpu, reinstall_command, wanted_backend
from perfdoctor.causes.evidence.wheels import wheel_command, wheel_first
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cost_of_idle_gpu
from perfdoctor.state.gpu import gpu_state
from perfdoctor.state.lines import layer_lines, weight_lines
from perfdoctor.state.offload import all_layers_offloaded, has_gpu, offload_was_ignored

_ALL_ON_CPU = "Everything ran on the CPU and no GPU backend shows, which matters if the machine has a GPU"
_SETTLE = "perfdoctor check, on that machine"
_LOOK = "whether Task Manager shows a GPU: the display adapters could not be listed"


def detect(case: Case) -> Suspicion | Lacks | None:
    facts, working = case.facts, has_gpu(case)
    if gpu_state(case).status != "no-backend":
        return None
    warned = case.log.cannot_offload[:1]
    claimed = layer_lines(case) + weight_lines(case)[:1] if offload_was_ignored(case) else []
    feature_line = case.log.blas_off[:1]
    on_cpu = case.log.layer_on_cpu[:1]
    evidence = warned + claimed + feature_line + on_cpu or weight_lines(case)[:1] or _build_lines(case)
    advice = _advice(case)
    if case.host:
        gpu = best_gpu(case.host)
        evidence = evidence or [f"backends: {', '.join(facts.backends) or 'CPU'}"]
        if gpu is None:
            unknown = working is False and not case.host.has_no_gpu
            return Suspicion("possible", _ALL_ON_CPU, evidence, 0.3, advice=advice, settle=_LOOK) if unknown else None
        if working is None:
            return Lacks("the engine does not list its backends; give its log")
        summary = f"This build has no GPU backend, so the {gpu.name or 'GPU'} stays idle"
        return Suspicion(
            "possible" if gpu.integrated and gpu.vendor != "apple" else "likely",
            summary,
            evidence,
            cost_of_idle_gpu(case) or 0.85,
            advice=advice,
        )
    if facts.gpu_layers == 0 and facts.origin.get("gpu_layers") == "flag":
        return None
    if not warned and _offloads_unasked(case):
        if facts.command or not claimed:
            return None
        return Suspicion("possible", _ALL_ON_CPU, evidence, 0.3, advice=advice, settle=_SETTLE)
    if warned or claimed or (facts.gpu_layers and working is False):
        summary = "Layers were meant for a GPU, but this build has no GPU backend"
        return Suspicion("likely", summary, evidence, 0.85, advice=advice)
    # The binding gives no warning, so its users cannot tell. The binaries' users would have been told.
    binding = case.about.is_binding
    silent = binding or ((feature_line or on_cpu) and not case.log.binary_banner)
    before_gpus = case.log.early_loader and not case.log.since_gpu_builds
    if silent and not before_gpus and (working is False or (on_cpu and facts.layers_offloaded is None)):
        for card, line in case.log.smi_cards[:1]:
            summary = f"This build has no GPU backend, so the {card} stays idle"
            return Suspicion("likely", summary, [*evidence, line], 0.85, advice=advice)
        return Suspicion("possible", _ALL_ON_CPU, evidence, 0.3, advice=advice, settle=_SETTLE)
    return None


def _build_lines(case: Case) -> list[str]:
    return [] if case.host else case.quote("library", "features")[:1] + case.quote("gpu_layers")[:1]


def _offloads_unasked(case: Case) -> bool:
    """Recent binaries ask for every layer by themselves, so their count says nothing of what the user meant."""
    facts = case.facts
    if facts.host_app or case.about.is_binding or facts.origin.get("gpu_layers") == "flag":
        return False
    recent = (upstream_build(facts) or 0) >= FIRST_BUILD_TO_OFFLOAD or case.log.since_fitting
    return bool(recent) and all_layers_offloaded(case)


def _advice(case: Case) -> str:
    facts = case.facts
    if case.app.has_own_build:
        return case.app.gpu_build
    wheel = wheel_command(case.engine, facts, case.host)
    command = wheel_first(wheel, reinstall_command(case.engine, facts, case.host))
    notes = [] if case.about.is_binding else ["in llama.cpp's source folder"]
    if not case.host and wanted_backend(facts, None) == "CUDA":
        notes.append("for an NVIDIA card")
    return f"{', '.join(notes)}: {command}" if notes else command


CAUSE = Cause(
    id="cpu-only-build",
    title="Built without a GPU backend",
    explanation="The GPU backend is chosen when llama.cpp is compiled. A plain `pip install llama-cpp-python`, a "
    "cached wheel or a distribution's package often has none, and then takes the number of GPU layers and ignores it.",
    signs="The warning that `--gpu-layers` will be ignored; `BLAS = 0`; layers called offloaded while every buffer is "
    "on the CPU; a GPU in the machine and no GPU backend in the engine.",
    look_alikes="A GPU build prints the same warning when its backend fails to start or to load. `BLAS = 1` proves "
    "nothing, and a Vulkan build's feature line lists only the CPU. Recent binaries call every layer offloaded without "
    "being asked. On a machine without a GPU this is no fault.",
    remedy="Install the binding's prebuilt wheel for the GPU, or build with the backend's CMake option, bypassing "
    "pip's cache. `perfdoctor check` writes the commands for this machine.",
    detect=detect,
    is_predicted=True,
)
