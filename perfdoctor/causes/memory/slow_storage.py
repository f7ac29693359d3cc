import re

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.loads import SSD_MIB_A_SECOND, load_pace, load_seconds, quickest_load_seconds
from perfdoctor.record.wait import spoken
from perfdoctor.state.case import Case
from perfdoctor.state.traffic import MATTERS, share_of, whole_log

_PLACES = {
    "windows-drive": "a Windows drive, which WSL reads slowly",
    "network": "a network file system",
    "hdd": "a spinning disk",
}
_PATHS = {
    "windows-drive": r"^(/mnt|/host_mnt|(/run/desktop)?/mnt/host)/[a-z]/",
    "network": r"^(\\\\(?![?.]\\)|//\w|/content/g?drive/|/dbfs/)",
}
_QUICK_SECONDS, _LONG_SECONDS = 5, 60
_CACHED_GAIN = 5


def detect(case: Case) -> Suspicion | None:
    seconds, pace = load_seconds(case), load_pace(case)
    if seconds is not None and (seconds < _QUICK_SECONDS or (pace or 0) > SSD_MIB_A_SECOND):
        return None
    path = case.model.path if case.model else case.facts.model_path or ""
    storage = case.model.storage if case.model else next((k for k, p in _PATHS.items() if re.search(p, path)), None)
    evidence = case.quote("model_path")[:1] or ([path] if path else [])
    if seconds:
        evidence.append(f"loading took {seconds:.0f} s" + (f", {pace:.0f} MiB/s" if pace else ""))
    if storage in _PLACES:
        # A log that goes on to answers without timing its load is about something else.
        sure = seconds is not None or (storage == "windows-drive" and not case.facts.timings)
        target = "into the Linux file system, such as ~/models" if storage == "windows-drive" else "to a local SSD"
        summary = f"the model is on {_PLACES[storage]}; that slows loading, not generation"
        return Suspicion("likely" if sure else "possible", summary, evidence, 0.1, advice=f"copy the model {target}")
    quickest = quickest_load_seconds(case)
    if seconds and quickest and seconds >= max(_LONG_SECONDS, _CACHED_GAIN * quickest):
        summary = (
            f"the model took {spoken(seconds)} to load from its storage, and {spoken(quickest)} once it was cached"
        )
        lost = seconds - quickest
        share = share_of(whole_log(case), lost)
        if share >= MATTERS:
            return Suspicion("likely", summary, evidence, share, advice="copy the model to a local SSD", seconds=lost)
    return None


CAUSE = Cause(
    id="slow-storage",
    title="The model is on slow storage",
    explanation="WSL reaches Windows drives through a network protocol, and a mapped file is read over it in small "
    "pieces. Shares and spinning disks are slow in the same way. A large model then seems to hang while it loads.",
    signs="A model under `/mnt/c/` or another drive letter, or on a share, with a long load or one that never ends.",
    look_alikes="`/mnt/nas` is no drive letter. The `load time` of older builds and of the binding includes the first "
    "prompt. Once the model is in memory, storage no longer matters.",
    remedy="Copy the model to a local SSD; under WSL, into the Linux file system.",
    detect=detect,
    slows="load",
)
