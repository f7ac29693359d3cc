from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.loads import SSD_MIB_A_SECOND, load_pace, load_seconds
from perfdoctor.causes.evidence.ram import has_to_be_mapped, needed_mib
from perfdoctor.record.change import Change
from perfdoctor.record.wait import spoken
from perfdoctor.state.case import Case
from perfdoctor.state.offload import has_gpu
from perfdoctor.state.traffic import MATTERS, activity_of, share_of

_LONG_S = 30.0
_SLOW_MIB_A_SECOND = 100.0  # a spinning disk reads faster
_LONG_FOR_ANY_MODEL_S = 120.0


def detect(case: Case) -> Suspicion | None:
    seconds, pace = load_seconds(case), load_pace(case)
    if not seconds or seconds < _LONG_S:
        return None
    is_slow = pace < _SLOW_MIB_A_SECOND if pace else seconds >= _LONG_FOR_ANY_MODEL_S
    if not is_slow:
        return None
    summary = f"The model took {spoken(seconds)} to load" + (f", at {pace:.0f} MiB/s" if pace else "")
    evidence = case.quote("load_ms")[:1] or [summary]
    lost = seconds * (1 - (pace or 0) / SSD_MIB_A_SECOND)
    activity = activity_of(case)
    share = share_of(activity, lost) if activity else 0.0
    if 0 < share < MATTERS:
        return Suspicion("harmless", summary, evidence, seconds=lost)
    found = Suspicion("likely" if seconds >= 2 * _LONG_S else "possible", summary, evidence, share or 0.1)
    found.seconds = lost if share else None
    found.advice = "Keep the model on a local SSD, and keep it loaded"
    found.settle = "a second load, which is quick if the disk was the reason"
    if _may_read_whole(case):
        found.changes = [Change({"mmap": False})]
        found.behaviour = "The weights that stay on the CPU must fit in RAM"
    return found


def _may_read_whole(case: Case) -> bool:
    """Return whether the file is mapped on its way to a GPU, and what stays behind is not known to overfill the RAM."""
    is_mapped = case.facts.mmap or (case.facts.mmap is None and case.log.mapped_weights)
    return bool(is_mapped) and has_gpu(case) is not False and not has_to_be_mapped(case, needed_mib(case))


CAUSE = Cause(
    id="slow-model-load",
    title="The model takes long to load",
    explanation="A mapped file is read in small pieces as its pages are touched, which some systems and drivers do far "
    "more slowly than one plain read. The first request waits for all of it.",
    signs="A load of 30 s or more at under 100 MiB/s, or of two minutes where the model's size is not known.",
    look_alikes="A large model takes long at any pace. One slow load among hours of work costs little.",
    remedy="Turn mapping off (`--no-mmap`, `use_mmap false`), and keep the model on a local SSD.",
    detect=detect,
    follows_from=("slow-storage", "model-exceeds-ram", "jit-first-run"),
    slows="load",
)
