from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.ram import fault_lines, needed_mib, paging_share, ram_mib
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case


def detect(case: Case) -> Suspicion | None:
    share = paging_share(case)
    if not share:
        return None
    needed, ram = needed_mib(case), ram_mib(case)
    lockable = bool(needed and ram and needed < 0.8 * ram and not case.facts.mlock)
    return Suspicion(
        "likely",
        "pages are read from disk during generation",
        fault_lines(case),
        stake=share,
        changes=[Change({"mlock": True})] if lockable else [],
        behaviour="the model's memory is withheld from other programs" if lockable else None,
    )


CAUSE = Cause(
    id="paging",
    title="Generation waits for the disk",
    explanation="The model is mapped, so the system may drop its pages when other programs want the memory. Each "
    "dropped page is a disk read in the middle of a token. A large mixture of experts also pages until its experts "
    "have all been used once.",
    signs="Major page faults that go on while tokens are generated. Only sampling shows them.",
    look_alikes="Faults during the load are how a mapped file is read. Minor faults touch no disk.",
    remedy="Close what else holds the memory, lock the model with `--mlock`, or use a smaller one.",
    detect=detect,
    follows_from=("model-exceeds-ram", "mlock-failed"),
)
