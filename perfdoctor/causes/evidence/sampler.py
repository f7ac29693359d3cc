"""What sampling costs a run, and the one way in which a sampler setting is judged against that."""

from dataclasses import replace

from perfdoctor.causes.cause import Suspicion
from perfdoctor.causes.evidence.peers import faster_twins
from perfdoctor.record.facts import SAMPLER_SETTINGS
from perfdoctor.state.case import Case
from perfdoctor.state.cost import Cost, cpu_time_share

_USUAL_VOCABULARY = 128_000
_HEALTHY_MS = 1.2
_WHOLE_VOCABULARY_TOP_K = 5000


def sampling_ms(case: Case) -> float | None:
    """The engine's own sampling time for one generated token. Servers report none, and some bindings report zero."""
    timings = [timing for timing in case.facts.timings if timing.sample_ms and timing.sample_runs]
    # Since September 2024 the runs count the prompt's tokens too, which are never sampled.
    tokens = sum(min(each.sample_runs or 0, each.gen_tokens + 1 if each.gen_tokens else 2**31) for each in timings)
    return sum(timing.sample_ms or 0 for timing in timings) / tokens if tokens >= 8 else None


def slow_sampling_stake(case: Case) -> Cost | float | None:
    """Return what sampling costs, if that is enough to call it slow. Without a rate it is only a weight."""
    sampling, rate = sampling_ms(case), case.facts.gen_tps
    if not sampling or sampling < _HEALTHY_MS:
        return None
    if not rate:
        return 0.3 if sampling >= 4 * _HEALTHY_MS else None
    share = sampling / (sampling + 1000 / rate)
    return Cost(generation=share) if share >= 0.12 else None


def sampling_lines(case: Case) -> list[str]:
    return case.log.sampling_time[:1] or [f"sampling time: {sampling_ms(case) or 0:.2f} ms a token"]


def top_k_is_off(case: Case) -> bool:
    top_k = case.facts.top_k
    return top_k is not None and not 0 < top_k < _WHOLE_VOCABULARY_TOP_K


def vocabulary(case: Case) -> int | None:
    return (case.model.n_vocab if case.model else None) or case.facts.n_vocab


def judged(case: Case, suspicion: Suspicion, usual_ms: float, *, hint: bool) -> Suspicion | None:
    """Weigh a sampler setting by the best evidence at hand.

    `usual_ms` is what it tends to add to a token with a usual vocabulary. `hint` says whether it is worth naming
    where nothing was timed and nothing can be measured.
    """
    if stake := slow_sampling_stake(case):
        return replace(suspicion, status="likely", evidence=[*suspicion.evidence, *sampling_lines(case)], stake=stake)
    for lead in faster_twins(case, *SAMPLER_SETTINGS, margin=1.08):
        name = suspicion.setting or ""
        if getattr(lead.peer.facts, name) not in (None, getattr(case.facts, name)):
            evidence = [*suspicion.evidence, lead.line(f"{name} = {getattr(lead.peer.facts, name)}")]
            return replace(suspicion, status="likely", evidence=evidence, stake=lead.cost)
    timed = sampling_ms(case) is not None
    if not case.measured and (timed or not hint):
        return None
    added_ms = usual_ms * (vocabulary(case) or _USUAL_VOCABULARY) / _USUAL_VOCABULARY
    cost = 0.02 if timed else min(0.8, added_ms / (case.token_ms or 40))
    if suspicion.status == "likely" and cost >= 0.1:
        return replace(suspicion, stake=cost)
    settle = None if case.measured else "`perfdoctor compare` measures the run with and without it"
    return replace(suspicion, status="possible", stake=cost, settle=settle)


def chosen_on_a_fast_run(case: Case, setting: str) -> bool:
    """A few milliseconds of sampling only show beside a short token, and a default is on nearly every log."""
    fast = case.token_ms <= 40 if case.token_ms else not cpu_time_share(case)
    return fast and case.facts.origin.get(setting) in ("flag", "request")
