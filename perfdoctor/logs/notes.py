"""What a log cannot tell, and what would."""

from perfdoctor.logs.rules import Signs
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Run
from perfdoctor.settings.descriptions import about

HANDFUL = {"prompt": 32, "generation": 16}  # tokens: below these, fixed costs outweigh the rate

_WHERE_LOADS_SHOW = {
    "ollama": "Add Ollama's server log (`journalctl -u ollama`, or server.log), from the load of the model on.",
    "lm-studio": "Turn on verbose logging in LM Studio's developer tab, and load the model again.",
    "koboldcpp": "Add koboldcpp's output from its start, without `--quiet`.",
    "llama-bench": "Run llama-bench with `-v` to show them.",
}
_USUALLY = "Add the log from its start; builds since May 2026 print the load only with `-lv 4` (`-lv 3` before that)."


def notes_on(runs: list[Run]) -> list[str]:
    notes = [f"{run.name}: {note}" for run in runs for note in _unreliable_rates(run.facts)]
    blind: dict[str, list[str]] = {}
    for run in runs:
        facts = run.facts
        if not facts.buffers and facts.origin.get("layers_offloaded") != "log" and not _before_buffers(facts):
            advice = _WHERE_LOADS_SHOW.get(facts.host_app or "") or about(facts.front_end).for_a_full_log
            if not advice and Signs(*(line.text for line in facts.said)).fork:
                advice = "Add the log from its start."
            blind.setdefault(advice or _USUALLY, []).append(run.name)
    for advice, names in blind.items():
        who = ", ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more"
        notes.append(f"{who}: no line says where the model was placed. {advice}")
    return notes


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
    return bool(Signs(*(line.text for line in facts.said)).sized_without_buffers)
