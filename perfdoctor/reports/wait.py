"""The parts of a wait, and the expected speed, as the terminal and the page both word them."""

from dataclasses import dataclass

from perfdoctor.record.number import about, number
from perfdoctor.record.result import Result, RunSummary
from perfdoctor.record.wait import PARTS

LABELS = dict(zip(PARTS, ("load", "queue", "prompt", "re-read", "generation", "unsplit", "unexplained"), strict=True))
_VERDICTS = {"normal": "is normal", "slow": "is slow", "fast": "is faster than expected"}


@dataclass
class Part:
    label: str
    seconds: float
    detail: str


def parts_of(result: Result) -> list[Part]:
    """Empty for a measurement, whose requests were perfdoctor's own."""
    wait = result.wait
    if any(run.ttft_ms for run in result.runs):
        return []
    details = {
        "load_s": _counted(wait.loads, "load"),
        "reread_s": "which a kept cache would have saved",
        "generation_s": _counted(wait.requests, "request"),
        "unexplained_s": "with no work logged",
        "unsplit_s": f"{_counted(wait.requests, 'request')}, timed only as a whole",
    }
    known = {part: seconds for part in PARTS if (seconds := getattr(wait, part))}
    if "generation_s" in known and known.get("unsplit_s", wait.seconds) < 0.05 * wait.seconds:
        del known["unsplit_s"]
    return [Part(LABELS[part], seconds, details.get(part, "")) for part, seconds in known.items()]


def speed_sentences(result: Result, most: int | None = None) -> list[str]:
    runs = [run for run in result.runs if run.speed and (run.speed.low or run.facts.gen_tps or run.facts.prompt_tps)]
    # What to collect stands in for the news that nothing can be expected.
    runs = [run for run in runs if (run.speed and run.speed.low) or not result.to_collect]
    runs = sorted(runs, key=lambda run: not (run.speed and run.speed.is_slow))
    said = {_speed(run): run.name for run in reversed(runs)}
    named = len(result.runs) > 1 and len(said) > 1
    return [f"{name}: {text}" if named else text for text, name in reversed(said.items())][:most]


def _speed(run: RunSummary) -> str:
    speed = run.speed
    assert speed is not None
    if not (speed.low and speed.expected and speed.high):
        return f"Whether the speed is normal cannot be told: {speed.basis}."
    expected = (
        f"about {about(speed.expected)} t/s ({about(speed.low)} to {about(speed.high)}) is expected, for {speed.basis}."
    )
    if speed.verdict == "unknown":
        sentences = [f"No rate of generation is logged that could be judged; {expected}"]
    else:
        sentences = [f"Generation {_VERDICTS[speed.verdict]} for this model and placement: {expected}"]
    if speed.prompt_verdict == "slow" and speed.prompt_expected:
        sentences.append(f"Prompts are slow: about {about(speed.prompt_expected)} t/s is expected.")
    judged = {"generation": speed.verdict, "prompt": speed.prompt_verdict}
    for test in [each for each in speed.tests if each.verdict == "slow" and judged[each.part] != "slow"][:2]:
        name = f"{'pp' if test.part == 'prompt' else 'tg'}{test.tokens}"
        sentences.append(f"{name} is slow: {number(test.rate)} t/s, where about {about(test.expected)} is expected.")
    return " ".join(sentences)


def _counted(count: int | None, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}" if count else ""
