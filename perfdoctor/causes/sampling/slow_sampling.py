from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.sampler import sampling_lines, sampling_ms, slow_sampling_stake
from perfdoctor.state.case import Case


def detect(case: Case) -> Suspicion | None:
    stake, sampling = slow_sampling_stake(case), sampling_ms(case)
    if not stake or not sampling:
        return None
    summary = f"sampling takes {sampling:.1f} ms a token"
    if rate := case.facts.gen_tps:
        summary += f", so {rate:.1f} t/s reported is at most {1000 / (sampling + 1000 / rate):.1f} delivered"
    known = case.facts.top_k is not None or case.facts.grammar is not None
    return Suspicion(
        "likely",
        summary,
        [*sampling_lines(case), *case.quote("gen_tps")[:1]],
        stake=stake,
        settle=None if known else "the command line or the request would show which sampler it is",
    )


CAUSE = Cause(
    id="slow-sampling",
    title="Sampling takes a large part of each token",
    explanation="After the model has scored every token, one CPU core picks the next while the GPU waits. llama-cli "
    "and the binding leave that time out of their eval rate, so the rate looks good and the text comes slowly.",
    signs="A `sample time` of over a millisecond a token that is also a good part of the `eval time`.",
    look_alikes="Up to about a millisecond is healthy. The newer timing line counts prompt tokens among its runs, and "
    "llama-server has no such line.",
    remedy="Look for a grammar or JSON mode, a top-k of 0, logprobs or a penalty, and try without it.",
    detect=detect,
    follows_from=("grammar-sampling", "top-k-disabled", "logprobs", "penalty-samplers"),
    slows="generation",
)
