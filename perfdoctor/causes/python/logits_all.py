from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.change import Change
from perfdoctor.state.case import Case

_SHORT_PROMPT = 64


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    server = case.about.is_server and case.about.defaults.get("logits_all")
    if facts.logits_all is False or not (facts.logits_all or server):
        return None
    evidence = case.show("logits_all") or ["No line prints it, and llama_cpp.server has it on unless told otherwise."]
    if facts.n_probs:
        return Suspicion("harmless", "logits_all is on, and the logprobs that are requested need it", evidence)
    if facts.draft_model:
        return Suspicion("harmless", "logits_all is on, and the draft model needs it", evidence)
    # Without the command or the config, the default is only a guess.
    seen = facts.logits_all and (case.host or facts.command or facts.origin.get("logits_all") != "default")
    # Its cost grows with the prompt, so it cannot be what slows a logged run whose prompts are all short.
    lengths = [timing.prompt_tokens for timing in facts.timings if timing.prompt_tokens]
    is_idle = not case.measured and bool(lengths) and max(lengths) < _SHORT_PROMPT
    return Suspicion(
        "likely" if seen and not is_idle else "possible",
        f"logits_all is {'' if seen else 'probably '}on: the whole vocabulary is scored and copied for every token",
        evidence,
        stake=0.3 if case.measured else 0.15,
        changes=[Change({"logits_all": False})],
        setting="logits_all",
        behaviour="requests for logprobs are refused",
        settle=None if seen else "the server's command line or config file would show it",
    )


CAUSE = Cause(
    id="logits-all",
    title="The binding keeps the logits of every token",
    explanation="With `logits_all`, the output layer runs for each token of the prompt, not only the last, and Python "
    "copies every row into an array of context size by vocabulary. The first token comes late and memory grows; in "
    "older bindings generation slows too. It is the default of `llama_cpp.server`.",
    signs="No log line shows it: only the settings do.",
    look_alikes="Logprobs and draft models need it. The mlock warning and the embedding table on the CPU, which are "
    "in the same log, often take the blame.",
    remedy="Start the server with `--logits_all false`, or set that key for the model in its config file.",
    detect=detect,
    takes_memory=True,
)
