"""The synthetic model's vocabulary, for llama.cpp's SentencePiece tokenizer."""

import string
from collections.abc import Iterator
from itertools import accumulate, product

from perfdoctor.workloads.prompts import WORDS

SPACE = "▁"
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
BYTES = [f"<0x{value:02X}>" for value in range(256)]

_JSON = ['{"', '":', '",', '"}', "true", "false", "null", SPACE + '"']
_COMMON = """
    a about after again all also an and answer any are as assistant at back be because been before but by can come
    could day did do does down each even explain find first for from get give go good had has have he hello her here
    him his how if in into is it its just know like list little long look made make many may me more most much my new
    no not now number of on once one only or other our out over people please question said same say see she short
    should so some story such system take tell text than that the their them then there these they thing think this
    those through time to two up upon us use user very want was way we well were what when where which while who why
    will with word work world would write year you your
"""


def text_pieces(count: int) -> list[str]:
    """Pieces of text, the ones that the tokenizer should prefer first.

    The tokenizer only ever joins two neighbours, so a word is one token only if each of its beginnings is one too.
    """
    words = [*WORDS, *_COMMON.split()]
    whole = [*(SPACE + word for word in words), *_JSON, *(SPACE + word.capitalize() for word in words)]
    characters = SPACE + string.ascii_letters + string.digits + string.punctuation
    pieces = dict.fromkeys([*characters, *(start for word in whole for start in accumulate(word))])
    filler = _filler()
    while len(pieces) < count:
        pieces[next(filler)] = None
    return list(pieces)[:count]


def _filler() -> Iterator[str]:
    """Every short run of letters, so that any other word takes few tokens; then nonsense that can be pronounced."""
    for length in (1, 2, 3):
        for letters in map("".join, product(string.ascii_lowercase, repeat=length)):
            yield SPACE + letters
            yield letters
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    for length in (2, 3, 4):
        yield from (SPACE + "".join(parts) for parts in product(syllables, repeat=length))
