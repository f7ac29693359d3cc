from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.smi import listed_on_gpu_mib, used_and_total
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cost_of_idle_gpu
from perfdoctor.state.gpu import gpu_state
from perfdoctor.state.offload import gpu_buffers, has_gpu

_SUMMARIES = {
    "library-failed": "The GPU backend's library failed to load",
    "runner-without-library": "Ollama found a GPU, but its runner loaded no GPU library",
    "package-without-library": "This is a GPU package, but only its CPU backend loaded",
    "only-cpu-library": "Only the CPU backend loaded: the GPU's library is absent, or lacks one that it needs",
}


def detect(case: Case) -> Suspicion | Lacks | None:
    if case.host and case.host.has_no_gpu:
        return _cpu_library(case)
    return _gpu_library(case) or _cpu_library(case) or _card_stays_empty(case) or _ollama_on_cpu(case)


def _gpu_library(case: Case) -> Suspicion | None:
    gpu = gpu_state(case)
    if not gpu.lacks_library:
        return None
    found = Suspicion(
        "likely", _SUMMARIES[gpu.status], gpu.evidence, cost_of_idle_gpu(case) or 0.85, advice=_advice(case)
    )
    if gpu.status == "only-cpu-library":
        found.status = "possible"
        found.settle = "whether a ggml-cuda, ggml-hip or ggml-vulkan library lies beside the program"
    return found


def _cpu_library(case: Case) -> Suspicion | None:
    if case.log.cpu_loaded or gpu_buffers(case):
        return None
    failed = case.log.cpu_library_failed[:2]
    # A Mac's runner has its CPU code linked in, so there a short feature line shows no missing library.
    bare = case.log.bare_runner[:1] + case.log.none_loaded[:1]
    if case.facts.platform == "macos" and not case.log.none_loaded:
        return None
    if not bare and (not failed or case.facts.features.get("AVX")):
        return None
    summary = "No backend library loaded, so it runs on the plainest CPU code"
    return Suspicion("likely", summary, failed + bare, 0.9, advice=_advice(case))


def _card_stays_empty(case: Case) -> Suspicion | None:
    """`ollama ps` shows the plan, whatever the runner made of it."""
    memory, listed = used_and_total(case), listed_on_gpu_mib(case)
    if not memory or not listed or memory[0] > listed / 4 or gpu_buffers(case) or case.log.backend_failed:
        return None
    summary = "Ollama lists the model on the GPU, and the card holds next to nothing"
    evidence = [case.log.listed_gpu_mib[-1][1], case.log.smi_memory[-1][1]]
    settle = 'the "load_backend" lines of the server\'s log'
    return Suspicion("possible", summary, evidence, 0.85, advice=_advice(case), settle=settle)


def _ollama_on_cpu(case: Case) -> Suspicion | Lacks | None:
    log = case.log
    none_found = log.ollama_found_none and not log.only_cpu_runners
    explained = log.gpu_loaded or none_found or log.ollama_no_room or log.probe_failed or log.backend_failed
    if not case.app.schedules or explained or log.igpu_dropped:
        return None
    signs = case.log.no_gpu_runner[:1] or (case.log.cpu_loaded[:1] if has_gpu(case) is False else [])
    if not signs or gpu_buffers(case) or case.facts.gpu_layers == 0:
        return None
    summary = "It ran on the CPU and loaded no GPU library, which matters if the machine has a GPU"
    settle = 'the "inference compute" line from the start of the server\'s log'
    if not (log.no_gpu_runner or log.smi_cards):
        return Lacks(f"Ollama loaded no GPU library, and nothing shows whether there is a GPU; give {settle}")
    return Suspicion("possible", summary, signs, 0.3, advice=_advice(case), settle=settle)


def _advice(case: Case) -> str:
    if case.app.has_own_build:
        return case.app.gpu_build
    if (case.host.system if case.host else case.facts.platform) == "windows":
        return "Use the download for your GPU, and unpack the cudart zip of that release beside the programs"
    return "Install the GPU backend's package; ldd on libggml-cuda.so names what to add to LD_LIBRARY_PATH"


CAUSE = Cause(
    id="backend-lib-missing",
    title="A backend's library did not load",
    explanation="Release builds and Ollama load each backend from a library at start-up. When that library, or the "
    "runtime that it needs, is missing, they go on with whatever did load, often without a word.",
    signs="`failed to load` with a ggml library; only `loaded CPU backend` in a GPU package; Ollama planning for a GPU "
    "and then using CPU buffers, or a feature line that holds nothing but LLAMAFILE.",
    look_alikes="`failed to find ggml_backend_init` also appears in installs that work. One CPU variant may fail while "
    "another loads. `ollama ps` can say 100% GPU in this state.",
    remedy="On Windows, unpack the cudart zip beside the programs. On Linux, install the backend's package and put its "
    "runtime on the loader's path.",
    detect=detect,
)
