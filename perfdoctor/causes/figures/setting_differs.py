from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.peers import Rate, alike, leads, same_model, set_apart_by
from perfdoctor.settings.dialects.values import as_word
from perfdoctor.state.case import Case

_MARGINS: dict[Rate, float] = {"gen_tps": 1.3, "prompt_tps": 1.5}


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    # A measurement tries each difference itself.
    if case.measured or facts.hiding_variables:
        return None
    peers = [peer for peer in case.peers if same_model(facts, peer.facts) and not peer.facts.hiding_variables]
    peers = [peer for peer in peers if alike(case, peer, "build", "commit", "other")]
    for rate, margin in _MARGINS.items():
        for lead in leads(case, peers, rate, margin):
            changes = set_apart_by(facts, lead.peer.facts, rate)
            if len(changes) != 1:
                continue
            [(name, value)] = (changes[0].settings | changes[0].env).items()
            difference = f"{name} {'unset' if value is None else as_word(value)}"
            summary = f"A run that differs only in {name} is {lead.theirs / lead.mine:.1f} times as fast"
            return Suspicion("likely", summary, [lead.line(difference)], lead.cost, changes)
    return None


CAUSE = Cause(
    id="setting-differs",
    title="A faster run differs in one setting",
    explanation="Two runs of one model on one build differ in a single setting or variable, and one is much faster. "
    "That names the setting, even where no other cause knows why it matters.",
    signs="Two logs, or two rows of llama-bench, with generation 1.3 times or prompts 1.5 times apart. In `compare`, "
    "an experiment that gives the slower run the faster one's value.",
    look_alikes="Runs that differ in several things, or in their depth, prove nothing about any one of them.",
    remedy="Use the faster run's value.",
    detect=detect,
    is_last_resort=True,
)
