"""The sentence that comes first, for a measurement, a watch or a check."""

from perfdoctor.analysis.account import BYTES, DEPTH, explained, gap_share
from perfdoctor.analysis.figures.ratios import gain_in
from perfdoctor.analysis.opening import where_it_went
from perfdoctor.analysis.outcomes import best_command, proof_of
from perfdoctor.analysis.proof import MATTERS, SPEED
from perfdoctor.record.direction import change_in_words
from perfdoctor.record.finding import FLAGGED, Finding
from perfdoctor.record.number import listed, number
from perfdoctor.record.recording import Metric, Recording
from perfdoctor.record.result import Comparison, Fixed, Result, RunSummary
from perfdoctor.record.wait import spoken
from perfdoctor.stats.decision import Question, decide_one, excludes_no_change

_COUNTS = {1: "One change", 2: "Two changes", 3: "Three changes"}
# Traffic cannot be repeated at will, so a gap this wide is told even before its interval is narrow.
_PLAIN_GAP = 0.7
_FAR_MORE = 2  # times the gap: a fix that saves this much is the news, and the gap is not
_IN_HAND = 1.5  # times what a gap is worth for which there is no command yet
_A_PRICE = 0.9
_A_LITTLE = 0.001  # a fix that only lets prompts fit still outranks none


def is_slower(comparison: Comparison) -> bool:
    """Return whether the run is measurably slower than the other, and by enough to matter."""
    question = Question(matters=MATTERS.get(comparison.metric, MATTERS["gen_tps"]))
    return decide_one(lambda _: gain_in(comparison), question) == "slower"


def weighs_alike(lesser: float, greater: float) -> bool:
    """Whether a cause leaves two runs about the same share of their speed. 10 layers of 33 on a GPU are not 30."""
    return 1 - greater >= 0.8 * (1 - lesser)


def subject_of(recording: Recording, result: Result) -> str | None:
    """Return the measured run with the largest gain open to it, among those that the user named."""
    measured = [run.name for run in result.runs if run.gen_tps]
    named = [name for name in measured if name in recording.named_runs] or measured

    def gain_open(name: str) -> tuple[float, float]:
        """A gap in generation, or a proved gain, comes before a late first token."""
        gap, proved = _gap_of(result, name), _proved_share(result, name)
        if gap and gap.metric == "ttft_ms":
            return _IN_HAND * proved, gap_share(gap)
        return max(proved, gap_share(gap) if gap else 0.0) * (_IN_HAND if proved > _A_LITTLE else 1), proved

    return max(named, key=gain_open, default=None)


def verdict(recording: Recording, result: Result) -> str:
    run = next((run for run in result.runs if run.name == result.subject), None)
    if run:
        return " ".join(filter(None, [*_about(recording, result, run), *not_reproduced(result)]))
    if recording.kind in ("compare", "gate"):
        return "No run could be measured."
    return f"{where_it_went(result.wait)} {_suspect(result) or _nothing_found(recording)}".strip()


def not_reproduced(result: Result) -> list[str]:
    """Return a sentence for each run that was measured without some of its script's work."""
    scripts = {run.name: run.facts.script for run in result.runs if run.status != "skipped"}
    return [f"{name} was measured without {listed(it.lost)}." for name, it in scripts.items() if it and it.lost]


def _about(recording: Recording, result: Result, run: RunSummary) -> list[str]:
    """Return the sentences on the verdict's subject."""
    rates = [c for c in result.comparisons if c.metric == "gen_tps"]
    gap, proved = _gap_of(result, run.name), _proved_share(result, run.name)
    if gap and proved <= _FAR_MORE * gap_share(gap):
        return [_gap_in_words(gap, rates), _remedy(recording, result, run.name, gap)]
    is_one_of_several = len(recording.named_runs) > 1
    if not rates or gap or _fixed_of(result, run.name) or not is_one_of_several:
        return [f"{run.name} {_delivers(run)}.", _remedy(recording, result, run.name)]
    if recording.kind == "watch" and (worst := min(rates, key=lambda c: c.ratio)).ratio < _PLAIN_GAP:
        lead = f"{worst.run} got {worst.ratio:.0%} of {worst.against}'s speed, in too few requests to be sure."
        return [lead, _suspect(result, worst.run, worst)]
    next_step = "Watch for longer." if recording.kind == "watch" else "Give a larger --budget."
    sure = [finding.cause for finding in result.findings if finding.status in ("confirmed", "likely")]
    return [_no_difference(rates, next_step), f"Still, {sure[0]} is in the way." if sure else ""]


def _gap_of(result: Result, run: str) -> Comparison | None:
    """Return the run's gap in generation, or else in its first token."""
    gaps = (c for metric in SPEED for c in result.comparisons if (c.run, c.metric) == (run, metric))
    return next(filter(is_slower, gaps), None)


def _fixed_of(result: Result, run: str) -> Fixed | None:
    return next((fixed for fixed in result.fixed if fixed.run == run), None)


def _gains_of(fixed: Fixed) -> dict[Metric, float]:
    """Return the gains in speed that are sure or too large to pass over, and failing those, all the estimates."""
    gains = {effect.metric: gain_in(effect) for effect in fixed.effects if effect.metric in SPEED}
    told = {metric: gain.ratio for metric, gain in gains.items() if excludes_no_change(gain) or gain.ratio < _PLAIN_GAP}
    is_a_gain = any(ratio > 1 for ratio in told.values())
    return told if is_a_gain else {metric: gain.ratio for metric, gain in gains.items()}


def _proved_share(result: Result, run: str) -> float:
    """Return the share of a whole answer's time that the run's fixed command saves."""
    summary, fixed = next(each for each in result.runs if each.name == run), _fixed_of(result, run)
    if not fixed or not summary.gen_tps:
        return 0.0
    seconds: dict[Metric, float] = {
        "gen_tps": (summary.gen_tokens or 1) / summary.gen_tps,
        "ttft_ms": (summary.ttft_ms or 0.0) / 1000,
    }
    saved = sum(seconds[metric] * (1 - 1 / gain) for metric, gain in _gains_of(fixed).items())
    return max(_A_LITTLE, saved / sum(seconds.values()))


def _gap_in_words(gap: Comparison, rates: list[Comparison]) -> str:
    if gap.metric == "gen_tps":
        return f"{gap.run} delivers {gap.ratio:.0%} of {gap.against}'s speed."
    lead = f"{gap.run} takes {gap.ratio:.1f} times as long as {gap.against} to its first token."
    if (tokens := next((c for c in rates if c.run == gap.run), None)) and (tokens.low or 0) > 1.1:
        lead += f" Its tokens then come {tokens.ratio:.1f} times as fast."
    return lead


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
    """Return what the run's fixed command does, from that command's own measure; or else name a suspect."""
    fixed, whole = _fixed_of(result, run), best_command(recording, run)
    if gap and (more_work := _more_work(result, gap)):
        return more_work
    if not fixed or not whole:
        return _suspect(result, run, gap)
    subject, s = _changes(fixed.changes)
    if proof_of(recording, whole).makes_room:
        return f"{subject} let{s} its prompts fit."
    gains = _gains_of(fixed)
    generation, first_token = gains.get("gen_tps", 1.0), gains.get("ttft_ms", 1.0)
    # What the faster run has too does not explain the gap, however much its cure gains.
    explains = gap and sum(part.share for part in explained(recording, gap) if part.changes) >= 0.1 * gap_share(gap)
    if not gap or not explains or (closed := (1 - 1 / gains.get(gap.metric, 1.0)) / gap_share(gap)) < 0.1:
        return f"{subject} {_achieves(generation, first_token, s)}."
    how_much = "the" if closed >= 0.85 else "most of the" if closed > 0.5 else "part of the"
    return f"{subject} close{s} {how_much} gap{_price(generation, first_token)}."


def _achieves(generation_gain: float, first_token_gain: float, verb_ending: str) -> str:
    """Return what a fix does for speed, as the rest of a sentence. A gain above 1 is an improvement."""
    tokens = change_in_words("gen_tps", generation_gain)
    if generation_gain < 1.1 and first_token_gain >= 1.1:
        price = f", and its tokens {tokens}" if generation_gain < _A_PRICE else ""
        return f"bring{verb_ending} its first token {change_in_words('ttft_ms', 1 / first_token_gain)}{price}"
    if generation_gain >= 1.01:
        return f"make{verb_ending} it {tokens}{_price(generation_gain, first_token_gain)}"
    return f"leave{verb_ending} its generation {tokens}"


def _price(generation_gain: float, first_token_gain: float) -> str:
    """Return the clause for what a fix makes worse, or nothing."""
    if first_token_gain < _A_PRICE:
        return f", but its first token comes {change_in_words('ttft_ms', 1 / first_token_gain)}"
    if generation_gain < _A_PRICE:
        return f", but its tokens come {change_in_words('gen_tps', generation_gain)}"
    return ""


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
