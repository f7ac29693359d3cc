"""Whether both sides ran, and did the same work. Being quick at less work is no pass."""

import math

from perfdoctor.analysis.same_work import Work, work_of
from perfdoctor.record.errors import STAYED_BUSY
from perfdoctor.record.gate import BASELINE, CANDIDATE, Check
from perfdoctor.record.recording import Recording, Slice

FULL_ANSWER_TRIES = 3
# In standard deviations. It is looked at after every block, and must add next to nothing to the false alarms.
_SURELY_MORE_OFTEN = 4.0


def check_ran(recording: Recording, name: str) -> Check:
    run = recording.run(name)
    if run.status == "ok":
        return Check(name, "passed", "ran")
    if run.status == "skipped":
        return Check(name, "inconclusive", f"not measured: {run.reason}")
    answered = any(piece.run == name for piece in recording.slices)
    busy = STAYED_BUSY in (run.reason or "")  # other people's traffic is no fault of the candidate
    if name == CANDIDATE and answered and not busy and recording.run(BASELINE).status == "ok":
        return Check(name, "regression", f"failed while working: {run.reason}")
    return Check(name, "error", f"could not run: {run.reason}")


def check_work(recording: Recording) -> Check:
    theirs, ours = (work_of(recording, name) for name in (BASELINE, CANDIDATE))
    if not theirs or not ours:
        return Check("work", "inconclusive", "a side has no timed slice")
    found = [_answers(ours, theirs), _prompts(recording, ours, theirs), _full_answers(recording)]
    doubts = sorted((check for check in found if check), key=lambda check: check.outcome != "regression")
    return doubts[0] if doubts else Check("work", "passed", "the candidate did no less than the baseline")


def _answers(ours: Work, theirs: Work) -> Check | None:
    if not ours.gave_less(theirs):
        return None
    pooled = (ours.short + theirs.short) / (ours.answers + theirs.answers)
    error = math.sqrt(pooled * (1 - pooled) * (1 / ours.answers + 1 / theirs.answers))
    more_often = ours.short / ours.answers - theirs.short / theirs.answers > _SURELY_MORE_OFTEN * error
    always = ours.short == ours.answers >= 5 and ours.delivered < 0.8 * theirs.delivered
    detail = (
        f"the candidate gave {ours.delivered:.0%} of the tokens asked for and the baseline {theirs.delivered:.0%}; "
        f"{ours.short} of its {ours.answers} answers ended early"
    )
    return Check("work", "regression" if more_often or always else "inconclusive", detail)


def _prompts(recording: Recording, ours: Work, theirs: Work) -> Check | None:
    if not ours.fresh and theirs.fresh >= 3:
        return Check("work", "regression", "the candidate took every new prompt from a cache")
    # Another front end may leave out a chat template that the baseline adds.
    if ours.read_less(theirs, 2 if recording.run(CANDIDATE).engine == recording.run(BASELINE).engine else 100):
        detail = (
            f"the candidate read {ours.prompt_tokens:.0f} prompt tokens and the baseline {theirs.prompt_tokens:.0f}"
        )
        return Check("work", "regression", detail)
    return None


def _full_answers(recording: Recording) -> Check | None:
    """A cap on the answer's length can lie above a slice's. Unlike a natural end, it falls at the same token."""
    ours, theirs = (recording.slices_of(name, kind="full") for name in (CANDIDATE, BASELINE))
    lengths = [piece.answer.gen_tokens for piece in ours]
    usual = max((piece.answer.gen_tokens for piece in theirs), default=0)
    if not ours or any(p.answer.gen_tokens >= 0.9 * min(p.asked_tokens, usual) for p in ours):
        return None
    detail = f"the candidate's full answer ended at {max(lengths)} tokens and the baseline's at {usual}"
    if len(ours) < FULL_ANSWER_TRIES:
        return Check("work", "inconclusive", detail)
    return Check("work", "regression", f"{detail}, {len(ours)} times") if max(lengths) - min(lengths) <= 1 else None


def full_answer_to_retry(recording: Recording) -> Slice | None:
    doubt = _full_answers(recording)
    return recording.slices_of(CANDIDATE, kind="full")[-1] if doubt and doubt.outcome == "inconclusive" else None
