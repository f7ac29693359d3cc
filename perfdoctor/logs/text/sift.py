"""Long stretches that can change no result are dropped before their lines are looked at."""

from collections.abc import Iterable, Iterator

from perfdoctor.logs.splitter import MAX_LOADS, LoadSplitter

_LEAST = 50_000  # characters: an ordinary paste is read whole
_STRETCH = 4096
_PHRASES = ("slot ", "srv ", " | ", '": ', "time = ", "size = ", "main: ", "build: ", "version: ")
_WORDS = "llama Llama obold level= ggml gguf load_ print_ token GPU CUDA warning Studio T/s) encoded n_ctx n_threads"
# The last two are " = " with no-break spaces, and in UTF-16 that was appended to another encoding.
_SIGNS = (*_PHRASES, *_WORDS.split(), "\xa0=\xa0", "\0=\0 \0")


def without_junk(text: str) -> str:
    """A stretch with no sign of an engine is kept only beside one that has some, since it may be the rest of it."""
    if len(text) < _LEAST:
        return text
    stretches, at = [], 0
    while at < len(text):
        end = text.find("\n", at + _STRETCH) + 1 or len(text)
        stretches.append(text[at:end])
        at = end
    # The blocks before and after are not at hand, so the two ends are kept.
    signed = [True, *(any(sign in each for sign in _SIGNS) for each in stretches), True]
    return "".join(each for at, each in enumerate(stretches) if any(signed[at : at + 3]))


def without_displaced_tables(texts: Iterable[str], loads: LoadSplitter) -> Iterator[str]:
    """Only the first and latest loads are kept, so tables that enough others follow need only be counted."""
    held, tables_held = "", 0
    for text in texts:
        tables = text.count("\n| model ")
        if loads.dropped and tables_held and tables > 2 * MAX_LOADS:
            loads.dropped += tables_held
        elif held:
            yield held
        held, tables_held = text, tables
    yield held
