"""Every rule and every sign has a line that gets through the whole reader, and that it then matches."""

from functools import cache
from pathlib import Path

from perfdoctor.logs.rules import Signs
from perfdoctor.logs.rules.rule import RULES
from perfdoctor.logs.rules.signs.sign import Sign
from tests.logs.samples import SAMPLES, runs_of

ENGINE = "llama_model_loader: Dumping metadata keys/values.\n\n"
LINES = (Path(__file__).parent / "examples.txt").read_text("utf-8").splitlines()
EXAMPLES = [line for line in LINES if line and not line.startswith("#")]
SIGNS = {name: sign for family in Signs.__mro__ for name, sign in vars(family).items() if isinstance(sign, Sign)}


def kept(log):
    return {line.text for run in runs_of(log) for line in run.facts.said}


@cache
def kept_of_examples():
    return {example: kept(ENGINE + example) - kept(ENGINE) for example in EXAMPLES}


@cache
def all_kept():
    return set().union(*map(kept, SAMPLES.values()), *kept_of_examples().values())


def test_every_sign_has_a_line():
    assert [name for name, sign in SIGNS.items() if not any(map(sign.regex.search, all_kept()))] == []


def test_every_rule_has_a_line():
    # A config is read, and then left out of the kept lines, since it may hold secrets.
    rules = [rule for rule in RULES if rule.words != "server_config"]
    assert [rule.pattern for rule in rules if not any(map(rule.regex.search, all_kept()))] == []


def test_every_example_is_read():
    readers = [*RULES, *SIGNS.values()]
    unread = [
        example
        for example, lines in kept_of_examples().items()
        if not any(reader.regex.search(line) for reader in readers for line in lines)
    ]
    assert unread == []
