"""What causes ask of a log, by name."""

from functools import lru_cache

from perfdoctor.logs.rules.signs.backends import Backends
from perfdoctor.logs.rules.signs.machine import Machine
from perfdoctor.logs.rules.signs.placement import Placement
from perfdoctor.logs.rules.signs.serving import Serving
from perfdoctor.logs.rules.signs.status import Status


class Signs(Backends, Placement, Machine, Serving, Status):
    """Each is a list in the log's order, and is looked for when it is first read."""


# Every run is asked again as the peer of every other, and a sweep has up to 100.
@lru_cache(maxsize=128)
def signs_in(lines: tuple[str, ...]) -> Signs:
    return Signs(*lines)
