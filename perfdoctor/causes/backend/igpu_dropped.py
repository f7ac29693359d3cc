from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.devices import is_weak
from perfdoctor.state.offload import has_gpu


def detect(case: Case) -> Suspicion | None:
    if not case.log.igpu_dropped:
        return None
    name, line = case.log.igpu_dropped[0]
    if has_gpu(case) or case.log.ollama_found_gpu:
        return Suspicion("harmless", "The integrated GPU is left out, and another GPU does the work", [line])
    alone = case.log.ollama_found_none or has_gpu(case) is False
    # A card that failed beside it is the greater loss.
    sure = alone and not is_weak(name) and not case.log.probe_failed
    settle = "the same request with the GPU enabled" if alone else 'the "inference compute" lines, for another GPU'
    return Suspicion(
        "likely" if sure else "possible",
        f"Ollama leaves out the integrated {name or 'GPU'}" + ", so everything runs on the CPU" * bool(alone),
        [line, *case.log.ollama_found_none[:1]],
        0.5 if sure else 0.2,
        [Change(env={"OLLAMA_IGPU_ENABLE": "1"})],
        behaviour="Prompts gain most, since the GPU reads the same RAM as the CPU",
        settle=None if sure else settle,
    )


CAUSE = Cause(
    id="igpu-dropped",
    title="Ollama leaves out the only GPU",
    explanation="From 0.30 Ollama drops most integrated GPUs unless told to keep them. On a machine with no other "
    "GPU, everything then runs on the CPU, often right after an update.",
    signs="`dropping integrated GPU`, and then only `library=cpu` under `inference compute`.",
    look_alikes="Beside a discrete card, dropping it is right. `dropping ROCm device` is harmless when Vulkan takes "
    "the same GPU.",
    remedy="Set `OLLAMA_IGPU_ENABLE=1` for the server.",
    detect=detect,
)
