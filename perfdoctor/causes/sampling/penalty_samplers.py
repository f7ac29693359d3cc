from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.builds import has_old_program_name
from perfdoctor.causes.evidence.sampler import chosen_on_a_fast_run, judged, top_k_is_off
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case

_NEUTRAL = {"repeat_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0, "dry_multiplier": 0.0}


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    active = {name: neutral for name, neutral in _NEUTRAL.items() if getattr(facts, name) not in (None, neutral)}
    costlier_suspect = facts.grammar or facts.n_probs or top_k_is_off(case)
    if not active or (costlier_suspect and not case.measured):
        return None
    setting = min(active, key=lambda name: facts.origin.get(name) not in ("flag", "request"))
    suspicion = Suspicion(
        "possible",
        f"{', '.join(f'{name} {getattr(facts, name):g}' for name in active)} adds a pass over the vocabulary",
        case.show(*active),
        changes=[Change(dict(active))],
        setting=setting,
        behaviour="repetition is no longer penalised",
    )
    # Nearly every command of 2023 has a penalty, and the small vocabularies of that time made one cheap.
    hint = chosen_on_a_fast_run(case, setting) and not has_old_program_name(facts)
    verdict = judged(case, suspicion, 1, hint=hint)
    # A penalty of 1.1 was long the default everywhere, so its presence says little of whose fault slow sampling is.
    if verdict and verdict.status == "likely" and (costlier_suspect or facts.origin.get(setting) in ("default", "log")):
        verdict.status, verdict.stake = "possible", min(verdict.weight, 0.15)
    return verdict


CAUSE = Cause(
    id="penalty-samplers",
    title="Repetition penalties slow sampling",
    explanation="Repeat, presence, frequency and DRY penalties come first in the sampler chain, so they look up every "
    "token of the vocabulary. That takes a millisecond or several, which shows on a fast GPU. "
    "`llama_cpp.server` turns one on by default, and many clients send their own.",
    signs="A repeat penalty other than 1, or another penalty other than 0, on a fast run or with slow sampling.",
    look_alikes="Neutral values are free, and a slow model hides the cost.",
    remedy="Set the repeat penalty to 1 and the others to 0, in the client too.",
    detect=detect,
    slows="generation",
)
