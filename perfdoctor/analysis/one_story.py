"""Findings that agree with each other, and with what was measured."""

from dataclasses import replace

from perfdoctor.causes.catalogue import cause_by_id
from perfdoctor.record.finding import FLAGGED, Finding
from perfdoctor.record.result import Fixed


def one_finding_a_change(findings: list[Finding], measured: set[str]) -> list[Finding]:
    """Of two causes that one change would mend, the one ranked first stands for both: no experiment can part them."""
    kept: list[Finding] = []
    for finding in findings:
        leader = next((at for at, earlier in enumerate(kept) if _same_cure(earlier, finding)), None)
        if leader is None or finding.run not in measured:
            kept.append(finding)
            continue
        first = kept[leader]
        more = [change for change in finding.changes if change not in first.changes]
        also = f"The same change mends {finding.cause}: {finding.summary}"
        kept[leader] = replace(first, changes=first.changes + more, evidence=[*first.evidence, also])
    return kept


def without_contradictions(findings: list[Finding], measured: set[str]) -> list[Finding]:
    """A run is told one value for each setting: that of its best-ranked finding."""
    advised: dict[tuple[str, str], tuple[object, str]] = {}
    agreed = []
    for finding in findings:
        if finding.run in measured and finding.fix and _has_cure(finding):
            wanted = {(finding.run, name): value for name, value in finding.changes[0].settings.items()}
            rival = next((advised[key][1] for key in wanted if key in advised and advised[key][0] != wanted[key]), None)
            if rival and finding.status != "confirmed":
                finding = replace(finding, fix=f"mend {rival} first, which sets the same thing", behaviour=None)
            else:
                advised |= {key: (value, finding.cause) for key, value in wanted.items()}
        agreed.append(finding)
    return agreed


def is_stand_in(cause_id: str) -> bool:
    cause = cause_by_id(cause_id)
    return cause is not None and cause.proof == "closes-gap"


def _has_cure(finding: Finding) -> bool:
    return finding.status in FLAGGED and bool(finding.changes) and not is_stand_in(finding.cause)


def _same_cure(one: Finding, other: Finding) -> bool:
    if one.run != other.run or not _has_cure(one) or not _has_cure(other):
        return False
    return any(mine.holds(theirs) or theirs.holds(mine) for mine in one.changes for theirs in other.changes)


def beside_the_fixes(findings: list[Finding], fixed: list[Fixed]) -> list[Finding]:
    """Leave out an unexplained shortfall of which the run's fixed command has won back half or more."""
    gains = {each.run: effect.ratio for each in fixed for effect in each.effects if effect.metric == "gen_tps"}

    def is_explained(finding: Finding) -> bool:
        cause = cause_by_id(finding.cause)
        is_a_shortfall = cause is not None and cause.is_last_resort and not finding.changes and not finding.effects
        return is_a_shortfall and gains.get(finding.run, 0.0) ** 2 * (1 - finding.weight) >= 1

    return [finding for finding in findings if not is_explained(finding)]
