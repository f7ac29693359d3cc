"""Every cause, found by walking the family folders, so that a new cause is one new file."""

from difflib import get_close_matches
from functools import cache
from importlib import import_module
from pathlib import Path

from perfdoctor.causes.cause import Cause


@cache
def causes_by_family() -> dict[str, list[Cause]]:
    families: dict[str, list[Cause]] = {}
    for path in sorted(Path(__file__).parent.glob("[a-z]*/[a-z]*.py")):
        if (family := path.parent.name) != "evidence":
            families.setdefault(family, []).append(import_module(f"{__package__}.{family}.{path.stem}").CAUSE)
    return families


def all_causes() -> list[Cause]:
    return [cause for family in causes_by_family().values() for cause in family]


def cause_by_id(id: str) -> Cause | None:
    return next((cause for cause in all_causes() if cause.id == id), None)


def similar_ids(text: str) -> list[str]:
    """What a misspelt or partial id may have meant."""
    ids = [cause.id for cause in all_causes()]
    containing = [id for id in ids if len(text) > 2 and text in id]
    return (containing or get_close_matches(text[:60], ids, cutoff=0.7))[:4]
