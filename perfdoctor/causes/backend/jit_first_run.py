import re

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.wait import spoken
from perfdoctor.state.cards import own_cards
from perfdoctor.state.case import Case
from perfdoctor.state.devices import devices_in_use, gpu_backends
from perfdoctor.state.traffic import MATTERS, share_of, whole_log

_LONG_LOAD_MS = 60_000
_LONG_COMPILE_S = 5.0


def detect(case: Case) -> Suspicion | None:
    if case.log.metal_compiled:
        return _metal(case)
    if not case.log.cuda_archs or gpu_backends(case) - {"CUDA"}:
        return None
    built, line = case.log.cuda_archs[0]
    cards = [(d.compute_capability, case.log.listing_of(d)) for d in devices_in_use(case) or case.facts.devices]
    if case.host and not any(capability for capability, _ in cards):
        cards = [(gpu.architecture, [f"{gpu.name}: {gpu.architecture}"]) for _, gpu in own_cards(case)]
    for capability, shown in cards:
        if not capability or not re.fullmatch(r"\d{1,2}\.\d", capability):
            continue
        card = int(capability.replace(".", ""))
        # Machine code runs on later cards of its own major version, and on no others.
        if not any(arch // 10 == card // 10 and arch <= card for arch in built):
            stalled = (case.facts.load_ms or case.run.load_ms or 0) >= _LONG_LOAD_MS
            return Suspicion(
                "likely" if stalled else "possible",
                f"The build has no code for compute capability {capability}, so the driver compiles it on first use",
                [line, *shown],
                0.1 if stalled else 0.03,
                advice="Keep ~/.nv/ComputeCache between runs",
                rebuild=f"or rebuild with -DCMAKE_CUDA_ARCHITECTURES={card}",
                settle="whether a second start is much quicker than the first",
            )
    return None


def _metal(case: Case) -> Suspicion | None:
    seconds, line = max(case.log.metal_compiled)
    if seconds < _LONG_COMPILE_S:
        return None
    summary = f"Metal took {spoken(seconds)} to compile its shaders, which macOS then keeps until the next update"
    share = share_of(whole_log(case), seconds)
    if 0 < share < 2 * MATTERS:
        return Suspicion("harmless", summary, [line], seconds=seconds)
    advice = "Send one short request after each update, before anyone waits for an answer"
    return Suspicion("likely", summary, [line], share or 0.1, advice=advice, seconds=seconds if share else None)


CAUSE = Cause(
    id="jit-first-run",
    title="GPU code is compiled at the first run",
    explanation="A CUDA build holds machine code for the architectures that it was compiled for. On any other card the "
    "driver compiles the kernels when they are first used, which can take minutes, and again in each fresh container.",
    signs="`ARCHS` in the feature line has nothing of the card's own generation; Metal's library `loaded in` "
    "several seconds.",
    look_alikes="Code for an earlier card of the same generation runs as it is. The wait comes once, and is not part "
    "of the steady rate.",
    remedy="Build for the card's architecture, or keep the driver's compile cache.",
    detect=detect,
    slows="load",
)
