from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.peers import faster_placements, layers_asked
from perfdoctor.logs.rules import Signs
from perfdoctor.record.change import Change
from perfdoctor.record.facts import Device
from perfdoctor.state.case import Case
from perfdoctor.state.devices import devices_in_use, is_integrated, is_software, is_weak, label
from perfdoctor.state.lines import weight_lines
from perfdoctor.state.offload import gpu_mib
from perfdoctor.state.weights import cpu_share

_VISIBLE = {"Vulkan": "GGML_VK_VISIBLE_DEVICES", "ROCm": "HIP_VISIBLE_DEVICES", "CUDA": "CUDA_VISIBLE_DEVICES"}


def detect(case: Case) -> Suspicion | Lacks | None:
    facts = case.facts
    if cpu_share(case) == 1 or facts.device == "none":
        return None
    if mistaken := _mistaken_by_host(case):
        return mistaken
    real = [device for device in facts.devices if not is_software(device) and device.backend not in ("RPC", "Metal")]
    discrete = [device for device in real if not is_integrated(case, device)]
    in_use = devices_in_use(case)
    used = [device for device in in_use if device in real and device not in discrete]
    if not used:
        if not in_use and discrete and len(discrete) < len(real):
            return Lacks(
                "an integrated GPU is listed too, and no line shows which is used; give the log of the whole load"
            )
        return None
    slow = used[0]
    evidence = case.log.listing_of(slow) or [f"{label(slow)}: {slow.name}"]
    if discrete:
        place = "beside" if any(device in in_use for device in discrete) else "instead of"
        summary = f"The integrated {slow.name} holds weights {place} the {discrete[0].name}"
        evidence += case.log.listing_of(discrete[0]) + weight_lines(case)
        return Suspicion("likely", summary, evidence, 0.6, [_only(case, discrete)], setting="device")
    unseen = [gpu for gpu in (case.host.gpus if case.host else []) if gpu.integrated is False]
    if unseen:
        hiding = [name for name in _VISIBLE.values() if name in facts.env]
        summary = f"The engine uses the integrated {slow.name}, and does not see the {unseen[0].name}"
        changes = [Change(env=dict.fromkeys(hiding))] if hiding else []
        advice = None if hiding else f"Install the card's {slow.backend} driver, or use a build for it"
        return Suspicion("likely", summary, evidence, 0.7, changes, advice)
    off = Change({"gpu_layers": 0} if case.about.is_binding else {"device": "none"})
    for lead in faster_placements(case):
        if layers_asked(lead.peer.facts) == 0:
            summary = f"The integrated {slow.name} generates more slowly than the CPU"
            return Suspicion("likely", summary, [*evidence, lead.line("no layer on it")], lead.cost, [off])
    if is_weak(slow.name):
        summary = f"The {slow.name} is a small integrated GPU, and such are often slower than the CPU"
        return Suspicion("possible", summary, evidence, 0.4, [off], settle="the same run with --device none")
    return None


def _mistaken_by_host(case: Case) -> Suspicion | None:
    """Ollama can swap the kinds of two Vulkan devices, and then leaves out the card."""
    cards = [(name, line) for name, line in case.log.igpu_dropped if Signs(name).discrete_gpu]
    kept = [device for device in case.facts.devices if Signs(device.name).intel_graphics]
    in_use = devices_in_use(case) if gpu_mib(case) else kept
    if not cards or not any(device in in_use for device in kept):
        return None
    name, line = cards[0]
    summary = f"Ollama takes the {name} for an integrated GPU, and the {kept[0].name} for a card"
    change = Change(env={"OLLAMA_VULKAN": "0"} if "NVIDIA" in name else {"OLLAMA_IGPU_ENABLE": "1"})
    return Suspicion("likely", summary, [line, *case.quote("devices")[:1]], 0.7, [change])


def _only(case: Case, cards: list[Device]) -> Change:
    variable = _VISIBLE.get(cards[0].backend)
    # The binding and older builds have no --device. A variable that is already set has renumbered the devices.
    if "--device" in case.facts.flags or variable is None or variable in case.facts.env:
        return Change({"device": ",".join(map(label, cards))})
    return Change(env={variable: ",".join(str(card.index) for card in cards if card.backend == cards[0].backend)})


CAUSE = Cause(
    id="wrong-gpu",
    title="The wrong GPU does the work",
    explanation="An integrated GPU reads ordinary RAM, at a fraction of a card's rate. Given a share of the layers it "
    "sets the pace for all of them, and the smallest ones lose to the CPU beside them.",
    signs="A device with `uma: 1` holds model buffers while a discrete card exists, or the only GPU is a phone-class "
    "one.",
    look_alikes="A capable integrated GPU that is the only one is the right choice. A device that is listed need not "
    "be used. `AMD Radeon Graphics` can be the name of a discrete card.",
    remedy="Name the card with `--device` or the backend's variable for visible devices; `--device none` uses the CPU.",
    detect=detect,
)
