"""Jobs on real engines that end after a set amount of work, however fast or busy the machine is."""

import json
from unittest.mock import patch

from perfdoctor.measure.job import Job
from tests.cli.running import invoked
from tests.reports.schema import valid

AMPLE_BUDGET = 3600  # so that nothing is left out or cut short for want of time


def one_block():
    """Each stage gets no time of its own, and so ends with the block that is always measured."""
    measure = Job.measure
    return patch.object(Job, "measure", lambda job, *args, **options: measure(job, *args, **options | {"seconds": 0}))


def compared(*arguments):
    """Return the JSON of `perfdoctor compare`, without experiments."""
    with one_block():
        done = invoked("compare", *arguments, "--budget", AMPLE_BUDGET, "--no-experiments", "--json")
    return valid("compare", json.loads(done.stdout))
