from typing import Literal

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.activity import Stall
from perfdoctor.record.change import Change
from perfdoctor.record.wait import spoken
from perfdoctor.state.case import Case
from perfdoctor.state.traffic import MATTERS, activity_of, price, share_of, times

_LEAST_S = 5.0
_WHERE: dict[Stall, str] = {
    "launch": "between the choice of a slot and its start",
    "slot": "in a slot, outside the engine's timers",
    "host": "outside the load, the prompt and the generation",
}
_ADVICE: dict[Stall, str] = {
    "launch": "that stops the server from moving prompts between its slots and RAM, its only work at that point",
    "slot": "Look for swapping, a suspended machine, or a client that reads its stream slowly",
    "host": "Look for other requests that were ahead of it in the queue",
}


def detect(case: Case) -> Suspicion | None:
    activity = activity_of(case)
    if not activity or not activity.stalls:
        return None
    seconds = sum(each.seconds for each in activity.stalls.values())
    where = max(activity.stalls, key=lambda each: activity.stalls[each].seconds)
    share = share_of(activity, seconds)
    summary = f"{price(activity, seconds)} passed with no work, {times(activity.stalls[where].count)} {_WHERE[where]}"
    gap = f"({spoken(activity.longest_stall_s)} unexplained)"
    evidence = [*activity.stall_lines[:1], gap, *activity.stall_lines[1:]]
    if share < MATTERS or seconds < _LEAST_S:
        return Suspicion("harmless", summary, evidence, seconds=seconds)
    status: Literal["likely", "possible"] = "likely" if share >= 2 * MATTERS else "possible"
    found = Suspicion(status, summary, evidence, share, advice=_ADVICE[where], seconds=seconds)
    if where == "launch":
        found.changes = [Change({"--cache-ram": 0})]
        found.behaviour = "A conversation that has lost its slot is read again"
    return found


CAUSE = Cause(
    id="unexplained-wait",
    title="Time passes that no work accounts for",
    explanation="The stamps of a request's lines lie further apart than the engine's timers add up to. The rates look "
    "normal, and the user waits all the same.",
    signs="Seconds between `selected slot` and `processing task`, between the launch and the release beyond `total "
    "time`, or in Ollama's `total duration` beyond its parts. The evidence is the two lines around the longest gap.",
    look_alikes="Time between requests is idle time. A slot that works in company also waits for the others.",
    remedy="Before a launch, try `--cache-ram 0`. Elsewhere, watch the machine's memory and disk during the gap.",
    detect=detect,
    slows="stall",
)
