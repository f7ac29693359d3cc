"""Facts that a prompt or an answer put into a recording, by looking like an engine's lines."""

from dataclasses import replace

from perfdoctor.logs.read import facts_from_text
from perfdoctor.logs.text.frames import frame_end
from perfdoctor.logs.text.plain import without_controls
from perfdoctor.logs.text.user_text import without_user_text
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Run


def without_imitated_facts(run: Run, prompt: str) -> Run:
    """Return the run without the lines of its log that lie in a prompt or an answer, and what was read from them.

    Today's reader skips most of those lines. A stored recording may be older than that, and only here is the prompt
    itself at hand.
    """
    log = without_controls(run.log)
    of_the_prompt = _messages(prompt)
    kept = "\n".join(line for line in without_user_text(log).split("\n") if line.strip() not in of_the_prompt)
    imitated = (_messages(log) | of_the_prompt) - _messages(kept)
    facts = run.facts
    misread = [name for name, lines in facts.quotes.items() if hasattr(facts, name) and imitated.intersection(lines)]
    said = [line for line in facts.said if line.text not in imitated]
    last_lines = [line for line in run.last_lines if not _messages(line) & imitated]
    facts = replace(facts, said=said)
    if misread:
        facts = _with_values_of(facts_from_text(kept), facts, misread)
    return replace(run, facts=facts, log=kept, last_lines=last_lines)


def _messages(text: str) -> set[str]:
    """Return each line as it was printed, and as the facts quote it."""
    lines = set(filter(None, map(str.strip, text.split("\n"))))
    return lines | {" ".join(line[frame_end(line) :].split()) for line in lines} - {""}


def _with_values_of(read_again: Facts, facts: Facts, names: list[str]) -> Facts:
    quotes = facts.quotes | {name: read_again.quotes.get(name, []) for name in names}
    return replace(facts, **{name: getattr(read_again, name) for name in names}, quotes=quotes)
