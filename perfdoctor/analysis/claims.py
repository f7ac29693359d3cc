"""The seconds that a finding claims of the wait, and what a faster run takes away from it."""

from dataclasses import replace

from perfdoctor.causes.cause import Cause
from perfdoctor.causes.evidence.peers import layers_asked, leads, same_model
from perfdoctor.record.facts import SETTINGS, Facts
from perfdoctor.record.finding import FLAGGED, Finding
from perfdoctor.record.wait import wait_of
from perfdoctor.state.case import Case
from perfdoctor.state.traffic import MATTERS, activity_of, price, share_of

_PARTS = {
    "prompt": ("prompt_s", "reread_s"),
    "generation": ("generation_s",),
    "load": ("load_s",),
    "queue": ("queue_s",),
}
_PARTS["work"] = (*_PARTS["prompt"], "generation_s", "unsplit_s")
_NEXT_TO_NOTHING = 0.03
_FAIR_SAMPLE = 4  # requests
_CLEARLY_FASTER = 1.25
_SET_UP = (*SETTINGS, "build", "commit", "layers_offloaded", "backends", "features", "other", "env", "binding_version")


def with_seconds(finding: Finding, cause: Cause, case: Case) -> Finding:
    """A cause that has not counted its seconds takes its usual share of the part that it slows."""
    activity = activity_of(case)
    if finding.seconds is not None or finding.status not in FLAGGED or not activity or not activity.requests:
        return finding
    wait = wait_of(activity)
    part = sum(getattr(wait, name) or 0.0 for name in _PARTS[cause.slows])
    if not part:
        return finding
    seconds = round(finding.cost * part, 2)
    # A few requests, often a test's, do not show what the user's own work would lose.
    share = share_of(activity, seconds) if activity.requests >= _FAIR_SAMPLE and cause.slows != "load" else 1.0
    if share < _NEXT_TO_NOTHING:
        summary = f"{finding.summary}; that is about {price(activity, seconds)}"
        return replace(finding, status="harmless", summary=summary, cost=0.0, seconds=seconds, fix=None, changes=[])
    return replace(finding, seconds=seconds, status="possible" if share < MATTERS else finding.status)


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
        shared = {cause for cause in mine.keys() & theirs.keys() if mine[cause].cost < theirs[cause].cost + 0.1}
        refuted |= {(fast, cause): case.run.name for cause, it in theirs.items() if _tried(it, facts[fast], case.facts)}
        aside |= {(case.run.name, cause) for cause in shared}
        aside |= {(fast, cause) for cause in (theirs if mine.keys() - shared else shared)}

    def judged(finding: Finding) -> Finding:
        if slower := refuted.get((finding.run, finding.cause)):
            summary = f"{finding.summary}; {slower} is set the other way, and is slower"
            return replace(finding, status="harmless", summary=summary, cost=0.0, seconds=None, fix=None, changes=[])
        if (finding.run, finding.cause) in aside:
            return replace(finding, status="possible", cost=finding.cost / 20, seconds=None)
        return finding

    return [judged(each) for each in findings]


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
