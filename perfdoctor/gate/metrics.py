"""One metric against its tolerance."""

import math
from dataclasses import replace

from perfdoctor.analysis.figures.ratios import MEMORY_NOISE, Contrast, contrast, gain_in
from perfdoctor.gate.rules import FALSE_ALARMS, Rules
from perfdoctor.history.accumulated import accumulated
from perfdoctor.history.lineage import Lineage
from perfdoctor.record.gate import BASELINE, CANDIDATE, HISTORY, Check
from perfdoctor.record.history import History
from perfdoctor.record.recording import RATES, Metric, Recording
from perfdoctor.record.result import Comparison
from perfdoctor.settings.descriptions import about
from perfdoctor.stats.decision import Gain, Question, decide_one

# A server that somebody else runs is never restarted, so only time can outlast a bad stretch of it.
_SECONDS_WITHOUT_RESTARTS = 15.0
# Generation passes early only after either, which is enough for a stall in every fifth short slice to show.
_PAIRS_TO_PASS_EARLY, _TOKENS_TO_PASS_EARLY = 24, 256
# Generation has the tightest tolerance, so it gets this many times another metric's share of the false alarms.
_GENERATION_WEIGHT = 4
_PAIRS_AT_ALL = 3
# The time at which the interval would only just clear the limit does so half of the time; this makes it four in five.
_HEADROOM = 2.0
_FINEST = 0.002


def check_metric(recording: Recording, metric: Metric, rules: Rules, final: bool, seconds: float) -> Check:
    """A regression needs the 95% interval beyond the tolerance, and a stricter one clear of "no change"."""
    limit, drift = rules.limit(metric), rules.drift(metric)
    found = contrast(recording, CANDIDATE, BASELINE, metric)
    if found is None:
        return _unmeasured(recording, metric, final)
    strict_alpha = _strict_alpha(metric, rules)
    shown = found.interval(0.05, not final, drift)
    check = Check(metric, "inconclusive", comparison=shown, limit=limit)
    timed = metric != "peak_memory_mib"
    if shown.low is None or (timed and shown.pairs < _PAIRS_AT_ALL):
        check.detail, check.settle_seconds = "too few slices for an interval", 10 * seconds / shown.pairs
        return check

    if not final and _too_soon(recording, found, seconds):
        return check

    allowed = abs(math.log(limit))
    least, loss, most = _losses(shown)

    def candidate(alpha: float) -> Gain:
        # Drift excuses a slowdown. Held against a pass as well, it would let nothing pass.
        return replace(found.gain(alpha, not final, drift), low=found.gain(alpha, not final, 0.0).low)

    factor = math.exp(allowed)
    decision = decide_one(candidate, Question("loss", beyond=factor, tolerance=factor, alpha=strict_alpha))
    if decision == "slower":
        check.outcome = "regression"
    elif decision != "open" and (final or not timed or _has_seen_enough(recording, shown)):
        check.outcome = "passed"
    elif not found.paired:
        check.detail = "the machine's drift since the recording could explain it; measure both sides in one job"
    elif not timed and abs(loss - allowed) <= MEMORY_NOISE:
        check.detail = "closer to the tolerance than memory can be measured"
    else:
        margin = loss - least if loss > allowed else most - loss
        distance = abs(loss - allowed)
        if distance < margin / 2 < allowed / 2:
            check.detail = "close to the tolerance itself, where no budget is sure to decide"
        # An estimate with a wide interval is near the limit by chance, and will move.
        times = margin / max(distance, min(margin / 2, allowed), _FINEST)
        if loss > allowed:
            surely = _losses(found.interval(strict_alpha, not final, drift))[0]
            times = max(times, (loss - surely) / max(loss, _FINEST))
        check.settle_seconds = _HEADROOM * seconds * max(times, 1.0) ** 2
    if check.outcome == "inconclusive" and check.is_probable_loss:
        check.detail = "; ".join(filter(None, ["surely worse, and probably beyond the limit", check.detail]))
    return check


def check_floor(recording: Recording, floor: float, final: bool, seconds: float) -> Check:
    """The candidate's share of the baseline's generation rate. At the end the estimate alone decides."""
    found = contrast(recording, CANDIDATE, BASELINE, "gen_tps")
    if found is None:
        return Check("min-ratio", "error" if final else "inconclusive", "generation could not be timed", limit=floor)
    shown = found.interval(0.05, not final)
    over_floor = gain_in(shown).over(floor)
    clear = decide_one(lambda _: over_floor, Question()) != "open"
    if not final and (not clear or _too_soon(recording, found, seconds)):
        return Check("min-ratio", "inconclusive", comparison=shown, limit=floor)
    return Check("min-ratio", "passed" if shown.ratio >= floor else "regression", comparison=shown, limit=floor)


def check_history(lineage: Lineage, history: History, rules: Rules) -> Check | None:
    """Hold all the changes since the accepted point against the tolerances. The check shows the worst metric."""
    start = f"since {lineage.accepted.label}" if lineage.accepted else f"from {lineage.jobs[0].label} on"
    detail = f"over the {len(lineage.jobs)} changes {start}"
    checks = []
    for metric in rules.tolerances:
        limit = rules.limit(metric)
        if total := accumulated(lineage, history, metric, max(limit, 1 / limit), rules.given_drift):
            seen = total.effect
            shown = Comparison(CANDIDATE, BASELINE, metric, seen.ratio, seen.low, seen.high, len(lineage.jobs))
            checks.append(Check(HISTORY, "regression" if total.is_surely_beyond else "passed", detail, shown, limit))
    return max(checks, key=lambda check: (check.outcome == "regression", check.is_probable_loss), default=None)


def _strict_alpha(metric: Metric, rules: Rules) -> float:
    """Return the two-sided level of which one side can raise an alarm. Early looks and the last one have half each."""
    weights = {each: _GENERATION_WEIGHT if each == "gen_tps" else 1 for each in rules.tolerances}
    share = weights[metric] / sum(weights.values())
    return 2 * FALSE_ALARMS * share / (2 if rules.early_stop else 1)


def _has_seen_enough(recording: Recording, shown: Comparison) -> bool:
    """Return whether rare stalls have had the time to show. A round holds several whole answers."""
    if shown.metric != "gen_tps" or (recording.profile and recording.profile.in_rounds):
        return shown.pairs >= 2 * _PAIRS_AT_ALL
    timed = [piece for piece in recording.slices if piece.kind != "warmup"]
    tokens = (sum(piece.answer.gen_tokens for piece in timed if piece.run == side) for side in (BASELINE, CANDIDATE))
    return shown.pairs >= _PAIRS_TO_PASS_EARLY or min(tokens) >= _TOKENS_TO_PASS_EARLY


def _unmeasured(recording: Recording, metric: Metric, final: bool) -> Check:
    if metric == "gen_tps":
        detail = "no answer had two tokens to time; use a profile whose prompt gets a longer answer"
        return Check(metric, "error" if final else "inconclusive", detail)
    if final or not _restartable(recording):
        return Check(metric, "skipped", "not known for both sides")
    # Memory is read when a process ends, so it may still come.
    ended = all(len(run.loads) > 1 for run in recording.user_runs)
    return Check(metric, "skipped" if ended else "inconclusive", "not known for both sides")


def _restartable(recording: Recording) -> bool:
    return all(about(run.engine).source != "url" for run in recording.user_runs)


def _too_soon(recording: Recording, found: Contrast, seconds: float) -> bool:
    """One process that shares its core with a neighbour runs at half speed, steadily, for as long as it lives."""
    return not found.counts_processes if _restartable(recording) else seconds < _SECONDS_WITHOUT_RESTARTS


def _losses(comparison: Comparison) -> tuple[float, float, float]:
    """The interval's ends and its centre as logarithms, turned so that more is worse."""
    sign = -1 if comparison.metric in RATES else 1
    loss = sign * math.log(comparison.ratio)
    if comparison.low is None or comparison.high is None:
        return -math.inf, loss, math.inf
    least, most = sorted((sign * math.log(comparison.low), sign * math.log(comparison.high)))
    return least, loss, most
