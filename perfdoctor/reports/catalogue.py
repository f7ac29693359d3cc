"""The catalogue of causes as text, JSON and the docs page. `python -m perfdoctor.reports.catalogue` prints the page."""

import textwrap

from perfdoctor.causes.catalogue import causes_by_family
from perfdoctor.causes.cause import Cause
from perfdoctor.reports.json_keys import Explanation

REGENERATE = "python -m perfdoctor.reports.catalogue > docs/causes.md"

_INTRODUCTION = f"""# Causes

A cause is a known reason for slowness. perfdoctor puts each one to every run, whether it is a live engine or a pasted
log. `perfdoctor explain` lists them in the terminal, and `perfdoctor explain CAUSE` prints one.

| Status of a finding | Meaning |
|---|---|
| confirmed | An experiment changed this one thing, and the run got faster. |
| likely | The evidence shows the condition, and it normally costs speed. |
| possible | A hint. The finding says what would settle it. |
| ruled-out | An experiment bounded the effect below what matters. |
| harmless | Something that looks alarming and costs nothing. |

Confirmed findings come first, then likely and possible ones by the share of the speed that they are expected to take.
Until an experiment measures it, that share is an estimate. A finding that follows from another is listed under it. A
cause that cannot be judged is listed as unchecked, with what is missing.

The rules for hardware (GPUs, several sockets, hybrid and ARM CPUs, Macs) are tested on logs and on described machines;
[platforms.md](platforms.md) says what has run on real hardware.

This page is generated from the files under `perfdoctor/causes/`:

```sh
{REGENERATE}
```
"""

# Findings carry this id, though it has no file: only an experiment can find it.
SETTING_DIFFERS = Cause(
    id="setting-differs",
    title="Another setting that differs between the runs",
    explanation="A setting in which a slower run differs from a faster one is a suspect, even where no known cause "
    "names it. `compare` gives the slower run the faster one's value, and measures again.",
    signs="Only that experiment.",
    look_alikes="Most settings that differ cost nothing, and are ruled out.",
    remedy="Take the faster run's value, unless the finding says that it changes something that you rely on.",
    detect=lambda case: None,
)


def cause_as_json(cause: Cause) -> dict[str, object]:
    return dict(explanation(cause))


def explanation(cause: Cause) -> Explanation:
    return Explanation(
        id=cause.id,
        family=next((family for family, causes in causes_by_family().items() if cause in causes), None),
        title=cause.title,
        explanation=cause.explanation,
        signs=cause.signs,
        look_alikes=cause.look_alikes,
        remedy=cause.remedy,
        follows_from=list(cause.follows_from),
    )


def cause_as_text(cause: Cause, width: int) -> str:
    parts = [_wrap(f"{cause.id}: {cause.title}", width), _wrap(cause.explanation, width)]
    parts += [f"{heading}\n{_wrap(text, width, '  ', '  ')}" for heading, text in _sections(cause)]
    if cause.follows_from:
        parts.append(f"Can follow from\n{_wrap(', '.join(cause.follows_from), width, '  ', '  ')}")
    return "\n\n".join(parts)


def list_as_text(width: int) -> str:
    families = causes_by_family()
    column = max(len(cause.id) for causes in families.values() for cause in causes) + 4
    parts = [
        "\n".join(
            [family, *(_wrap(cause.title, width, f"  {cause.id}".ljust(column), " " * column) for cause in causes)]
        )
        for family, causes in families.items()
    ]
    return "\n\n".join([*parts, _wrap("`perfdoctor explain CAUSE` prints one in full.", width)])


def docs_page() -> str:
    families = causes_by_family()
    rows = [
        f"| {family} | [{cause.id}](#{cause.id}) | {cause.title} |"
        for family, causes in families.items()
        for cause in causes
    ]
    parts = [_INTRODUCTION.rstrip(), "\n".join(["| Family | Cause | In short |", "|---|---|---|", *rows])]
    for family, causes in families.items():
        parts.append(f"## {'GPU' if family == 'gpu' else family.capitalize()}")
        for cause in causes:
            items = [f"- **{heading}:** {text}" for heading, text in _sections(cause)]
            if cause.follows_from:
                items.append(f"- **Can follow from:** {', '.join(f'[{id}](#{id})' for id in cause.follows_from)}")
            parts += [f"### {cause.id}", f"**{cause.title}.** {cause.explanation}", "\n".join(items)]
    return "\n\n".join(parts) + "\n"


def _sections(cause: Cause) -> list[tuple[str, str]]:
    return [("Signs", cause.signs), ("Look-alikes", cause.look_alikes), ("Remedy", cause.remedy)]


def _wrap(text: str, width: int, first: str = "", later: str = "") -> str:
    # Flags and ids hold hyphens, and must stay whole to be copied.
    return textwrap.fill(
        text, width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False, break_long_words=False
    )


if __name__ == "__main__":
    print(docs_page(), end="")
