"""Random text of an exact number of tokens.

A tokenizer splits text before each space, so a text's count is the sum of its words' counts, in any order.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from perfdoctor.record.scale import Stretch

_MARK_WORDS = 3
# From this many tokens before its end, a text takes only the phrases that let it come out even. No phrase is longer.
_HOME_STRAIGHT = 1024


class Phrase(NamedTuple):
    """Words whose tokens were counted together. Most phrases are one word."""

    words: tuple[str, ...]
    tokens: int


class Filler:
    def __init__(self, phrases: list[Phrase], ending: list[Phrase]) -> None:
        self._ending = ending
        self._pool = [phrase for phrase in phrases for _ in phrase.words]
        self._marks = [phrase for phrase in phrases if len(phrase.words) == 1] or phrases
        self._unfilled: list[int] = []  # by length, the tokens that are left over when the phrases fill it best
        costs = {phrase.tokens for phrase in phrases}
        for length in range(_HOME_STRAIGHT):
            self._unfilled.append(min([length, *(self._unfilled[length - cost] for cost in costs if cost <= length)]))

    def drawn(self, tokens: int, rng: random.Random) -> list[Phrase]:
        """Return random phrases of so many tokens. Two lengths drawn from one seed differ only near the end."""
        phrases = []
        while tokens > self._missed(tokens):
            words, cost = self._pool[int(rng.random() * len(self._pool))]
            if cost <= tokens and (tokens >= _HOME_STRAIGHT or self._missed(tokens - cost) == self._missed(tokens)):
                phrases.append(Phrase(words if len(words) == 1 else tuple(rng.sample(words, len(words))), cost))
                tokens -= cost
        return phrases

    def mark(self, serial: int, seed: int) -> list[Phrase]:
        """Return the serial written in words, least significant first, so that neighbours differ in the first word."""
        base = len(self._marks)
        number = serial + random.Random(seed).randrange(base)
        return [self._marks[number // base**place % base] for place in range(_MARK_WORDS)]

    def story(self, tokens: int, serial: int, seed: int) -> list[Phrase]:
        """Return the serial's mark, random words and the opening of a story: so many tokens, and at least one word.

        A short text gives up the story's opening from its first word on, and then the mark from its last.
        """
        mark = self.mark(serial, seed)
        fixed = mark + self._ending[::-1]
        left = [tokens - used for used in accumulate(phrase.tokens for phrase in fixed)]
        last = min(range(len(fixed)), key=lambda index: (self._missed(left[index]), -index))
        rng = random.Random(f"{seed} {serial}")
        if self._missed(left[last]) > self._missed(tokens) + 1 and (unmarked := self.drawn(tokens, rng)):
            return unmarked  # a text of a word or two, which the mark's first word does not fit
        middle = self.drawn(max(0, left[last]), rng)
        return mark[: last + 1] + middle + fixed[len(mark) : last + 1][::-1]

    def _missed(self, tokens: int) -> int:
        """Return how far the nearest text would be from this length."""
        if tokens < 0:
            return -tokens
        return self._unfilled[tokens] if tokens < _HOME_STRAIGHT else 0


def text_from(phrases: Iterable[Phrase]) -> str:
    # The first word gets its space too: without one, some words take more tokens and the count would vary.
    return "".join(f" {word}" for phrase in phrases for word in phrase.words)


def tokens_in(phrases: Iterable[Phrase]) -> int:
    return sum(phrase.tokens for phrase in phrases)


def phrases_of(words: Sequence[str], stretches: Iterable[Stretch]) -> Iterator[Phrase]:
    """Pair words with their counts. These may come from a stranger's recording, so senseless ones are passed over."""
    start = 0
    for count, tokens in stretches:
        stretch = tuple(words[start : start + max(0, count)])
        start += len(stretch)
        if tokens == count:
            yield from (Phrase((word,), 1) for word in stretch)
        elif stretch and 0 < tokens <= _HOME_STRAIGHT:
            yield Phrase(stretch, tokens)
