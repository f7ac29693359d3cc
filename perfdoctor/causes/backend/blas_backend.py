from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.peers import differ, leads
from perfdoctor.record.facts import SETTINGS
from perfdoctor.state.case import Case
from perfdoctor.state.devices import gpu_backends, only_software
from perfdoctor.state.offload import gpu_buffers
from perfdoctor.state.weights import cpu_share

_REBUILD = "Rebuild with -DGGML_BLAS=OFF"


def detect(case: Case) -> Suspicion | Lacks | None:
    gpus = gpu_backends(case) - {"RPC"}
    # Accelerate is part of every Mac build, and helps there.
    built = case.log.built_with_blas[:1]
    if not (built or "BLAS" in case.facts.backends) or "Metal" in gpus or case.facts.platform == "macos":
        return None
    evidence = built or case.log.blas_backend[:1] or [f"backends: {', '.join(case.facts.backends)}"]
    rivals = [peer for peer in case.peers if _same_without_blas(case, Case(peer))]
    if ahead := leads(case, rivals, "prompt_tps", 1.15):
        summary = "Prompts are slower than in a build without BLAS"
        return Suspicion("likely", summary, [*evidence, ahead[0].line("no BLAS")], ahead[0].cost, rebuild=_REBUILD)
    share = cpu_share(case)
    if not gpus or only_software(case) or (share == 0 and gpu_buffers(case)):
        return None
    if not share and not case.facts.prompt_tps:
        return Lacks(
            "BLAS is loaded beside a GPU, and no line shows which weights it gets; give the log of the whole load"
        )
    summary = "A CPU BLAS library takes prompt work that would otherwise go to the GPU"
    return Suspicion(
        "possible", summary, evidence, 0.15, rebuild=_REBUILD, settle="the prompt rate of a build without it"
    )


def _same_without_blas(case: Case, peer: Case) -> bool:
    if differ(case.facts, peer.facts, "model_name", "model_mib", *SETTINGS):
        return False
    return bool(peer.facts.backends) and "BLAS" not in peer.facts.backends and gpu_backends(peer) == gpu_backends(case)


CAUSE = Cause(
    id="blas-backend",
    title="A CPU BLAS library slows prompts",
    explanation="The BLAS backend claims the large multiplications on weights in RAM, and converts them to floats "
    "first. Without it, those batches go to the GPU or to llama.cpp's quantised kernels, which are usually faster.",
    signs="A BLAS backend beside a GPU one while some weights are in RAM, or a faster run without it.",
    look_alikes="`BLAS = 1` in an old feature line also stood for a GPU build. Accelerate on a Mac is fine. With every "
    "weight on the GPU, BLAS has nothing to take.",
    remedy="Rebuild without `-DGGML_BLAS`.",
    detect=detect,
    slows="prompt",
)
