"""Every kind of message that gives a fact, one file for each subject or host."""

import re
from functools import cache

from perfdoctor.logs.rules import (
    batched_bench,
    bench,
    devices,
    features,
    koboldcpp,
    labels,
    lm_studio,
    model,
    ollama,
    other_hosts,
    placement,
    program,
    settings,
    timings,
)
from perfdoctor.logs.rules.ollama import UNDER_OLLAMA
from perfdoctor.logs.rules.program import COMMAND
from perfdoctor.logs.rules.rule import RULES, Rule
from perfdoctor.logs.rules.serving import llama_swap, slots
from perfdoctor.logs.rules.serving import ollama as ollama_serving
from perfdoctor.logs.rules.signs import Signs, signs_of

__all__ = ["COMMAND", "HOSTS", "SUBJECTS", "UNDER_OLLAMA", "Signs", "rules_for", "signs_of", "vocabulary"]

SUBJECTS = (program, features, devices, model, placement, settings, timings, slots, bench, batched_bench, labels)
HOSTS = (ollama, ollama_serving, koboldcpp, lm_studio, llama_swap, other_hosts)

_BY_WORD: dict[bytes, list[Rule]] = {}
for _rule in RULES:
    for _word in _rule.words.encode().split():
        _BY_WORD.setdefault(_word, []).append(_rule)
_WORDS = frozenset(_BY_WORD)


@cache
def vocabulary() -> frozenset[str]:
    """The words that the rules look for."""
    return frozenset(word for rule in RULES for word in re.findall(r"(?<!\\)\b[A-Za-z_]{2,40}", rule.pattern))


def rules_for(words: list[bytes]) -> list[Rule]:
    """The rules worth trying on a message with these words."""
    return list(dict.fromkeys(rule for word in sorted(_WORDS.intersection(words)) for rule in _BY_WORD[word]))
