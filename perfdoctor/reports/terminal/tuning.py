"""A tuning as lines of a terminal."""

from collections.abc import Iterator

from perfdoctor.record.number import number
from perfdoctor.record.result import Result
from perfdoctor.reports import tuning as words
from perfdoctor.reports.phrases import effect_phrase, telling_effects
from perfdoctor.reports.terminal.findings import Detail, Line, command_lines, text_line


def tuning_lines(result: Result, detail: Detail) -> Iterator[Line]:
    tuned = result.tuning
    if not tuned or not any(run.slices for run in result.runs):
        return
    for fixed in result.fixed:
        effects = ", ".join(map(effect_phrase, telling_effects(fixed.effects, with_generation=True)))
        rate = f", about {number(fixed.gen_tps)} t/s" if fixed.gen_tps else ""
        yield text_line(f"Tuned{rate}. Measured afresh: {effects}:")
    if not tuned.proved:
        yield text_line("Your line:")
    yield from command_lines(tuned.command)
    yield from (text_line(step, indent=4) for step in (tuned.steps or "").splitlines())
    if tuned.candidate:
        yield text_line(words.candidate_heading(tuned))
        yield from command_lines(tuned.candidate)
    if tuned.changes:
        yield text_line(f"What each change gave, in {words.GOAL_NAMES[tuned.goal]}:")
    for share in tuned.changes:
        also = f". Also, {share.behaviour}." if share.behaviour else ""
        yield text_line(f"{share.change}: {words.share_phrase(tuned, share)}{also}", indent=4)
    if fits := f"{words.fill_sentence(tuned)} {words.memory_sentence(tuned)}".strip():
        yield text_line(fits, "yellow" if words.is_partly_filled(tuned) else "")
    yield text_line(words.search_sentence(tuned), "dim")
    if detail == Detail.ALL or (detail == Detail.USUAL and not tuned.changes):
        yield from (text_line(f"{each.change}: {words.outcome_of(tuned, each)}", "dim", 4) for each in tuned.tried)
