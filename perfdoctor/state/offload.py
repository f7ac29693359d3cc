"""Where a run computes. Buffers record what happened; the "offloaded" line only records what was asked for."""

import re

from perfdoctor.record.facts import Buffer
from perfdoctor.state.case import Case
from perfdoctor.state.lines import ollama_split_lines

GPU_BACKENDS = ("CUDA", "ROCm", "Metal", "Vulkan", "SYCL", "OpenCL", "MUSA", "CANN")


def has_gpu(case: Case) -> bool | None:
    """Whether a GPU backend works in this run, whether or not any layer is on it."""
    facts, log = case.facts, case.log
    if gpu_buffers(case) or log.gpu_at_work:
        return True
    # Ollama finds the card with a probe of its own, and its runner can still fail to use it.
    only_cpu_loaded = log.cpu_loaded and not log.gpu_loaded and cpu_mib(case)
    if offload_was_ignored(case) or only_cpu_loaded or log.backend_failed or log.cannot_offload:
        return False
    if facts.devices or log.ollama_found_gpu:
        return True
    if log.probe_failed or log.ollama_found_none or (facts.hiding_variables and not facts.backends):
        return False
    if any(name in GPU_BACKENDS for name in facts.backends):
        # A live engine lists its devices, so there a backend without one has nothing to run on.
        return not (case.host and (cpu_mib(case, "compute") or case.host.has_no_gpu))
    if facts.features.get("BLAS") == 0 and not facts.features.get("METAL"):
        return False
    if facts.layers_offloaded:
        return True
    if case.app.dialect == "switches" and facts.library and facts.backends == ["CPU"]:
        return False
    # In 2023 a GPU build named itself between these lines and the feature line, which here is cut before BLAS.
    if facts.features and "BLAS" not in facts.features and log.mem_required and log.untyped_cache:
        return False
    if case.host and (facts.backends or cpu_mib(case, "compute")):
        return False
    # Even with no layers on it, a GPU gets a compute buffer, and the host's becomes pinned memory.
    if facts.graph_splits == 1 and facts.layers_offloaded is None and cpu_mib(case) and cpu_mib(case, "compute"):
        return False
    return None


def offload_was_ignored(case: Case) -> bool:
    """Layers are reported as offloaded, and the buffers show that none was."""
    # The KV or compute buffer shows that the paste goes on past the place where a GPU buffer would be.
    listed_to_the_end = cpu_mib(case, "kv") or cpu_mib(case, "compute")
    return bool(case.facts.layers_offloaded and cpu_mib(case) and listed_to_the_end and not gpu_buffers(case))


def all_layers_offloaded(case: Case) -> bool:
    facts = case.facts
    if facts.layers_offloaded is not None and facts.layers_total:
        return facts.layers_offloaded >= facts.layers_total
    asked = facts.gpu_layers
    return asked is not None and (asked < 0 or asked > (facts.n_layer or 98))


def partly_offloaded(case: Case) -> bool:
    """Whether some whole layers are on a GPU and others on the CPU."""
    facts = case.facts
    if has_gpu(case) is False:
        return False
    if facts.layers_offloaded is not None and facts.layers_total:
        return 0 < facts.layers_offloaded < facts.layers_total
    if cpu_mib(case, "kv") and gpu_mib(case, "kv"):
        return True
    repeating = next((count for count, _ in case.log.repeating_layers), 0)
    # Recent builds count the output layer first, and so print one fewer for a full offload.
    if facts.n_layer and 0 < repeating < facts.n_layer - 1:
        return True
    if case.log.layer_on_cpu and case.log.layer_on_gpu:
        return True
    return bool(case.log.ollama_split or ollama_split_lines(case))


def has_override(case: Case) -> bool:
    """Whether some weights were sent to the CPU by name."""
    facts = case.facts
    by_pattern = re.search(r"=\s*(CPU|\w+_Host)", facts.override_tensor or "", re.I)
    return bool(facts.n_cpu_moe or facts.other.get("--n-cpu-ffn", "0") != "0" or by_pattern or case.log.overridden)


def is_on(case: Case, name: str) -> bool:
    """A switch of ik_llama.cpp's: a column of its llama-bench, or else a flag."""
    other = case.facts.other
    return other.get(name, other.get(f"-{name}")) not in (None, 0, "0")


def repacks(case: Case) -> bool:
    return bool(is_on(case, "rtr") or case.log.repacked)


def asked_for_no_layers(case: Case) -> bool:
    """Ollama then starts a runner without its GPU library, however sound that is."""
    return case.facts.gpu_layers == 0 and case.facts.origin.get("gpu_layers") == "request"


def gpu_buffers(case: Case) -> list[Buffer]:
    return [buffer for buffer in case.facts.buffers if not buffer.on_cpu and buffer.mib > 0]


def gpus_in_use(case: Case) -> list[str]:
    """The devices that hold weights, as the engine names them."""
    names = (buffer.device.split("_")[0] for buffer in gpu_buffers(case) if buffer.kind == "model")
    return [name for name in dict.fromkeys(names) if name[-1:].isdigit() or name not in ("CUDA", "ROCm", "SYCL")]


def gpu_mib(case: Case, kind: str = "model") -> float:
    return sum(buffer.mib for buffer in gpu_buffers(case) if buffer.kind == kind)


def cpu_mib(case: Case, kind: str = "model") -> float:
    return sum(buffer.mib for buffer in case.facts.buffers if buffer.on_cpu and buffer.kind == kind)
