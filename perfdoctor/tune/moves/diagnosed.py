"""The fixes that the diagnosis of the user's line names, as moves."""

from collections.abc import Iterator

from perfdoctor.causes.catalogue import cause_by_id
from perfdoctor.record.finding import Finding
from perfdoctor.tune.knobs import GUARDED, TUNED
from perfdoctor.tune.moves.move import Move, Part

_PARTS: dict[str, Part] = {"prompt": "prompt", "generation": "generation"}


def diagnosed_moves(findings: list[Finding], proposed: list[Move]) -> Iterator[Move]:
    """Yield a move for each likely finding, costliest first.

    Where the search has a move of its own for the setting, that one is taken, since it is sized to the memory.
    """
    for finding in sorted(findings, key=lambda each: -each.weight):
        cause = cause_by_id(finding.cause)
        if finding.status != "likely" or not finding.changes or not cause or cause.proof != "gain":
            continue
        change = finding.changes[0]
        knobs = [knob for knob, keys in (TUNED | GUARDED).items() if change.touched & set(keys)]
        if change.env or change.wrapper is not None or not knobs:
            continue
        part = _PARTS.get(cause.slows, "both")
        own = Move(knobs[0], repr(change), None, change, finding.weight, part, behaviour=finding.behaviour)
        yield next((move for move in proposed if move.knob in knobs), own)
