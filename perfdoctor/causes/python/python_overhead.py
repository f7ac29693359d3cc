from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.record.change import Change
from perfdoctor.record.facts import Timing
from perfdoctor.state.case import Case
from perfdoctor.state.cost import Cost

_ADVICE = {
    "callback": "make the script's own callbacks cheaper",
    "detokenize": "keep answers shorter or use llama-server: the binding detokenizes the whole answer for every token",
    "grammar": "simplify the grammar, or use llama-server",
    "sampling": "use neutral penalties and a small top-k, or use llama-server",
    "logits": "turn logits_all off, and drop logit_bias and logits processors",
    "http": "turn streaming off, or use llama-server, which streams at far less cost",
}
_LEAST_SLICES = 5
_GENERAL_ADVICE = "update llama-cpp-python, or use llama-server, which runs no Python between tokens"


def detect(case: Case) -> Suspicion | Lacks | None:
    if not case.about.is_binding and case.about.source != "log":
        return None
    answer = _by_two_clocks(case) if case.measured else _by_total_time(case)
    saved = case.log.state_saved[:1]
    if not case.facts.state_cache and not saved:
        return answer
    if not isinstance(answer, Suspicion):
        answer = Suspicion("possible", "the state cache copies the whole context after every request", [], stake=0.2)
    answer.evidence += saved or case.show("state_cache")
    answer.changes, answer.setting, answer.advice = [Change({"state_cache": False})], "state_cache", None
    answer.behaviour = "only the latest prompt stays cached"
    return answer


def _by_two_clocks(case: Case) -> Suspicion | None:
    profile, token_ms, overhead = case.run.python_profile, case.token_ms or 0, case.run.overhead_ms
    token_ms = 1000 / case.run.long_gen_tps if case.run.long_gen_tps else token_ms
    outside = {name: share for name, share in (profile.shares if profile else {}).items() if name != "decode"}
    evidence = []
    if overhead is None:
        # Some bindings print no timings, which leaves the profile.
        overhead = token_ms * sum(outside.values()) if profile and "decode" in profile.shares else 0.0
    else:
        # The two are separate estimates, and on a noisy machine the part can come out larger than the whole.
        overhead = min(overhead, token_ms)
        evidence.append(f"a token arrives every {token_ms:.1f} ms; llama.cpp's timer has {token_ms - overhead:.1f} ms")
    if overhead < max(0.2, 0.1 * token_ms):
        return None
    summary = f"{overhead:.1f} ms a token outside llama.cpp"
    largest = max(outside, key=lambda name: outside[name], default="other")
    if profile and outside:
        shares = sorted(profile.shares.items(), key=lambda item: -item[1])
        evidence.append(
            f"{profile.tool}: {', '.join(f'{name} {share:.0%}' for name, share in shares if share >= 0.01)}"
        )
        if largest != "other":
            summary += f", {'most' if outside[largest] > sum(outside.values()) / 2 else 'much'} of it in {largest}"
    if profile and profile.hottest:
        evidence.append(f"the busiest function outside decoding is {profile.hottest}")
    suspicion = Suspicion(
        "likely", summary, evidence, Cost(generation=overhead / token_ms), advice=_ADVICE.get(largest, _GENERAL_ADVICE)
    )
    if 0 < case.run.slices < _LEAST_SLICES:
        suspicion.status, suspicion.settle = "possible", "more slices, from a larger --budget"
    return suspicion


def _by_total_time(case: Case) -> Suspicion | Lacks | None:
    timings = [timing for timing in case.facts.timings if timing.total_ms and timing.gen_ms and timing.gen_tokens]
    total, tokens = sum(timing.total_ms or 0 for timing in timings), sum(timing.gen_tokens or 0 for timing in timings)
    outside = total - sum(
        (timing.prompt_ms or 0) + (timing.gen_ms or 0) + (timing.sample_ms or 0) for timing in timings
    )
    if tokens < 8 or outside < max(0.12 * total, 1.5 * tokens, 200):
        return None
    known = case.about.source != "log" or bool(case.log.state_saved)
    if not known and (case.facts.host_app or case.log.maybe_interactive):
        return None
    if not known and not _loads_like_the_binding(case, timings[0]):
        return Lacks(f"{outside / total:.0%} of the total time is in no timer, and the log does not name its program")
    return Suspicion(
        "likely" if known else "possible",
        f"{outside / 1000:.1f} of {total / 1000:.1f} s pass outside llama.cpp, {outside / tokens:.1f} ms a token",
        [*case.quote("gen_tps")[:1], *case.log.total_time[:1]] or [f"total time: {total:.0f} ms"],
        stake=outside / total,
        seconds=outside / 1000,
        advice=_GENERAL_ADVICE,
        settle="`perfdoctor compare` profiles the binding; a slow reader of the stream leaves the same gap",
    )


def _loads_like_the_binding(case: Case, first: Timing) -> bool:
    """The binding restarts the timers for each request, so what it calls load time is its first prompt."""
    load = case.facts.load_ms
    return bool(load and first.prompt_ms and abs(load - first.prompt_ms) < 0.001 * load)


CAUSE = Cause(
    id="python-overhead",
    title="Python work between tokens",
    explanation="Between two calls into llama.cpp the binding samples, detokenizes, looks for stop strings and builds "
    "a chunk, and its server sends that. None of it is in the reported rate. A `LlamaCache` also copies the whole "
    "context after every request.",
    signs="Tokens that arrive more slowly than the engine's timer says; a `total time` far above the other timers "
    "together; `Llama.save_state` lines. A profile names the function.",
    look_alikes="An interactive session's total includes the wait for input. Some bindings print 0.00 ms for every "
    "timer.",
    remedy="Update the binding and drop the state cache; where each millisecond counts, use llama-server.",
    detect=detect,
    follows_from=("python-callback", "grammar-sampling", "top-k-disabled", "logprobs"),
)
