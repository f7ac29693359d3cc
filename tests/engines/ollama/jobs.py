"""Commands as a user types them, run in this process, where the `least_work` fixture ends them early."""

from tests.least_work import NO_DEADLINE, result_of


def compared(*arguments, experiments=False, profile="ci"):
    switch = [] if experiments else ["--no-experiments"]
    return result_of("compare", *arguments, "--profile", profile, *NO_DEADLINE, *switch)


def prompts_sent(server):
    return server.log.read_text().count('"/api/generate"')
