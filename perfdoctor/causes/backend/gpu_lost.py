from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.state.case import Case
from perfdoctor.state.devices import gpu_backends
from perfdoctor.state.offload import has_gpu

_RELOAD = "sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm"
_RESTART = 'Restart the container, and set "exec-opts": ["native.cgroupdriver=cgroupfs"] in Docker\'s daemon.json'


def detect(case: Case) -> Suspicion | None:
    for error, line in case.log.device_context_error:
        advice = _RELOAD if error == 999 else _RESTART
        return Suspicion("likely", "The GPU was there at the start, and no longer answers", [line], 0.8, advice=advice)
    suspended, detached = case.log.cuda_unknown_error[:1], case.log.cuda_no_device[:2]
    if not (suspended or detached) or has_gpu(case) or "CUDA_VISIBLE_DEVICES" in case.facts.env:
        return None
    host = case.host
    if host:
        # The driver still answers after a suspend; in a container that lost the card it does not.
        shown = bool(host.gpus if suspended else host.container and "Unknown Error" in (host.gpu_note or ""))
        hinted = shown
    else:
        shown = any("CUDA" in gpu_backends(Case(peer)) for peer in case.peers)
        # Ollama plans layers only for a GPU that it saw when it started.
        hinted = bool(shown or suspended or case.facts.layers_offloaded or len(detached) > 1)
    if not hinted:
        return None
    return Suspicion(
        "likely" if shown else "possible",
        "The GPU may have been lost " + ("over a suspend" if suspended else "by a running container"),
        suspended or detached,
        0.8,
        advice=_RELOAD if suspended else _RESTART,
        settle="a log of the same set-up from just after a reboot",
    )


CAUSE = Cause(
    id="gpu-lost",
    title="The GPU worked, and went away",
    explanation="A suspend can leave NVIDIA's memory module unusable, and a reload of systemd can take the card from a "
    "running container. Each later load then falls to the CPU.",
    signs="CUDA's `unknown error` or error 999; `no CUDA-capable device` where an earlier load used the card.",
    look_alikes="One load cannot tell this from a set-up that never worked, so it is a hint under gpu-init-failed.",
    remedy="Reload the nvidia_uvm module. For Docker, restart the container and use the cgroupfs driver.",
    detect=detect,
    follows_from=("gpu-init-failed",),
)
