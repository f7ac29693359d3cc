"""Finds a scale: from the vocabulary in the model's file, or else from the counts that its engine states."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, groupby

from perfdoctor.probes.model.vocabulary import token_counts
from perfdoctor.record.scale import Scale, Stretch
from perfdoctor.workloads.filler import phrases_of, text_from, tokens_in
from perfdoctor.workloads.prompts import ENDING, FILLER, WORDS, filler_of

# Is given a text, or the messages of a conversation, and returns the tokens that the engine read.
Count = Callable[[list[str]], int | None]

_SHORTEST_PROBE, _LONGEST_PROBE = 32, 512  # bytes
_LONG_PROBES = 3
_SHORT_PROBES = (1, 1, 1, 2, 4, 8)  # words. Where a word takes several tokens, these make a text come out even.


class _Unstated(Exception):
    """The engine gives no count, or one that does not grow with the text."""


def scale_from_file(path: str) -> Scale | None:
    if (counts := token_counts(path, WORDS)) is None:
        return None
    filler, ending = (_joined((1, counts.words[word]) for word in words) for words in (FILLER, ENDING))
    return Scale(filler, ending, counts.added)


def scale_from_engine(count: Count, asked_tokens: int) -> Scale | None:
    """Ask seven short questions, or about twice that if words take several tokens. Return None if it states no counts.

    No question has more bytes than the prompt that was asked for has tokens, so each fits wherever that prompt does.
    """
    try:
        return _probed(count, max(_SHORTEST_PROBE, min(asked_tokens, _LONGEST_PROBE)))
    except _Unstated:
        return None


def tokens_a_turn(count: Count, scale: Scale) -> int:
    """Return the tokens that the chat template puts around one more answer and one more message."""
    first, second, third = ([phrase] for phrase in filler_of(scale).mark(0, 0))
    short = count([text_from(second)])
    long = count([text_from(first), text_from(second), text_from(third)])
    return max(0, long - short - tokens_in(first + third)) if short and long else 0


def count_alike(scale: Scale, other: Scale) -> bool:
    """Whether two scales give the same count for each stretch of the filler that both of them can count."""
    ours, theirs = _running_counts(scale), _running_counts(other)
    return all(ours[words] == theirs[words] for words in ours.keys() & theirs.keys())


def _running_counts(scale: Scale) -> dict[int, int]:
    """Return the tokens in the first so many words of the filler, wherever a phrase ends."""
    phrases = list(phrases_of(FILLER, scale.filler))
    words = accumulate(len(phrase.words) for phrase in phrases)
    return dict(zip(words, accumulate(phrase.tokens for phrase in phrases), strict=True))


def _probed(count: Count, most_bytes: int) -> Scale:
    def stated(words: Sequence[str]) -> int:
        if not (tokens := count(["".join(f" {word}" for word in words)])):
            raise _Unstated
        return tokens

    # No text begins like the one before it, since some engines leave what they had cached out of their count.
    first, second, both = stated(FILLER[:1]), stated(FILLER[1:2]), stated(FILLER[:2])
    added = max(0, first + second - both)

    def stretch(words: Sequence[str]) -> Stretch:
        tokens = stated(words) - added
        if tokens <= 0 and len(words) > 1:
            raise _Unstated
        return len(words), max(1, tokens)

    filler = [(1, max(1, first - added)), (1, max(1, second - added))]
    for words in _pieces_of(FILLER[2 : -sum(_SHORT_PROBES)], most_bytes)[:_LONG_PROBES]:
        filler.append(stretch(words))
    if any(words != tokens for words, tokens in filler):
        for size in _SHORT_PROBES:
            counted = sum(words for words, _ in filler)
            filler.append(stretch(_pieces_of(FILLER[counted : counted + size], most_bytes)[0]))
    ending = [stretch(words) for words in _pieces_of(ENDING, most_bytes)]
    return Scale(_joined(filler), _joined(ending), added)


def _pieces_of(words: Sequence[str], most_bytes: int) -> list[Sequence[str]]:
    """Cut a list of words into pieces of at most so many bytes."""
    pieces = []
    while words:
        fitting = sum(size <= most_bytes for size in accumulate(len(word) + 1 for word in words))
        pieces.append(words[:fitting])
        words = words[fitting:]
    return pieces


def _joined(stretches: Iterable[Stretch]) -> tuple[Stretch, ...]:
    """Join the neighbours in which every word is one token. For most models that leaves one stretch."""
    joined: list[Stretch] = []
    for one_each, group in groupby(stretches, key=lambda stretch: stretch[0] == stretch[1]):
        if one_each:
            words = sum(words for words, _ in group)
            joined.append((words, words))
        else:
            joined += group
    return tuple(joined)
