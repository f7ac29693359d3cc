"""The sentence that comes first, for a measurement, a watch or a check."""

from perfdoctor.analysis.account import BYTES, DEPTH, explained, gap_share
from perfdoctor.analysis.figures.ratios import gain_in
from perfdoctor.analysis.opening import where_it_went
from perfdoctor.analysis.outcomes import best_command, members, proof_of
from perfdoctor.analysis.proof import MATTERS, SPEED
from perfdoctor.record.direction import change_in_words
from perfdoctor.record.finding import FLAGGED, Finding
from perfdoctor.record.number import number
from perfdoctor.record.recording import Recording
from perfdoctor.record.result import Comparison, Result, RunSummary
from perfdoctor.record.wait import spoken
from perfdoctor.stats.decision import Question, decide_one

_COUNTS = {1: "One change", 2: "Two changes", 3: "Three changes"}
# Traffic cannot be repeated at will, so a gap this wide is told even before its interval is narrow.
_PLAIN_GAP = 0.7


def is_slower(comparison: Comparison) -> bool:
    """Return whether the run is measurably slower than the other, and by enough to matter."""
    question = Question(matters=MATTERS.get(comparison.metric, MATTERS["gen_tps"]))
    return decide_one(lambda _: gain_in(comparison), question) == "slower"


def weighs_alike(lesser: float, greater: float) -> bool:
    """Whether a cause leaves two runs about the same share of their speed. 10 layers of 33 on a GPU are not 30."""
    return 1 - greater >= 0.8 * (1 - lesser)


def verdict(recording: Recording, result: Result) -> str:
    measured = [run for run in result.runs if run.gen_tps]
    if not measured:
        if recording.kind in ("compare", "gate"):
            return "No run could be measured."
        return f"{where_it_went(result.wait)} {_suspect(result) or _nothing_found(recording)}".strip()
    rates = [c for c in result.comparisons if c.metric == "gen_tps"]
    if not rates:
        run = measured[0]
        return f"{run.name} {_delivers(run)}. {_remedy(recording, result, run.name)}".strip()
    if slower := [c for c in rates if is_slower(c)]:
        worst = min(slower, key=lambda c: c.ratio)
        lead = f"{worst.run} delivers {worst.ratio:.0%} of {worst.against}'s speed."
    elif late := [c for c in result.comparisons if c.metric == "ttft_ms" and is_slower(c)]:
        worst = max(late, key=lambda c: c.ratio)
        lead = f"{worst.run} takes {worst.ratio:.1f} times as long as {worst.against} to its first token."
        if (tokens := next((c for c in rates if c.run == worst.run), None)) and (tokens.low or 0) > 1.1:
            lead += f" Its tokens then come {tokens.ratio:.1f} times as fast."
    elif recording.kind == "watch" and (worst := min(rates, key=lambda c: c.ratio)).ratio < _PLAIN_GAP:
        lead = f"{worst.run} got {worst.ratio:.0%} of {worst.against}'s speed, in too few requests to be sure."
    else:
        return _no_difference(rates, "Watch for longer." if recording.kind == "watch" else "Give a larger --budget.")
    return f"{lead} {_remedy(recording, result, worst.run, worst)}".strip()


def _delivers(run: RunSummary) -> str:
    if run.batches:
        best = max(run.batches, key=lambda batch: batch.tokens_per_s)
        rates = f"{best.inputs_per_s:,.1f} inputs, or {best.tokens_per_s:,.0f} tokens, a second"
        return f"reads {rates} in batches of {best.inputs}"
    rate = f"delivers {number(run.gen_tps)} tokens a second"
    if len(run.clients) < 2 or not run.total_tps or not run.ttft_p95_ms:
        return rate
    wait = f"the slowest first tokens take {spoken(run.ttft_p95_ms / 1000)}"
    return f"{rate} to each of {len(run.clients)} clients and {number(run.total_tps)} in all; {wait}"


def _more_work(result: Result, gap: Comparison) -> str:
    for account in (each for each in result.accounts if each.run == gap.run):
        parts = {name: ms for name, ms in account.parts if name in (DEPTH, BYTES)}
        if (share := sum(parts.values()) / (account.run_ms - account.against_ms)) > 0.5:
            reason = " and ".join("its depth" if name == DEPTH else "the bytes that a token reads" for name in parts)
            return f"{'The' if share >= 0.85 else 'Most of the'} gap is down to {reason}."
    return ""


def _no_difference(rates: list[Comparison], next_step: str) -> str:
    bounds = [bound for c in rates for bound in (c.low, c.high)]
    if None in bounds:
        return f"Too few slices to tell the runs apart. {next_step}"
    widest = max(abs(bound - 1) for bound in bounds if bound is not None)
    if widest > 2:
        return f"The noise is too great to tell the runs apart. {next_step}"
    if widest > 0.25:
        return f"No measurable difference yet, but one of up to {widest:.0%} could hide in the noise."
    return f"No measurable difference: the runs generate within {max(widest, 0.01):.0%} of each other."


def _remedy(recording: Recording, result: Result, run: str, gap: Comparison | None = None) -> str:
    fixed = next((fixed for fixed in result.fixed if fixed.run == run), None)
    if gap and (more_work := _more_work(result, gap)):
        return more_work
    if fixed and gap is None and (whole := best_command(recording, run)):
        subject, s = _changes(len(members(recording, whole)))
        if proof_of(recording, whole).makes_room:
            return f"{subject} let{s} its prompts fit."
        sure = [each for each in fixed.effects if each.low and each.high and not each.low <= 1 <= each.high]
        gains = {effect.metric: effect.as_gain().ratio for effect in sure if effect.metric in SPEED}
        gains = gains or {effect.metric: effect.as_gain().ratio for effect in fixed.effects}
        return f"{subject} {_achieves(gains.get('gen_tps', 1), gains.get('ttft_ms', 1), s)}."
    parts = [part for part in explained(recording, gap) if part.changes] if gap else []
    if not fixed or not gap or (closed := sum(part.share for part in parts) / gap_share(gap)) < 0.1:
        return _suspect(result, run, gap)
    subject, s = _changes(sum(part.changes for part in parts))
    return f"{subject} close{s} {'the' if closed >= 0.85 else 'most of the' if closed > 0.5 else 'part of the'} gap."


def _achieves(generation_gain: float, first_token_gain: float, verb_ending: str) -> str:
    """Return what a fix does for speed, as the rest of a sentence. A gain above 1 is an improvement."""
    tokens = change_in_words("gen_tps", generation_gain)
    if generation_gain < 1.1 and first_token_gain >= 1.1:
        price = f", and its tokens {tokens}" if generation_gain < 0.9 else ""
        return f"bring{verb_ending} its first token {change_in_words('ttft_ms', 1 / first_token_gain)}{price}"
    if generation_gain >= 1.01:
        return f"make{verb_ending} it {tokens}"
    return f"leave{verb_ending} its generation {tokens}"


def _changes(count: int) -> tuple[str, str]:
    """The subject, and the ending of its verb."""
    return _COUNTS.get(count, f"{count} changes"), "s" if count == 1 else ""


def _suspect(result: Result, run: str | None = None, gap: Comparison | None = None) -> str:
    flagged = [finding for finding in result.findings if finding.status in FLAGGED and run in (None, finding.run)]
    if gap:
        # What the faster run has too cannot be what sets this one apart.
        theirs = {f.cause: f.weight for f in result.findings if f.run == gap.against and f.status in FLAGGED}
        shared = {f.cause for f in flagged if f.cause in theirs and weighs_alike(theirs[f.cause], f.weight)}
        own = {name for account in result.accounts if account.run == gap.run for name, _ in account.parts}
        flagged = [f for f in flagged if f.cause in own or (f.cause not in shared and _may_explain(f, gap))]
    return f"{flagged[0].status.capitalize()} cause: {flagged[0].cause}." if flagged else ""


def _may_explain(finding: Finding, gap: Comparison) -> bool:
    gains = (effect.as_gain().low or 0.0 for effect in finding.effects if effect.metric == gap.metric)
    return not finding.effects or any(low > 1 for low in gains)


def _nothing_found(recording: Recording) -> str:
    where = "while it was watched" if recording.kind == "watch" else "on this machine"
    return f"No known cause of slowness shows {where}."
