"""Commands as a user types them, run in this process, where the `least_work` fixture ends them early."""

import json

from tests.cli.running import invoked
from tests.reports.schema import valid

NO_DEADLINE = ["--budget", 86_400]


def result_of(command, *arguments):
    done = invoked(command, *arguments, "--json")
    assert done.exit_code == 0, done.output[-3000:]
    return valid(command, json.loads(done.stdout))


def compared(*arguments, experiments=False, profile="ci"):
    switch = [] if experiments else ["--no-experiments"]
    return result_of("compare", *arguments, "--profile", profile, *NO_DEADLINE, *switch)


def prompts_sent(server):
    return server.log.read_text().count('"/api/generate"')
