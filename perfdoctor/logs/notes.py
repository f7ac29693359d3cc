"""What a log cannot tell, and what would."""

from perfdoctor.logs.rules import signs_of
from perfdoctor.record.facts import Facts
from perfdoctor.record.number import listed
from perfdoctor.record.recording import Run
from perfdoctor.settings.descriptions import about
from perfdoctor.settings.hosts import host_of

HANDFUL = {"prompt": 32, "generation": 16}  # tokens: below these, fixed costs outweigh the rate
_FIRST_QUIET_BUILD = 9000


def notes_on(runs: list[Run]) -> list[str]:
    notes = [f"{run.name}: {note}" for run in runs for note in _unreliable_rates(run.facts)]
    blind: dict[str, list[str]] = {}
    for run in runs:
        facts = run.facts
        if not facts.buffers and facts.origin.get("layers_offloaded") != "log" and not _before_buffers(facts):
            blind.setdefault(how_to_log(facts), []).append(run.name)
    for advice, names in blind.items():
        who = listed(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more"
        notes.append(f"{who}: no line says where the model was placed. {advice}")
    return notes


def how_to_log(facts: Facts) -> str:
    """Return a sentence on how to get a log that shows this run's load, in the terms of its host or front end."""
    is_fork = bool(signs_of(facts).fork)
    if told := host_of(facts, is_fork).to_collect or about(facts.front_end).for_a_full_log:
        return told
    if facts.build and facts.build < _FIRST_QUIET_BUILD:
        return "Diagnose the log from its start."
    return f"Start {facts.front_end or 'it'} with `-lv 4`, and diagnose that log from its start."


def _unreliable_rates(facts: Facts) -> list[str]:
    longest = {
        "prompt": (facts.prompt_tps, max((each.prompt_tokens or 0 for each in facts.timings), default=0)),
        "generation": (facts.gen_tps, max((each.gen_tokens or 0 for each in facts.timings), default=0)),
    }
    return [
        f"the {part} rate is unreliable: it rests on {tokens} token{'s' * (tokens != 1)}. Time a few hundred."
        for part, (rate, tokens) in longest.items()
        if rate and 0 < tokens < HANDFUL[part]
    ]


def _before_buffers(facts: Facts) -> bool:
    """Builds of 2023 print no buffers at any verbosity."""
    return bool(signs_of(facts).sized_without_buffers)
