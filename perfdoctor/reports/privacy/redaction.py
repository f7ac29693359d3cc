"""The copy of a recording that may be shown to strangers: the same figures and findings, and nothing of its owner.

Only what perfdoctor understands stays. Nothing is kept for looking harmless.
"""

import json
from dataclasses import replace

from perfdoctor.record.files import from_header_data, header_data
from perfdoctor.record.recording import Recording
from perfdoctor.record.scrub import REDACTED, data_without_secrets, without_secrets
from perfdoctor.reports.privacy.aliases import Aliases
from perfdoctor.reports.privacy.fields import Fields
from perfdoctor.reports.privacy.imitations import without_imitated_facts


def private(recording: Recording) -> tuple[Recording, list[str]]:
    """The private copy, and a line for each kind of thing that was removed."""
    data = data_without_secrets(header_data(recording))
    header, text = from_header_data(data), json.dumps(data)
    prompt = (header.profile and header.profile.prompt) or ""
    in_place = replace(header, runs=[without_imitated_facts(run, prompt) for run in header.runs])
    aliases = Aliases(text)
    fields = Fields(in_place, aliases)
    shown = fields.shown(in_place)

    removed = [f"keys, tokens and passwords (shown as {REDACTED})"] if REDACTED in text else []
    removed += aliases.summary()
    # A log's reader has already left out the lines that are no engine's.
    if fields.lines.has_removed or in_place != header or recording.kind == "logs":
        removed.append("prompts, answers, and all else in the logs that perfdoctor does not read")
    return _with_data_of(recording, shown), removed


def private_text(text: str, recording: Recording | None = None) -> str:
    """One of perfdoctor's messages, without what it quotes."""
    return Fields(recording or Recording(), Aliases(text)).sentences.shown(without_secrets(text))


def _with_data_of(original: Recording, header: Recording) -> Recording:
    """The slices and samples of `original`, under the names that its runs have in `header`."""
    names: dict[str | None, str] = {}
    for old, new in zip(original.runs, header.runs, strict=True):
        while new.name in names.values():  # they differed only in a secret
            new.name += "+"
        names[old.name] = new.name
    slices = [each if names[each.run] == each.run else replace(each, run=names[each.run]) for each in original.slices]
    samples = [
        each if names.get(each.run) == each.run else replace(each, run=names.get(each.run)) for each in original.samples
    ]
    return replace(header, slices=slices, samples=samples)
