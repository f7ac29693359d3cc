"""What causes ask of a log, by name."""

from functools import lru_cache

from perfdoctor.logs.rules.signs.backends import Backends
from perfdoctor.logs.rules.signs.machine import Machine
from perfdoctor.logs.rules.signs.placement import Placement
from perfdoctor.logs.rules.signs.serving import Serving
from perfdoctor.logs.rules.signs.status import Status
from perfdoctor.record.facts import Facts


class Signs(Backends, Placement, Machine, Serving, Status):
    """Each is a list in the log's order, and is looked for when it is first read."""


def signs_of(facts: Facts) -> Signs:
    """Return the signs in the lines that were kept of a run's log."""
    return _signs_in(tuple(line.text for line in facts.said))


# Every run is asked again as the peer of every other, and a sweep has up to 100.
@lru_cache(maxsize=128)
def _signs_in(lines: tuple[str, ...]) -> Signs:
    return Signs(*lines)
