from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case
from perfdoctor.state.offload import has_gpu
from perfdoctor.state.weights import cpu_share

_SLOW_IMAGE_MS = 1000
_CPU_PACE_MS = 20_000


def detect(case: Case) -> Suspicion | None:
    asked = case.facts.mmproj_offload is False
    on_cpu = case.log.clip_on_cpu[:1]
    if cpu_share(case) == 1:
        return None
    if not (on_cpu or asked):
        return _by_time_alone(case)
    slow = _slow_image(case, _SLOW_IMAGE_MS)
    evidence = (on_cpu or case.show("mmproj_offload")) + slow
    if asked and not slow:
        return Suspicion("harmless", "The image encoder is on the CPU by request, which costs text nothing", evidence)
    return Suspicion(
        "likely",
        "The image encoder runs on the CPU, so each image takes seconds",
        evidence,
        0.5 if slow else 0.2,
        # A measured workload holds no image, so an experiment would clear this wrongly.
        [Change({"mmproj_offload": True})] if asked and not case.host else [],
        "Drop --no-mmproj-offload" if asked else "Use a newer build, whose image encoder has the GPU backend",
        "mmproj_offload",
    )


def _slow_image(case: Case, least_ms: int) -> list[str]:
    return [line for ms, line in case.log.image_ms if ms >= least_ms][:1]


def _by_time_alone(case: Case) -> Suspicion | None:
    slow = _slow_image(case, _CPU_PACE_MS)
    if not slow or case.log.clip_backend or not (has_gpu(case) or case.facts.gpu_layers):
        return None
    summary = "An image takes as long to encode as it would on the CPU"
    advice = "Use a newer build and an F16 encoder file"
    return Suspicion("possible", summary, slow, 0.5, advice=advice, settle='the "CLIP using" line of the log')


CAUSE = Cause(
    id="clip-on-cpu",
    title="The image encoder runs on the CPU",
    explanation="A vision model's encoder chooses its backend apart from the language model. On the CPU it takes "
    "seconds for each image, while text stays fast.",
    signs="`CLIP using CPU backend` in a run that has a GPU; `--no-mmproj-offload` with slow image times; tens of "
    "seconds for one image.",
    look_alikes="It is expected without a GPU, and when asked for to save GPU memory.",
    remedy="Use a build whose encoder has the GPU backend, and drop `--no-mmproj-offload`.",
    detect=detect,
    slows="prompt",
)
