"""Tiny models whose vocabularies are too small to hold the prompts' words whole, one for each kind of tokenizer."""

import random
import string
from unittest.mock import patch

from perfdoctor.demo import model as demo
from perfdoctor.demo.vocabulary import BYTES, SPACE, SPECIAL
from perfdoctor.workloads.prompts import WORDS

KINDS = ("sentencepiece", "letters", "bpe", "wordpiece", "unigram", "rwkv")
_SIZE = 1024
_CHARACTERS = string.ascii_letters + string.digits + string.punctuation


def write_model_with(kind, path):
    """A word takes about two tokens, and with "letters" one for each letter and three for its space."""
    with patch.object(demo, "add_tokenizer", lambda writer, kinds, _: _add_tokenizer(writer, kinds, kind)):
        return demo.write_model(path, layers=1, width=64, vocab=_SIZE)


def _add_tokenizer(writer, kinds, kind):
    space = {"bpe": "Ġ", "rwkv": " "}.get(kind, SPACE)
    pairs = [] if kind == "letters" else _pairs(space)
    characters = [*_CHARACTERS, *{"letters": "", "bpe": "ĠĊ"}.get(kind, space)]
    pieces = list(dict.fromkeys([*characters, *(left + right for left, right in pairs)]))
    # Pieces that no prompt holds fill the vocabulary.
    pieces += [f"Z{number}" for number in range(_SIZE - len(SPECIAL) - len(BYTES) - len(pieces))]
    writer.add_vocab_size(_SIZE)
    names = {"bpe": "gpt2", "wordpiece": "bert", "unigram": "t5", "rwkv": "rwkv"}
    writer.add_tokenizer_model(names.get(kind, "llama"))
    writer.add_tokenizer_pre("gpt-2" if kind == "bpe" else "default")
    writer.add_token_list([*SPECIAL, *BYTES, *pieces])
    writer.add_token_scores([-5 - rank / 200 for rank in range(_SIZE)])
    special = [kinds.UNKNOWN] + [kinds.CONTROL] * (len(SPECIAL) - 1)
    of_bytes = [kinds.NORMAL if kind == "wordpiece" else kinds.BYTE] * len(BYTES)
    writer.add_token_types([int(each) for each in special + of_bytes + [kinds.NORMAL] * len(pieces)])
    if kind == "bpe":
        writer.add_token_merges([f"{left} {right}" for left, right in pairs])
    writer.add_unk_token_id(SPECIAL.index("<unk>"))
    writer.add_bos_token_id(SPECIAL.index("<s>"))
    writer.add_eos_token_id(SPECIAL.index("</s>"))
    writer.add_sep_token_id(SPECIAL.index("</s>"))
    writer.add_chat_template(demo._CHAT_TEMPLATE)


def _pairs(space):
    """Return 600 merges in a random order, each of two pieces that came before it."""
    rng, words, pairs = random.Random(1), [[space, *word] for word in WORDS], {}
    while len(pairs) < 600:
        word = rng.choice([word for word in words if len(word) > 1])
        at = rng.randrange(len(word) - 1)
        pairs[word[at], word[at + 1]] = None
        word[at : at + 2] = [word[at] + word[at + 1]]
    return list(pairs)
