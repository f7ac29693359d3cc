from typing import Any

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.peers import alike, leads, same_model
from perfdoctor.record.change import Change
from perfdoctor.record.result import RunSummary
from perfdoctor.state.case import Case

_ENOUGH_DRAFTED = 500
_POOR, _POOR_FOR_LOOKUPS = 0.37, 0.15  # shares accepted
_METHOD = "--spec-type"


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    timings = [timing for timing in facts.timings if timing.drafted and timing.accepted is not None]
    drafted, accepted = sum(each.drafted or 0 for each in timings), sum(each.accepted or 0 for each in timings)
    if facts.activity and facts.activity.drafts.tokens > drafted:
        drafted, accepted = facts.activity.drafts.tokens, facts.activity.accepted
    method = facts.other.get(_METHOD) if facts.other.get(_METHOD) != "none" else None
    # Left alone, a method that needs the draft file would stop the server from starting.
    off: dict[str, Any] = {
        name: None for name, given in (("draft_model", facts.draft_model), (_METHOD, method)) if given
    }
    if case.app.schedules and (off or drafted):
        off = {"--spec-draft-n-max": 0}
    evidence = [*case.show("draft_model"), *[f"{_METHOD} {method}"] * bool(method), *case.log.acceptance[:2]]
    if (off or drafted) and not case.measured and (ahead := leads(case, _without_drafts(case), "gen_tps", 1.1)):
        summary, lead = "It generates more slowly with drafts than without", ahead[0]
        advice = None if off else "Start the server without -md and --spec-type"
        changes = [Change(off)] if off else []
        return Suspicion("likely", summary, [*evidence, lead.line("no drafts")], lead.cost, changes, advice)
    lookup = str(method).startswith("ngram") or bool(case.log.ngram_drafts)
    if drafted >= 32 and (rate := accepted / drafted) < (_POOR_FOR_LOOKUPS if lookup else _POOR):
        # Filler text says little of how well a draft does on the user's own prompts.
        sure = drafted >= _ENOUGH_DRAFTED and not case.measured and not lookup
        return Suspicion(
            "likely" if sure else "possible",
            f"only {rate:.0%} of {drafted} drafted tokens were accepted",
            evidence or [f"{accepted} of {drafted} accepted"],
            stake=0.5 - rate,
            changes=[Change(off)] if off else [],
            advice=f"{'or try' if off else 'try'} shorter drafts: --spec-draft-n-max 3 (--draft-max in older builds)",
            setting="draft_model",
            settle=None if sure else "compare the rate with and without drafting, over many of your own requests",
        )
    if off and case.measured:
        summary = "drafting pays only if it is much faster than the model and usually right"
        caveat = "acceptance depends on the text, so check it with a profile of your own prompt"
        return Suspicion("possible", summary, evidence, 0.15, [Change(off)], setting="draft_model", behaviour=caveat)
    return None


def _without_drafts(case: Case) -> list[RunSummary]:
    return [
        peer
        for peer in case.peers
        if not (peer.facts.draft_model or any(each.drafted for each in peer.facts.timings))
        and peer.facts.other.get(_METHOD, "none") == "none"
        and same_model(case.facts, peer.facts)
        and alike(case, peer, "build", "gpu_layers", "n_cpu_moe", "n_threads")
    ]


CAUSE = Cause(
    id="spec-decoding",
    title="Speculative decoding does not pay",
    explanation="Every drafted token costs a step of the draft model and a place in the main model's batch. When most "
    "are rejected, that work outweighs the steps that are saved.",
    signs="A third or less accepted, over some hundreds of drafted tokens; a faster run without drafts.",
    look_alikes="One short request says little, and drafts from n-grams are so cheap that a low rate can still pay.",
    remedy="Draft fewer tokens at a time, use a smaller draft model of the same family, or use none.",
    detect=detect,
    slows="generation",
)
