"""The bytes of a log, a config or a profile, as text."""

from codecs import getincrementaldecoder
from collections.abc import Iterable, Iterator

from perfdoctor.record.errors import UserError

# A few bytes read equally well in several, and then the earliest is taken.
_CODE_PAGES = ["cp1252", "cp1251", "cp866", "gb18030", "cp932", "cp949", "cp950"]


def decoded(blocks: Iterable[bytes], what: str) -> Iterator[str]:
    """A piece of text for each block. Bytes that stand for no character become U+FFFD."""
    utf8, other, encoding = getincrementaldecoder("utf-8-sig")("replace"), None, ""
    for block in blocks:
        if encoding in ("", *_CODE_PAGES) and _is_utf8(block):
            yield utf8.decode(block)
            continue
        encoding = encoding or _encoding(block, what)
        other = other or getincrementaldecoder(encoding)("replace")
        yield other.decode(block)


def not_text(what: str) -> UserError:
    return UserError(
        f"{what} is not text in UTF-8, in UTF-16 with a byte order mark, or in a Windows code page. "
        "Check that it is the right file, and save it as UTF-8."
    )


def _is_utf8(block: bytes) -> bool:
    """llama.cpp cuts tokens inside a character, and for one such byte the library would rule UTF-8 out."""
    whole = len(block.decode("utf-8", "ignore").encode())
    return whole == len(block) or len(block) - whole <= whole - len(block.decode("ascii", "ignore"))


def _encoding(block: bytes, what: str) -> str:
    from charset_normalizer import from_bytes
    from charset_normalizer.utils import identify_sig_or_bom

    if marked := identify_sig_or_bom(block)[0]:
        return marked
    # The library samples what it is given, and most of a log is ASCII.
    sample = b"\n".join([line for line in block.splitlines() if not line.isascii()][:40])
    ranked = [
        (match.chaos, _CODE_PAGES.index(page))
        for match in from_bytes(sample, cp_isolation=_CODE_PAGES, threshold=0.5)
        for page in match.could_be_from_charset
    ]
    # A few stray bytes are no reason to refuse the lines around them.
    if not ranked and len(block.decode("ascii", "ignore")) < 0.9 * len(block) - 32:
        raise not_text(what)
    return _CODE_PAGES[min(ranked, default=(0, 0))[1]]
