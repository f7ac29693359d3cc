"""What a faster run of the same model says of a slower one's findings."""

from dataclasses import replace

from perfdoctor.analysis.costs import harmless
from perfdoctor.causes.evidence.peers import layers_asked, leads, same_model
from perfdoctor.record.facts import SETTINGS, Facts
from perfdoctor.record.finding import FLAGGED, Finding
from perfdoctor.state.case import Case

_CLEARLY_FASTER = 1.25
_SET_UP = (*SETTINGS, "build", "commit", "layers_offloaded", "backends", "features", "other", "env", "binding_version")


def against_faster_runs(findings: list[Finding], cases: list[Case], counted: set[str]) -> list[Finding]:
    """What a slow and a fast run share cannot be why they differ. `counted` are causes of the wait, not of a rate."""
    flagged = {
        (each.run, each.cause): each for each in findings if each.status in FLAGGED and each.cause not in counted
    }
    aside: set[tuple[str, str]] = set()
    refuted: dict[tuple[str, str], str] = {}
    facts = {case.run.name: case.facts for case in cases}
    for case in cases:
        if not (fast := _faster_run(case)):
            continue
        mine = {cause: each for (run, cause), each in flagged.items() if run == case.run.name}
        theirs = {cause: each for (run, cause), each in flagged.items() if run == fast}
        shared = {cause for cause in mine.keys() & theirs.keys() if _is_no_worse(mine[cause], theirs[cause])}
        refuted |= {(fast, cause): case.run.name for cause, it in theirs.items() if _tried(it, facts[fast], case.facts)}
        aside |= {(case.run.name, cause) for cause in shared}
        aside |= {(fast, cause) for cause in (theirs if mine.keys() - shared else shared)}

    def judged(finding: Finding) -> Finding:
        if slower := refuted.get((finding.run, finding.cause)):
            summary = f"{finding.summary}; {slower} is set the other way, and is slower"
            return replace(harmless(finding, summary), seconds=None)
        if (finding.run, finding.cause) in aside:
            return replace(finding, status="possible", cost=None, seconds=None, weight=0.0, weighed_s=None)
        return finding

    return [judged(each) for each in findings]


def _is_no_worse(slow: Finding, fast: Finding) -> bool:
    """The very same condition can be predicted to cost the slower run more, because of what really slows it."""
    return slow.summary == fast.summary or slow.weight < fast.weight + 0.1


def _tried(finding: Finding, fast: Facts, slow: Facts) -> bool:
    """Whether the slower run is set as the finding would have the faster one."""
    settings = finding.changes[0].settings if finding.changes else {}
    if "gpu_layers" in settings:
        return (layers_asked(slow) or 0) > (layers_asked(fast) or 0) and finding.cause != "vram-spill"
    known = slow.command or None not in settings.values()
    return bool(settings and known) and all(
        getattr(slow, name, slow.other.get(name)) == settings[name] for name in settings
    )


def _faster_run(case: Case) -> str | None:
    if case.measured:
        return None
    facts = case.facts
    peers = [
        peer
        for peer in case.peers
        if same_model(facts, peer.facts) and any(getattr(facts, name) != getattr(peer.facts, name) for name in _SET_UP)
    ]
    ahead = leads(case, peers, "gen_tps", _CLEARLY_FASTER) or leads(case, peers, "prompt_tps", _CLEARLY_FASTER + 0.25)
    return ahead[0].peer.name if ahead else None
