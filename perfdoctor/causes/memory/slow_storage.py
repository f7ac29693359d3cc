import re

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.units import MIB
from perfdoctor.state.case import Case

_PLACES = {
    "windows-drive": "a Windows drive, which WSL reads slowly",
    "network": "a network file system",
    "hdd": "a spinning disk",
}
_PATHS = {
    "windows-drive": r"^(/mnt|/host_mnt|(/run/desktop)?/mnt/host)/[a-z]/",
    "network": r"^(\\\\(?![?.]\\)|//\w|/content/g?drive/|/dbfs/)",
}
_QUICK_SECONDS = 5
_FAST_MIB_PER_SECOND = 500


def detect(case: Case) -> Suspicion | None:
    seconds, size = _load_seconds(case), (case.model.size_bytes / MIB if case.model else case.facts.model_mib)
    pace = size / seconds if size and seconds else None
    if seconds is not None and (seconds < _QUICK_SECONDS or (pace or 0) > _FAST_MIB_PER_SECOND):
        return None
    path = case.model.path if case.model else case.facts.model_path or ""
    storage = case.model.storage if case.model else next((k for k, p in _PATHS.items() if re.search(p, path)), None)
    evidence = case.quote("model_path")[:1] or ([path] if path else [])
    if seconds:
        evidence.append(f"loading took {seconds:.0f} s" + (f", {pace:.0f} MiB/s" if pace else ""))
    if storage in _PLACES:
        sure = seconds is not None or storage == "windows-drive"
        target = "into the Linux file system, such as ~/models" if storage == "windows-drive" else "to a local SSD"
        summary = f"the model is on {_PLACES[storage]}; that slows loading, not generation"
        return Suspicion("likely" if sure else "possible", summary, evidence, 0.1, advice=f"copy the model {target}")
    if seconds and seconds > 90 and pace and pace < 80:
        settle = "a second load is quick if the disk was the reason; `perfdoctor check MODEL` names the storage"
        return Suspicion("possible", f"the model loads at {pace:.0f} MiB/s", evidence, 0.1, settle=settle)
    return None


def _load_seconds(case: Case) -> float | None:
    if case.run.load_ms and case.host:
        return case.run.load_ms / 1000
    load = case.facts.load_ms
    # The binding's load time is its first prompt, and says nothing of the load.
    if not load or case.about.is_binding:
        return None
    first_prompt = (case.facts.timings[0].prompt_ms or 0) if case.facts.timings else 0
    included = first_prompt <= load and bool(case.log.old_timers)
    return (load - first_prompt * included) / 1000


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
