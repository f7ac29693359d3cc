"""How long a run's model took to load."""

from perfdoctor.record.units import MIB
from perfdoctor.state.case import Case
from perfdoctor.state.traffic import same_log

SSD_MIB_A_SECOND = 500.0


def load_seconds(case: Case) -> float | None:
    """Return the time of the run's longest load."""
    if case.run.load_ms and case.host:
        return case.run.load_ms / 1000
    facts = case.facts
    # The binding's load time is its first prompt, and says nothing of the load.
    if case.about.is_binding:
        return None
    first_prompt = (facts.timings[0].prompt_ms or 0) if facts.timings else 0
    if facts.load_ms and case.log.old_timers and first_prompt <= facts.load_ms:
        return (facts.load_ms - first_prompt) / 1000
    spans = facts.activity.spans if facts.activity else []
    return max([(facts.load_ms or 0) / 1000, *(span.load_s for span in spans)]) or None


def load_pace(case: Case) -> float | None:
    """Return the MiB a second of that load."""
    seconds = load_seconds(case)
    size = case.model.size_bytes / MIB if case.model else case.facts.model_mib
    return size / seconds if size and seconds else None


def quickest_load_seconds(case: Case) -> float | None:
    """Return the time of the quickest load of the same file in the log."""
    runs = [run for run in same_log(case) if run.facts.model_path and run.facts.model_path == case.facts.model_path]
    spans = [span for run in runs if run.facts.activity for span in run.facts.activity.spans]
    return min((span.load_s for span in spans if span.load_s), default=None)
