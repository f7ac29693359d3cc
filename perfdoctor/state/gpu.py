"""Whether a run's GPU works, and if not, why. The causes of an idle GPU are one branch each."""

from dataclasses import dataclass, field
from typing import Literal

from perfdoctor.state.case import Case, once_a_case
from perfdoctor.state.lines import layer_lines, weight_lines
from perfdoctor.state.offload import GPU_BACKENDS, asked_for_no_layers, cpu_mib, gpu_buffers, has_gpu

Status = Literal[
    "working",
    "hidden",  # on purpose, for a run that is set beside one with the GPU
    "failed",  # the driver refused the backend
    "library-failed",
    "runner-without-library",  # its host found the GPU, and planned for it
    "package-without-library",
    "only-cpu-library",  # whether there should be another is not known
    "no-device",  # a backend or a host looked, and found none
    "no-backend",  # nothing shows one; has_gpu() tells whether there is surely none
]


@dataclass(frozen=True)
class GpuState:
    status: Status
    evidence: list[str] = field(default_factory=list)  # that show a missing library

    @property
    def lacks_library(self) -> bool:
        return "library" in self.status


@once_a_case
def gpu_state(case: Case) -> GpuState:
    log = case.log
    if _is_a_control(case):
        return GpuState("hidden")
    if missing := _missing_library(case):
        return missing
    if has_gpu(case):
        return GpuState("working")
    if log.backend_failed or log.probe_failed:
        return GpuState("failed")
    is_built = log.gpu_loaded or any(name in GPU_BACKENDS for name in case.facts.backends)
    return GpuState("no-device" if is_built or log.ollama_found_none or case.app.schedules else "no-backend")


def _is_a_control(case: Case) -> bool:
    """In a measurement, the hidden GPU is what the user asks about."""
    if case.measured or not case.facts.hiding_variables:
        return False
    return any(not peer.facts.hiding_variables and has_gpu(Case(peer)) is not False for peer in case.peers)


def _missing_library(case: Case) -> GpuState | None:
    log, facts = case.log, case.facts
    if gpu_buffers(case) or log.gpu_loaded or log.backend_failed or asked_for_no_layers(case):
        return None
    if log.gpu_library_failed:
        return GpuState("library-failed", log.gpu_library_failed[:2])
    if log.ollama_no_room and not facts.layers_offloaded:
        return None
    only_cpu = log.cpu_loaded[:1]
    planned = layer_lines(case) if case.app.schedules and facts.layers_offloaded else []
    found = log.ollama_found_gpu[:1] or planned
    if found and not log.ollama_found_none and (log.bare_runner or has_gpu(case) is False):
        signs = log.bare_runner[:1] + only_cpu + log.no_gpu_runner[:1]
        return GpuState("runner-without-library", found + signs + weight_lines(case)[:1])
    if has_gpu(case) or log.cpu_package or case.app.schedules:
        return None
    warned = log.cannot_offload[:1]
    if log.gpu_package and (warned or cpu_mib(case)):
        return GpuState("package-without-library", only_cpu + warned)
    return GpuState("only-cpu-library", only_cpu + warned) if only_cpu and warned and not case.host else None
