import re

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.builds import upstream_build
from perfdoctor.record.change import Change
from perfdoctor.settings.dialects.ollama import runs_llama_server
from perfdoctor.state.case import Case
from perfdoctor.state.traffic import activity_of

_ENOUGH_TOKENS = 200
_USUAL_DRAFT = 4  # tokens
_METHOD = "--spec-type"
_FIRST_BUILD_WITH_HEADS = 9200  # roughly


def detect(case: Case) -> Suspicion | None:
    facts, log, activity = case.facts, case.log, activity_of(case)
    if any(drafts for (_, drafts), _ in log.draft_calls) or any(t.drafted for t in facts.timings):
        return None
    method = facts.other.get(_METHOD)
    asked = case.show("draft_model")[:1] + ([f"{_METHOD} {method}"] if method not in (None, "none") else [])
    if asked and log.drafting_off:
        summary = "Speculative decoding was asked for, and the server started without it"
        advice = "Update llama.cpp: this build cannot draft for this model" if log.drafting_refused else None
        changes = [] if advice else [Change({_METHOD: "draft-simple" if facts.draft_model else method})]
        return Suspicion("likely", summary, asked + log.drafting_off[:1], 0.3, changes, advice)
    # Filler text gives a lookup nothing to find.
    if activity is None:
        return None
    calls, line = max(((calls, line) for (calls, _), line in log.draft_calls), default=(0, ""))
    silent = asked and case.about.is_server and activity.generations.tokens >= _ENOUGH_TOKENS
    if calls >= _ENOUGH_TOKENS // 4 or silent:
        head = any(layers for layers, _ in log.draft_head)
        return Suspicion(
            "likely" if calls >= _ENOUGH_TOKENS else "possible",
            f"Speculative decoding is on, and drafted nothing in {calls or activity.generations.tokens} tokens",
            asked + [line] * bool(line),
            0.2,
            [Change({_METHOD: "draft-mtp"})] if head and method != "draft-mtp" else [],
            f"Lower --spec-draft-n-min to 0, or choose another {_METHOD}: n-gram drafts need text that repeats",
            settle=None if calls else "the lines after `total time` of a request, which count the drafts",
        )
    heads = [line for layers, line in log.draft_head if layers] + log.draft_head_ignored
    heads = heads or (case.show("model_path") if re.search(r"(?i)\bMTP\b", facts.model_path or "") else [])
    # Any drafting would have left its counts after an answer.
    shown = facts.command or (facts.buffers and activity.generations.tokens >= _ENOUGH_TOKENS)
    build = upstream_build(facts)
    able = build >= _FIRST_BUILD_WITH_HEADS if build else facts.command and log.since_fitting
    off = log.drafting_off or (shown and able and not asked and not log.fork)
    is_ollamas = case.app.schedules and runs_llama_server(facts)
    if heads and off and not log.drafting_refused and (is_ollamas or not facts.host_app):
        summary = "The model has its own head for drafting, and it is not used"
        changes = [Change({"--spec-draft-n-max": _USUAL_DRAFT} if is_ollamas else {_METHOD: "draft-mtp"})]
        behaviour = "The head and its cache take GPU memory"
        settle = "the same requests with drafting on"
        return Suspicion(
            "possible", summary, heads[:1] + log.drafting_off[:1], 0.3, changes, None, None, behaviour, settle
        )
    return None


CAUSE = Cause(
    id="speculation-unused",
    title="Speculative decoding drafts nothing",
    explanation="Drafting can make generation much faster, and fails without an error: the model's cache may not "
    "support it, a threshold may discard every draft, or a model's own draft head may never be turned on.",
    signs="`#gen drafts = 0` after hundreds of tokens; a draft model or `--spec-type` beside `no implementations "
    "specified` or `not supported by this context`; `nextn_predict_layers` with no `--spec-type draft-mtp`.",
    look_alikes="Every recent server prints `no implementations specified` when no drafting was asked for. Drafts "
    "that are made and rejected are spec-decoding.",
    remedy="Name the method with `--spec-type`, lower `--spec-draft-n-min`, and use a build that supports the model.",
    detect=detect,
    slows="generation",
)
