"""Where a user's time went. None is what the input cannot tell, never zero."""

from dataclasses import dataclass, field
from typing import Literal

from perfdoctor.record.activity import Activity

PARTS = ("load_s", "queue_s", "prompt_s", "reread_s", "generation_s", "unsplit_s", "unexplained_s")
Verdict = Literal["normal", "slow", "fast", "unknown"]


@dataclass
class Wait:
    requests: int | None = None
    loads: int | None = None
    load_s: float | None = None
    queue_s: float | None = None
    prompt_s: float | None = None
    reread_s: float | None = None  # prompt work that a kept cache would have saved; not part of prompt_s
    generation_s: float | None = None
    unsplit_s: float | None = None  # of requests whose host logs their length and not their parts
    unexplained_s: float | None = None  # between a request's lines, with no work to account for it

    @property
    def seconds(self) -> float:
        return sum(getattr(self, part) or 0.0 for part in PARTS)


@dataclass
class SpeedTest:
    """One length that llama-bench tested, in t/s."""

    part: Literal["prompt", "generation"]
    tokens: int
    rate: float
    verdict: Verdict
    low: float
    expected: float
    high: float


@dataclass
class Speed:
    """The t/s that this model should give on this hardware. Without a range, `basis` says why."""

    verdict: Verdict  # on generation
    basis: str
    low: float | None = None
    high: float | None = None
    cpu_only: bool = False
    expected: float | None = None
    prompt_verdict: Verdict = "unknown"
    prompt_low: float | None = None
    prompt_expected: float | None = None
    prompt_high: float | None = None
    tests: list[SpeedTest] = field(default_factory=list)

    @property
    def is_slow(self) -> bool:
        return self.is_slow_at("generation") or self.is_slow_at("prompt")

    def is_slow_at(self, part: str) -> bool:
        """Return whether generation or prompts are slow, at any of the lengths that were tested."""
        verdict = self.prompt_verdict if part == "prompt" else self.verdict
        return verdict == "slow" or any(test.part == part and test.verdict == "slow" for test in self.tests)


def wait_of(activity: Activity) -> Wait:
    prompts, generations = activity.prompts, activity.generations
    reread = sum((each.seconds for each in activity.sure_rereads.values()), 0.0)
    unsplit = activity.answers.seconds - prompts.seconds - generations.seconds
    return Wait(
        activity.requests or None,
        activity.loads.count or None,
        round(activity.loads.seconds, 3) or None,
        round(activity.queued.seconds, 3) if activity.placed or activity.queued.seconds else None,
        round(max(0.0, prompts.seconds - reread), 3) if prompts.count else None,
        round(reread, 3) if prompts.count and (activity.sized or reread) else None,
        round(generations.seconds, 3) if generations.count else None,
        round(max(0.0, unsplit), 3) if activity.answers.count else None,
        round(sum(each.seconds for each in activity.stalls.values()), 3) if activity.clocked else None,
    )


def summed(waits: list[Wait]) -> Wait:
    total = Wait()
    for name in vars(total):
        if known := [value for wait in waits if (value := getattr(wait, name)) is not None]:
            setattr(total, name, sum(known))
    return total


def spoken(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 120:
        return f"{seconds / 60:.{int(seconds < 600)}f} min"
    return f"{seconds:.{0 if seconds >= 10 or not seconds else 1 if seconds >= 0.1 else 2}f} s"
