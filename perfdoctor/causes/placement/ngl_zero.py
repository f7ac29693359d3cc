import re

from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.builds import FIRST_BUILD_TO_OFFLOAD, has_old_program_name, upstream_build
from perfdoctor.causes.evidence.vram import more_layers
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.devices import gpu_backends, is_weak, only_software
from perfdoctor.state.gpu import gpu_state
from perfdoctor.state.lines import layer_lines
from perfdoctor.state.offload import asked_for_no_layers, cpu_mib, gpu_mib, has_gpu

_FIRST_BUILD_WITH_OPTION = 550
_MAKE_ROOM = "Free some GPU memory, or use a smaller model or context"


def detect(case: Case) -> Suspicion | Lacks | None:
    facts, working = case.facts, has_gpu(case)
    if asked_for_no_layers(case) and (working or case.log.ollama_found_gpu or facts.devices):
        summary = "The request or the Modelfile asks for no layers on the GPU (num_gpu 0)"
        evidence = case.show("gpu_layers") + case.log.ollama_found_gpu[:1]
        return Suspicion("likely", summary, evidence, 0.8, [Change({"gpu_layers": None})])
    # With no room on the GPU, Ollama starts a runner that has no GPU backend.
    no_room = case.log.ollama_no_room[:1]
    if (working is False and not no_room) or facts.layers_offloaded or only_software(case) or facts.device == "none":
        return None
    if working is None and _runs_where_no_gpu_is(case):
        return None
    if gpu_mib(case) or gpu_mib(case, "kv") or gpu_state(case).lacks_library:
        return None
    if _gpus_are_weak(case):
        return None
    built = case.log.built_for_gpu[:1]
    misspelt = [f"{key} is no setting, and was ignored" for key in facts.other if re.search(r"gpu.?layer|^ngl$", key)]
    if facts.layers_offloaded == 0 or no_room:
        evidence = layer_lines(case) + no_room
    elif working and cpu_mib(case) and gpu_mib(case, "compute"):
        evidence = case.log.buffers[:4]
    elif _default_was_zero(case):
        evidence = [*case.quote("command", "build")[:2], "no -ngl, on a build that offloads nothing by default"]
    elif facts.gpu_layers == 0 and not _may_offload_by_default(case):
        evidence = case.show("gpu_layers")
    elif working and _binding_assigned_only_the_cpu(case):
        return _no_gpu_layer_shown(case)
    else:
        return None
    if not (working or built or misspelt or no_room or (facts.layers_offloaded == 0 and not _lists_no_gpu(case))):
        unknown = "no layers are asked for, and the log does not show whether there is a GPU; give its first lines"
        return None if case.host and case.host.has_no_gpu else Lacks(unknown)
    summary = "The GPU works, but no layer is on it" if working else "No layer is on a GPU"
    changes = more_layers(case)
    advice = None if changes else _MAKE_ROOM
    if no_room:
        summary, changes, advice = "The GPU has no room for a single layer", [], _MAKE_ROOM
    elif facts.gpu_layers:
        summary = "GPU layers were asked for, and the loader placed none"
        changes = []
        advice = (
            _MAKE_ROOM
            if case.app.schedules or case.log.fitting
            else "Update the program or wrapper: it does not pass the layer count on"
        )
    return Suspicion(
        "likely" if working or built else "possible",
        summary,
        evidence + misspelt + (case.quote("devices")[:1] or built),
        0.8,
        changes,
        advice,
        "gpu_layers",
        settle="the lines that list the GPUs, at the start of the log",
    )


def _gpus_are_weak(case: Case) -> bool:
    """Return whether every GPU is of a kind that the CPU beside it often beats."""
    return bool(case.facts.devices) and all(is_weak(device.name) for device in case.facts.devices)


def _lists_no_gpu(case: Case) -> bool:
    """Return whether the log is whole from its start, where any GPU would have been listed."""
    facts = case.facts
    return bool(facts.build and facts.features_whole and facts.backends == ["CPU"] and not facts.devices)


def _runs_where_no_gpu_is(case: Case) -> bool:
    """How a server was launched is known once its process is found. A remote one may have a GPU of its own."""
    return bool(case.host and case.host.has_no_gpu and case.facts.launcher)


def _binding_assigned_only_the_cpu(case: Case) -> bool:
    if not case.about.is_binding or case.facts.gpu_layers:
        return False
    return bool(case.log.layer_on_cpu) and not case.log.layer_on_gpu


def _no_gpu_layer_shown(case: Case) -> Suspicion:
    # The CPU's layers are listed first, so a paste that is cut short could also be of a partial offload.
    return Suspicion(
        "possible",
        "The build has a GPU backend, and every layer that the log shows is on the CPU",
        case.log.layer_assigned[-1:] + case.quote("backends")[:1],
        0.8,
        more_layers(case),
        setting="gpu_layers",
        settle='the "offloaded" line of the log',
    )


def _default_was_zero(case: Case) -> bool:
    facts = case.facts
    if not facts.command or facts.host_app or facts.origin.get("gpu_layers") == "flag" or facts.gpu_layers:
        return False
    old_name = has_old_program_name(facts)
    old_build = _FIRST_BUILD_WITH_OPTION <= (upstream_build(facts) or 0) < FIRST_BUILD_TO_OFFLOAD
    on_mac = facts.platform == "macos" or "Metal" in gpu_backends(case)
    return (old_name or old_build) and not on_mac and not case.about.is_binding


def _may_offload_by_default(case: Case) -> bool:
    return case.facts.origin.get("gpu_layers") == "default" and not case.about.is_binding


CAUSE = Cause(
    id="ngl-zero",
    title="No layers on the GPU",
    explanation="A GPU build still generates on the CPU until it is told how many layers to offload. `Llama()` and "
    "`llama_cpp.server` default to none, as the binaries did until August 2025, and `Llama()` ignores a misspelt "
    "keyword.",
    signs="`offloaded 0/35 layers to GPU`, or no layer count in the command of an engine whose default is none, while "
    "a GPU is listed.",
    look_alikes="`using CUDA for GPU acceleration` is printed with no layers too. Recent binaries offload without "
    "being asked, so a command without `-ngl` proves nothing there.",
    remedy="`-ngl 99`, or `n_gpu_layers=-1`.",
    detect=detect,
    follows_from=("vram-taken", "context-too-large", "fit-surprise"),
    is_predicted=True,
)
