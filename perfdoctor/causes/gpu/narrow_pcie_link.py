from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.predict.hardware import LANE_GBS
from perfdoctor.state.cards import own_cards
from perfdoctor.state.case import Case
from perfdoctor.state.offload import gpus_in_use, has_gpu
from perfdoctor.state.weights import cpu_share

_NARROW_GBS = 4.0  # four lanes of PCIe 3


def detect(case: Case) -> Suspicion | None:
    if not case.host or has_gpu(case) is False:
        return None
    samples = [sample for phase, sample in case.run.usage.items() if phase in ("generation", "prompt")]
    for index, gpu in own_cards(case):
        # An idle card drops its link, so only the best reading of a busy one counts.
        links = [
            (LANE_GBS[load.pcie_gen] * load.pcie_width, load.pcie_gen, load.pcie_width)
            for sample in samples
            for load in sample.gpus[index : index + 1]
            if (load.busy or 0) >= 20 and load.pcie_gen in LANE_GBS and load.pcie_gen and load.pcie_width
        ]
        if gpu.integrated or not links or max(links)[0] > _NARROW_GBS:
            continue
        rate, generation, width = max(links)
        best = f", of PCIe {gpu.pcie_max_gen} x{gpu.pcie_max_width}" if gpu.pcie_max_gen and gpu.pcie_max_width else ""
        evidence = [f"{gpu.name} under load: PCIe {generation} x{width}{best}"]
        exchanging = case.facts.split_mode in ("row", "tensor") and len(gpus_in_use(case)) != 1
        if not exchanging and not cpu_share(case) and case.facts.kv_offload is not False:
            return Suspicion("harmless", "The PCIe link is narrow, which here only slows loading", evidence)
        return Suspicion(
            "likely",
            f"The card's link carries about {rate:g} GB/s, and this run sends work across it all the time",
            evidence,
            0.3,
            advice="Move the card to a slot wired to the CPU, without a riser, or keep all the work on one card",
        )
    return None


CAUSE = Cause(
    id="narrow-pcie-link",
    title="The card's PCIe link is narrow",
    explanation="A chipset slot, a riser or an external enclosure can leave a card a small part of its link. Weights "
    "in RAM cross that link for each prompt batch, and cards split by rows use it for every token.",
    signs="While the card is busy, its link is no faster than four lanes of PCIe 3.",
    look_alikes="An idle card drops its link to save power. With everything on one card, only loading is slower.",
    remedy="Use a slot wired to the CPU, check its generation in the firmware, or keep the work on the card.",
    detect=detect,
)
