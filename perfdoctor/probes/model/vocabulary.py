"""Counts the tokens of a few words from the vocabulary in a model's file, with no engine and no load."""

import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from perfdoctor.probes.model.gguf_header import HeaderError, numbers_in, parse_header, places_of
from perfdoctor.probes.model.tokenizers import by_best_score, by_longest_piece, by_merging

_KEYS = "tokenizer.ggml."
# How a vocabulary writes a space.
_SENTENCE_PIECE_SPACE, _BYTE_LEVEL_SPACE = "▁", "Ġ"
# The kinds of BPE that look a whole word up before they merge.
_WHOLE_WORDS_FIRST = {"llama3", "llama-v3", "llama-bpe", "falcon3", "falcon-h1", "lfm2", "tekken", "pixtral", "glm4"}


@dataclass
class TokenCounts:
    words: dict[str, int]  # each after a space
    added: int  # by the tokenizer, to any text that begins with a space


def token_counts(path: str, words: Sequence[str]) -> TokenCounts | None:
    """Return None if the file cannot be read, or its kind of tokenizer is not known here. Words are small letters."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            header = parse_header(data).values
            values = {key.removeprefix(_KEYS): value for key, value in header.items() if key.startswith(_KEYS)}
            return _Vocabulary(values, data, words).counts()
    except (OSError, ValueError, HeaderError):
        return None


class _Vocabulary:
    """The pieces of a vocabulary that occur in the words."""

    def __init__(self, values: dict[str, Any], data: mmap.mmap, words: Sequence[str]) -> None:
        self._values, self._data, self._words = values, data, words
        spelt = [space + word for space in (_SENTENCE_PIECE_SPACE, _BYTE_LEVEL_SPACE, " ") for word in words]
        self._parts = {word[start:end] for word in spelt for start, end in combinations(range(len(word) + 1), 2)}
        self._ids = places_of({part.encode() for part in self._parts}, values.get("tokens"), data)

    def counts(self) -> TokenCounts | None:
        if not isinstance(self._values.get("tokens", ()), tuple):
            match self._values.get("model"):
                case "llama":
                    return self._sentence_piece()
                case "gpt2" | "gemma4":
                    return self._bpe()
                case "t5":
                    scores = self._scores()
                    added = self._flag("add_bos_token", False) + self._flag("add_eos_token", True)
                    return self._each(_SENTENCE_PIECE_SPACE, lambda word: by_best_score(word, scores), added)
                case "bert":
                    return self._each(_SENTENCE_PIECE_SPACE, lambda word: by_longest_piece(word, self._ids), 2)
                case "rwkv":
                    return self._each(" ", lambda word: by_longest_piece(word, self._ids), 0)
        return None

    def _sentence_piece(self) -> TokenCounts:
        ranks = {piece: -score for piece, score in self._scores().items()}

        def count(word: str) -> int:
            return by_merging(word, self._ids, lambda left, right: ranks.get(left + right))

        added = self._flag("add_bos_token", True) + self._flag("add_eos_token", False)
        added += count(_SENTENCE_PIECE_SPACE) if self._flag("add_space_prefix", True) else 0
        return self._each(_SENTENCE_PIECE_SPACE, count, added)

    def _bpe(self) -> TokenCounts:
        pairs = {f"{part[:at]} {part[at:]}".encode() for part in self._ids for at in range(1, len(part))}
        ranks = places_of(pairs, self._values.get("merges"), self._data)
        whole_words_first = self._values.get("pre") in _WHOLE_WORDS_FIRST

        def count(word: str) -> int:
            if whole_words_first and word in self._ids:
                return 1
            return by_merging(word, self._ids, lambda left, right: ranks.get(f"{left} {right}"))

        spaces = (_BYTE_LEVEL_SPACE, _SENTENCE_PIECE_SPACE)
        space = max(spaces, key=lambda space: sum(piece.startswith(space) for piece in self._ids))
        return self._each(space, count, self._flag("add_bos_token", False) + self._flag("add_eos_token", False))

    def _each(self, space: str, count: Callable[[str], int], added: int) -> TokenCounts:
        return TokenCounts({word: count(space + word) for word in self._words}, added)

    def _scores(self) -> dict[str, float]:
        scores = numbers_in(self._values.get("scores"), self._data)
        return {piece: scores[index] if index < len(scores) else 0.0 for piece, index in self._ids.items()}

    def _flag(self, key: str, default: bool) -> int:
        return int(bool(self._values.get(key, default)))
