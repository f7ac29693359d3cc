"""How many tokens each kind of tokenizer makes of one word of small letters, given with its leading space."""

import math
from collections.abc import Callable, Container, Mapping
from itertools import pairwise


def by_merging(word: str, pieces: Container[str], rank: Callable[[str, str], float | None]) -> int:
    """SentencePiece and BPE: join the neighbours of the lowest rank until none has one. The rest is spelt in bytes."""
    parts = list(word)
    while ranked := [(found, at) for at, pair in enumerate(pairwise(parts)) if (found := rank(*pair)) is not None]:
        _, at = min(ranked)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return sum(1 if part in pieces else len(part.encode()) for part in parts)


def by_longest_piece(word: str, pieces: Container[str]) -> int:
    """WordPiece and RWKV: take the longest piece that fits, again and again. A word with a gap is one unknown token."""
    count = 0
    while word:
        length = next((length for length in range(len(word), 0, -1) if word[:length] in pieces), 0)
        if not length:
            return 1
        word = word[length:]
        count += 1
    return count


def by_best_score(word: str, scores: Mapping[str, float]) -> int:
    """Unigram: take the split whose scores have the greatest sum. A word with a gap is one unknown token."""
    best = [(0.0, 0)]  # for each beginning of the word, its score and its tokens
    for end in range(1, len(word) + 1):
        splits = [
            (score + scores[word[start:end]], count + 1)
            for start, (score, count) in enumerate(best)
            if word[start:end] in scores
        ]
        best.append(max(splits, default=(-math.inf, 0)))
    return best[-1][1] or 1
