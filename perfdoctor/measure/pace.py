"""How long a slice is, and how often it gets a new prompt, from the speed observed."""

from dataclasses import dataclass
from itertools import pairwise

from perfdoctor.analysis.figures.readings import GPU_WARMUP_TOKENS
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Answer

# A shared core can halve its speed from one tenth of a second to the next, and a pair must fall within one such spell.
SLICE_SECONDS = 0.02
# The first token is judged more loosely than generation, so a fast engine needs a new prompt only this often.
_PROMPT_EVERY_SECONDS = 0.15
# Ten gaps between tokens: the least in which a stall on every tenth token always falls.
LEAST_TOKENS = 11
WARMUP_TOKENS, FEWEST_TOKENS = 6, 3
# Some stalls come only every hundred tokens or so, and a process must work long enough for several.
_TOKENS_A_PROCESS, _LONGEST_FOR_THOSE = 512, 4.0
# On a slow engine a slice gets fewer tokens, so that it lasts at most this long and there is time for many pairs.
# Whole answers still show its stalls. A gate must miss no stall, so it waits longer.
LONGEST_SLICE, LONGEST_SLICE_OF_A_GATE = 1.5, 11.0


@dataclass
class Costs:
    token_seconds: float
    prompt_seconds: float
    idle_seconds: float  # what a request costs besides: for llama-cli, a whole load
    burst_tokens: int = 1
    round_seconds: float = 0.0  # where a slice is a round, whose length is not the schedule's to choose
    longest_slice: float = LONGEST_SLICE

    @property
    def seconds_a_process(self) -> float:
        return min(_TOKENS_A_PROCESS * self.token_seconds, _LONGEST_FOR_THOSE)

    @property
    def least_tokens(self) -> int:
        """The tokens of a short slice. It holds a few bursts, however long they take."""
        return max(self.tokens_in(self.longest_slice, LEAST_TOKENS), min(3 * self.burst_tokens, LEAST_TOKENS))

    def tokens_in(self, seconds: float, most: int) -> int:
        return max(FEWEST_TOKENS, min(most, int(seconds / self.token_seconds)))

    def slice_seconds(self, tokens: int, fresh: bool = True) -> float:
        if self.round_seconds and tokens:
            return self.round_seconds
        return self.idle_seconds + (self.prompt_seconds if fresh else 0.0) + tokens * self.token_seconds


@dataclass
class Pace:
    tokens: int
    fresh_every: int


def burst_tokens(answer: Answer) -> int:
    """How many tokens arrive together: a server may pack them into chunks, and a draft model yields several a step."""
    apart = sum(after - before > (answer.token_seconds or 0.0) / 10 for before, after in pairwise(answer.times))
    return max(1, round(answer.gen_tokens / (apart + 1)))


def pace_for(speeds: list[Costs], profile: Profile, seconds: float, on_gpu: bool = False) -> Pace:
    """`seconds` is all the time there is: a slow engine gets shorter slices rather than none."""
    if profile.in_rounds:
        return Pace(profile.gen_tokens, 1)
    a_token = sum(speed.token_seconds for speed in speeds)
    wanted_seconds = max(SLICE_SECONDS * len(speeds), sum(speed.idle_seconds for speed in speeds) / 2)
    # Some costs grow with the answer, so a profile of long answers gets long slices.
    wanted = max(wanted_seconds / a_token, profile.gen_tokens / 16)
    tokens = 10 * max(round(wanted / 10), *(speed.burst_tokens for speed in speeds)) + 1
    tokens += GPU_WARMUP_TOKENS if on_gpu else 0
    shortened = (speed.least_tokens for speed in speeds if speed.least_tokens < LEAST_TOKENS)
    affordable = min([int(seconds / 4 / a_token), *shortened])
    tokens = max(FEWEST_TOKENS, min(tokens, affordable, profile.gen_tokens))
    prompts = sum(max(2 * speed.prompt_seconds, _PROMPT_EVERY_SECONDS) for speed in speeds)
    return Pace(tokens, max(1, min(8, round(prompts / (tokens * a_token)))))
