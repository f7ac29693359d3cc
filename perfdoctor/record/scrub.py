"""Keys, tokens and passwords, taken out of text and of JSON-like data."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

REDACTED = "REDACTED"

# A model's own tokens are called eos_token and the like, and are no secret.
_NOT_THE_MODELS = "".join(f"(?<!{word}[-_ ])" for word in ("bos", "eos", "eot", "pad", "unk", "sep", "per", "first"))
_NAME = (
    r"(?:api[-_ ]?keys?|(?:access|secret|private|auth|license|subscription)[-_]?key"
    r"|(?-i:_KEY|_PAT|_PASS|_PWD|_AUTH|TOKEN)"
    rf"|(?<=[-_'\"]){_NOT_THE_MODELS}token|(?-i:(?<=[a-z])Token|(?<!first-)\btoken(?=[=:](?! *[\d.]{{1,7}}(?!\S))))"
    r"|secrets?|passw(?:or)?d|passphrase|credentials?|connect[-_]code|api[-_]prefix|root[-_]path)"
)
# A quoted word inside a quoted line, as in --run 'llama-server --api-key '"'"'a b'"'"''.
_INNER_QUOTE = "'\"'\"'"
TWICE_QUOTED = f'{_INNER_QUOTE}.*?{_INNER_QUOTE}(?:"{_INNER_QUOTE}"{_INNER_QUOTE}.*?{_INNER_QUOTE})*'
_QUOTED = rf"""{TWICE_QUOTED}|'\\''.*?'\\''|\\".*?\\"|(?:'[^'\n]*'|"(?:\\.|[^"\\\n])*")+"""
_VALUE = rf"""(?P<secret>{_QUOTED}|\[[^\]\n]{{0,4096}}\]|['"]?(?:\\[ '"](?=\w)|[^\s'"])*[^\s'",;)}}\\])"""
_FLAG = rf"(?:(?<![\w-])--[\w-]{{0,40}}?{_NAME}|(?<![\w-])(?:-hft|--key|--auth))"
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"://(?P<secret>[^\s/'\"]{1,2048}|[\w.%-]{1,256}:(?!\d+/)[^\s'\"@]{1,256})@",
        rf"{_NAME}:[ \t]*\r?\n[ \t]*- (?P<secret>[^\r\n]+(?:\r?\n[ \t]*- [^\r\n]+)*)",
        r"[?&][\w-]{0,40}(?:key|token|secret|password|auth|sig|signature|credential)=(?P<secret>[^\s&#'\"]+)",
        r"(?:authorization|cookie)\\?['\"]?[ \t]*[:=][ \t]*\\?['\"]?(?:(?:bearer|basic|token) +)?"
        r"(?P<secret>(?:[^\s'\"\\;]|; ?)+)",
        r"\bbearer +(?P<secret>[\w.~+/=-]{6,})",
        r"\bcurl\b[^\n]{0,2048}? (?:-u|--user) +['\"]?(?P<secret>[^\s'\"]+)",
        rf"""{_FLAG}(?:['"], *|(?:[ \t]|[\\^`]\r?\n)+)(?!--[a-z]){_VALUE}""",
        rf"""{_NAME}(?:\\?['"])?(?:=|[ \t]+=[ \t]*|[ \t]*:[ \t]*)(?!{REDACTED}&){_VALUE}""",
        r"(?-i:\b(?P<secret>(?:hf|gh[pousr]|github_pat|gsk)_(?=[a-z_]*[A-Z0-9])\w{16,}|(?:sk|xox[a-z]|glpat)-[\w-]{16,}"
        r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*))",
    )
]
# Whatever a URL's query and fragment are called, they are where sessions and signatures go.
_URL_TAIL = re.compile(r"""(?P<start>\bhttps?://[^\s'"?#]{1,2048})(?P<tail>[?#][^\s'"\\)]+)""")
_URL_VALUE = re.compile(r"(?<=[=#])[^&#]+")
_WORTH_A_LOOK = re.compile(
    r"@|://|[?&]\w|key|token|secret|pass|pwd|auth|cookie|bearer|curl|cred|hf|[-_]pat|_code|-code|prefix|sk[-_]|gh._|xox|glpat|a[ks]ia|aiza|eyj"
)
_SECRET_KEY = re.compile(rf"(?:{_NAME}|^token|^-*hft|authorization|cookie)$", re.IGNORECASE)
_SECRET_FLAG = re.compile(_FLAG, re.IGNORECASE)
_BARE_FLAG = re.compile(r"--[a-z]+(?:-[a-z]+)*|-[a-z]{1,5}")
_NO_SECRET = re.compile(rf"{REDACTED}|None|null|[Tt]rue|[Ff]alse|\$\{{?[A-Z_]+\}}?|")
_QUOTES = "'\"\\[]"


def without_secrets(text: str) -> str:
    clean, found = _scan(text)
    return _without_repeats(found)(clean)


def data_without_secrets(data: Any, found: set[str] | None = None) -> Any:
    """A scrubbed copy of dicts, lists and text. Secrets are added to `found`, and those in it are removed anywhere."""
    found = set() if found is None else found
    clean = _scrub(data, found)
    return map_text(clean, _without_repeats(found)) if found else clean


def map_text(data: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON-like data with every string, keys too, passed through `change`."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, dict):
        return {map_text(key, change): map_text(value, change) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [map_text(value, change) for value in data]
    return data


def _scrub(data: Any, found: set[str], secret: bool = False) -> Any:
    if isinstance(data, dict):
        return {
            _scrub(key, found): _scrub(value, found, secret or bool(_SECRET_KEY.search(str(key))))
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return [
            _scrub(value, found, secret or _is_value_of_secret_flag(value, before))
            for before, value in zip([None, *data], data, strict=False)
        ]
    if secret and data is not None and not _NO_SECRET.fullmatch(str(data)):
        found.update([str(data), *str(data).split()[-1:]])  # the last word, for "Bearer x"
        return REDACTED
    if isinstance(data, str):
        data, more = _scan(data)
        found.update(more)
    return data


def _is_value_of_secret_flag(value: Any, before: Any) -> bool:
    """In the list of the flags that a binary knows, --api-key is followed by another flag."""
    return isinstance(before, str) and bool(_SECRET_FLAG.fullmatch(before)) and not _BARE_FLAG.fullmatch(str(value))


def _scan(text: str) -> tuple[str, frozenset[str]]:
    return (_scan_log if len(text) > 2000 else _scan_line)(text)


def _scan_afresh(text: str) -> tuple[str, frozenset[str]]:
    found: set[str] = set()

    def redact(match: re.Match[str]) -> str:
        whole = match["secret"]
        secret = whole.strip(_QUOTES)
        if _NO_SECRET.fullmatch(secret):
            return match[0]
        found.update([secret, *(part.strip(_QUOTES + " ") for part in re.split(r"[,:]|\s+- ", secret))])
        quote = whole[0] if whole[0] == whole[-1] and whole[0] in "'\"" and not whole.startswith("'\"'") else ""
        start, end = (edge - match.start() for edge in match.span("secret"))
        return f"{match[0][:start]}{quote}{REDACTED}{quote}{match[0][end:]}"

    if _WORTH_A_LOOK.search(text.lower()):
        for pattern in _PATTERNS:
            text = pattern.sub(redact, text)
        text = _URL_TAIL.sub(lambda url: url["start"] + _URL_VALUE.sub(REDACTED, url["tail"]), text)
    return text, frozenset(found)


# A recording is saved again and again with the same text. Logs grow, so few of them are worth remembering.
_scan_line = lru_cache(maxsize=8192)(_scan_afresh)
_scan_log = lru_cache(maxsize=64)(_scan_afresh)


def _without_repeats(found: set[str] | frozenset[str]) -> Callable[[str], str]:
    """Removes known secrets where nothing marks them. Keys such as "ollama" or "1234" are also ordinary text."""
    distinctive = [
        secret
        for secret in sorted(found, key=len, reverse=True)
        if len(secret) >= 14 or (len(secret) >= 6 and re.search(r"[A-Za-z]", secret) and re.search(r".[A-Z\d]", secret))
    ][:256]

    def remove(text: str) -> str:
        for secret in distinctive:
            text = text.replace(secret, REDACTED)
        return text

    return remove
