"""Reads the timing lines that an engine prints after one request."""

import re
from dataclasses import dataclass

from perfdoctor.engines.chunks import rate
from perfdoctor.record.recording import Answer

_LINE = re.compile(r"(prompt )?eval time = +(\d+[.,]\d+) ms / +(\d+) (tokens|runs)")
_WHOLE_PROMPT = re.compile(r"(?:task\.n_tokens|n_prompt_tokens) = (\d+)")
_HELD_AT_END = re.compile(r"stop processing: n_(?:tokens|past) = (\d+)")
_PREFIX_HIT = re.compile(r"(\d+) prefix-match hit|session file matches (\d+) /")


@dataclass
class Timers:
    evaluated: int | None = None  # prompt tokens that were not cached
    prompt_ms: float | None = None
    counted: int | None = None  # the steps that `gen_ms` holds. A server's count of tokens is one more.
    gen_ms: float | None = None
    generated: int | None = None
    prompt_tokens: int | None = None

    def fill(self, answer: Answer) -> Answer:
        if self.prompt_tokens is not None and self.evaluated is not None:
            answer.prompt_tokens = self.prompt_tokens
            answer.cached_tokens = max(0, self.prompt_tokens - self.evaluated)
        answer.reported_prompt_tps = rate(self.evaluated, self.prompt_ms)
        answer.reported_gen_tps = rate(self.counted, self.gen_ms)
        return answer


def timers_in(log: str) -> Timers:
    timers = Timers()
    for prompt, milliseconds, count, unit in _LINE.findall(log):
        spent = float(milliseconds.replace(",", "."))
        if prompt:
            timers.evaluated, timers.prompt_ms = int(count), spent
        else:
            # The last token is sampled and never evaluated. A prompt of one token counts as a run, and takes no time.
            timers.counted, timers.gen_ms = int(count) - (unit == "tokens"), spent
            timers.generated = int(count) + (unit == "runs" and timers.evaluated != 1)
    if whole := _WHOLE_PROMPT.search(log):
        timers.prompt_tokens = int(whole[1])
    elif (held := _HELD_AT_END.search(log)) and timers.generated:
        timers.prompt_tokens = int(held[1]) - timers.generated + 1
    elif timers.evaluated is not None:
        hit = _PREFIX_HIT.search(log)
        timers.prompt_tokens = timers.evaluated + (int(hit[1] or hit[2]) if hit else 0)
    return timers
