"""A prompt as long as the context. Some memory is taken only then, and a line that loads can still fail on it."""

from dataclasses import replace

from perfdoctor.engines.process.failure import CONTEXT_TOO_SMALL
from perfdoctor.measure.job import Job
from perfdoctor.measure.pace import FEWEST_TOKENS
from perfdoctor.record.errors import EngineError
from perfdoctor.record.profile import Profile
from perfdoctor.record.tuning import Attempt
from perfdoctor.workloads.prompts import prompt_for

_FIRST_WORDS, _GROWTH = 256, 4
_LEFT_FOR_THE_ANSWER = 0.02
# Each token attends to all before it, so the next stretch is slower than the last.
_SLOWER = 2.0


def fill(job: Job, attempt: Attempt, seconds: float) -> None:
    """Ever longer prompts with one beginning, which show how words become tokens and how much time is needed."""
    name, context, ends = attempt.trial, attempt.context or 0, job.remaining() - seconds
    target = context - max(2 * FEWEST_TOKENS, round(_LEFT_FOR_THE_ANSWER * context))
    request = replace(job.slicer.request(name, 0, FEWEST_TOKENS), chat=False, messages=[])
    words, done = min(_FIRST_WORDS, target // 2), 0
    try:
        if words > 0 and name not in job.fleet.loaded:
            job.fleet.stop_all()
            job.fleet.start(name, attempt.stage, request)
        while words > 0:
            job.progress.detail(f"{done:,} of {context:,} tokens")
            began, prompt = job.remaining(), prompt_for(Profile(depth=words, prompt_tokens=1), 0, job.recording.seed)
            answer, _ = job.fleet.ask(name, replace(request, prompt=prompt))
            tokens = answer.prompt_tokens or words
            if tokens <= done:  # the engine has cut it
                break
            rate = (tokens - done) / max(began - job.remaining(), 1e-3)
            done, wanted = tokens, min(target, _GROWTH * tokens, tokens + (job.remaining() - ends) * rate / _SLOWER)
            words = int(words * wanted / done) if wanted > 1.03 * done else 0
    except EngineError as error:
        if str(error) == CONTEXT_TOO_SMALL:
            # Refusing what does not fit is sound.
            job.fleet.stop(name)
        else:
            job.fleet.fail(name, error)
            attempt.failure = f"on a prompt of about {words:,} tokens {error}"
    attempt.tokens = max(done, attempt.tokens or 0)


def seconds_to_fill(job: Job, name: str, context: int, prompt_tokens: int) -> float:
    speed = job.slicer.speeds.get(name)
    return _SLOWER * context * speed.prompt_seconds / prompt_tokens if speed else 0.0
