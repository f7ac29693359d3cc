from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.number import about, number
from perfdoctor.state.case import Case
from perfdoctor.state.shortfall import shortfall_of, what_figures_suggest
from perfdoctor.state.speed import expected_speed


def detect(case: Case) -> Suspicion | None:
    shortfall = shortfall_of(case)
    if not shortfall:
        return None
    return Suspicion(
        "likely" if shortfall.is_far else "possible",
        f"{shortfall.part} runs at {number(shortfall.rate)} t/s, where about {about(shortfall.expected)} is expected",
        [*what_figures_suggest(case), f"The expectation is for {expected_speed(case).basis}."],
        shortfall.cost,
        advice="None is known yet. Look at the load of the GPU and of each core while it generates",
        settle=None if case.measured else "`perfdoctor compare` on that machine, which samples both and tries changes",
    )


CAUSE = Cause(
    id="slower-than-expected",
    title="Slower than this hardware should be",
    explanation="The rate lies below the range that is predicted for this model, placement and hardware, and no other "
    "finding accounts for half of the slowdown. The evidence says what the figures suggest.",
    signs="A slow rate, often with fast prompts beside slow tokens, a rate that collapses with depth, or requests of "
    "one size that differ severalfold.",
    look_alikes="A rate a little below the range can be the prediction's own error, and is only `possible`.",
    remedy="Run `perfdoctor compare` on that machine.",
    detect=detect,
    is_last_resort=True,
)
