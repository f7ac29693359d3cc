from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.peers import differ, leads, same_card, same_model
from perfdoctor.record.change import Change
from perfdoctor.record.facts import Device
from perfdoctor.state.case import Case
from perfdoctor.state.devices import devices_in_use, gpu_backends, label, only_software

_LIKE_FOR_LIKE = ("layers_offloaded", "front_end", "n_cpu_moe", "kv_offload", "flash_attn")


def detect(case: Case) -> Suspicion | None:
    ours = gpu_backends(case) - {"RPC"}
    if not ours or only_software(case):
        return None
    named = " and ".join(sorted(ours))
    if refused := _cuda_refused(case, ours):
        return refused
    rivals = [peer for peer in case.peers if _other_backend(case, Case(peer), ours)]
    ahead = leads(case, rivals, "gen_tps", 1.15) or leads(case, rivals, "prompt_tps", 1.3)
    used = devices_in_use(case)
    twins = [
        other for device in used for other in case.facts.devices if other not in used and _same_card(device, other)
    ]
    changes = [Change({"device": label(twin)}) for twin in twins] if len(used) == 1 else []
    if ahead:
        theirs = " and ".join(sorted(gpu_backends(Case(ahead[0].peer))))
        summary = f"{named} is slower than {theirs} on this model"
        return Suspicion(
            "likely", summary, [ahead[0].line(theirs)], ahead[0].cost, changes, f"Use the {theirs} backend"
        )
    if changes and case.measured:
        summary = f"The card runs on {named}, and this build can also drive it through {twins[0].backend}"
        return Suspicion(
            "possible", summary, [f"{label(device)}: {device.name}" for device in used + twins], 0.1, changes
        )
    return None


def _cuda_refused(case: Case, ours: set[str]) -> Suspicion | None:
    too_old = [
        line for reasons, line in case.log.probe_failed if "old-driver" in reasons and "old-amd-driver" not in reasons
    ]
    if not too_old or ours != {"Vulkan"}:
        return None
    needed = case.log.driver_needed[:1]
    return Suspicion(
        "likely",
        "The NVIDIA driver is too old for this build's CUDA, so the card runs on Vulkan",
        too_old[:1] + [line for _, line in needed],
        0.2,
        advice="Update the NVIDIA driver" + "".join(f" to {version} or newer" for version, _ in needed),
    )


def _other_backend(case: Case, peer: Case, ours: set[str]) -> bool:
    theirs = gpu_backends(peer) - {"RPC"}
    if not theirs or theirs & ours:
        return False
    mine, other = devices_in_use(case), devices_in_use(peer)
    # Two logs may come from two machines.
    one_card = not (mine and other) or any(_same_card(a, b) for a in mine for b in other)
    return one_card and same_model(case.facts, peer.facts) and not differ(case.facts, peer.facts, *_LIKE_FOR_LIKE)


def _same_card(one: Device, other: Device) -> bool:
    return bool(one.name and other.name) and same_card(one.name, other.name) and one.backend != other.backend


CAUSE = Cause(
    id="backend-choice",
    title="Another backend is faster on this card",
    explanation="Most cards can be driven by two or three backends, each with kernels of its own. Which is ahead "
    "depends on the card, the model and the runtime's version, and the gap can be severalfold.",
    signs="Another run of the same model and settings that is clearly faster on a different backend; an NVIDIA card "
    "on Vulkan because its driver is too old for CUDA.",
    look_alikes="No backend wins everywhere, so none is suspected by its name. Runs on different cards prove nothing.",
    remedy="Compare Vulkan with ROCm, SYCL or CUDA, and keep the runtime up to date.",
    detect=detect,
)
