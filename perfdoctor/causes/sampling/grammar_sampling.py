from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.sampler import chosen_on_a_fast_run, judged
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case


def detect(case: Case) -> Suspicion | None:
    printed = case.log.grammar[:1]
    if not case.facts.grammar and not printed:
        return None
    # The binaries test only the token that they picked, and fall back to the whole vocabulary when it fails.
    binding = case.about.is_binding
    suspicion = Suspicion(
        "likely" if binding and case.measured else "possible",
        "a grammar, schema or JSON mode constrains every token",
        printed or case.show("grammar"),
        changes=[Change({"grammar": False})],
        advice="if the format must be enforced, simplify the grammar or use a recent llama-server",
        setting="grammar",
        behaviour="the output is no longer held to the grammar or schema",
    )
    return judged(case, suspicion, 15 if binding else 2, hint=binding or chosen_on_a_fast_run(case, "grammar"))


CAUSE = Cause(
    id="grammar-sampling",
    title="A grammar slows sampling",
    explanation="JSON mode, schemas and function calling become a grammar. The binding and older builds test every "
    "token of the vocabulary against it at each step, on one core. Recent binaries test the chosen token first, and "
    "seldom pay.",
    signs="A grammar, schema or `response_format` together with slow sampling, or with a loss that an experiment "
    "measures.",
    look_alikes="A grammar with a small sampling time costs nothing.",
    remedy="Simplify the grammar, use a recent llama-server, or validate the output afterwards.",
    detect=detect,
    slows="generation",
)
