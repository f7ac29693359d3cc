"""Private values that the text around them gives away: a home folder, a shell's prompt, a URL, a flag."""

import ipaddress
import re

from perfdoctor.record.scrub import TWICE_QUOTED
from perfdoctor.reports.privacy.aliases import Aliases

_LABEL = r"[^\W_][\w-]{0,62}"
_HOST = rf"(?P<HOST>{_LABEL}(?:\.{_LABEL}){{0,8}})"
_USER = r"(?P<USER>\w[\w.-]{0,63})"
_SLASH = r"(?:/|\\{1,4})"
_STRING = r"""\\"(?:(?!\\").)*\\"|"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?"""
_PROMPT_FLAG = r"-p|-sys|-r|--(?:(?:system|reverse|negative|cfg-negative)[-_])?prompt|--in[-_](?:prefix|suffix)"
_SHELL_WORD = rf"""{TWICE_QUOTED}|(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\])+|['"][^\n]*"""
PROMPT_KEYS = "prompt|system_prompt|system|content|reasoning_content|text|response|input|input_prefix|input_suffix"

# Each named group is a kind of alias.
_MARKS = [
    re.compile(pattern)
    for pattern in (
        rf"(?s)(?<![\w-])(?:{_PROMPT_FLAG})(?:=|(?:[ \t]|\\\n)+)(?!-{{1,2}}[a-z]|[\d.,:]+(?:/tcp)?(?:[\s'\"]|$))"
        rf"(?P<TEXT>{_SHELL_WORD})",
        rf"""(?:['"](?:{PROMPT_KEYS})\\?['"] ?:|\b(?:{PROMPT_KEYS})=|\b(?:[Pp]rompt|next token|text):(?: +\d+)?) *"""
        rf"(?P<TEXT>{_STRING})",
        rf"(?i)(?:(?<![\w.])/(?:[\w.-]+/){{0,2}}|{_SLASH})(?:home\d?|Users|Documents and Settings){_SLASH}"
        r"(?P<USER>[\w.'@-]+(?: [\w.'][\w.'-]*){1,3}(?=[/\\])|\w[\w.@-]*)",
        rf"(?<![\w.])(?:/run/media|/media|/scratch)/{_USER}/",
        rf"/pytest-of-{_USER}|(?<![\w/])~(?=[a-z_][\w-]*/)(?P<USER_>[\w-]+)",
        rf"(?<![\w.@-]){_USER}@{_HOST}(?=:[~/]| [~/\w][^\s]* ?[\]%$#]| MINGW| ~|\)-\[)",
        rf"\bssh +(?:{_USER}@)?{_HOST}",
        rf"(?<![\w.+-])(?P<EMAIL>[\w.+-]{{1,64}}@{_LABEL}(?:\.{_LABEL}){{0,8}}\.[a-z]{{2,12}})\b",
        rf"\b(?:USER|USERNAME|LOGNAME|SUDO_USER|[Uu]sername)['\"]?(?:=|: ?)['\"]?{_USER}",
        rf"(?:\b(?:\w*HOST|HOSTNAME|COMPUTERNAME|[Hh]ost_?name)['\"]?(?: ?= ?|: ?)|['\"]host['\"]: ?|\bhost="
        rf"|--host(?:name)?[ =]+|[Ll]istening on:? (?=[\w.-]+:\d))['\"]?(?!\w+://){_HOST}(?![\w.-]*:[:a-f])",
        rf"(?m)^(?:[A-Z][a-z]{{2}} +\d+ [\d:.]+|\d{{4}}-\d\d-\d\dT[\d:.+Z-]+) {_HOST} [\w.@-]+\[\d+\]:",
        rf"\b(?:Linux|Darwin) {_HOST} \d+\.\d+\.\d+",
        rf"\b[a-z]{{2,8}}://(?:[^\s/@]{{1,256}}@)?{_HOST}",
        rf"(?<![\w:\\])\\{{2,4}}(?!x[\da-f]{{2}}\b){_HOST}\\",
        rf"(?:--rpc[ =]+['\"]?|RPC\d*\[|(?<=\d\d),){_HOST}(?=:\d{{2,5}}\b)",
        rf"(?i)\b(?:connect\w* to|connection from|endpoint|dial tcp|running on):? +['\"]?{_HOST}(?=:\d{{2,5}}\b)",
        rf"(?<![\w.-])(?P<HOST>(?:{_LABEL}\.){{1,8}}"
        r"(?:com|net|org|edu|gov|local|lan|internal|corp|intranet|localdomain|home\.arpa|fritz\.box|(?:ac|co)\.[a-z]{2}))"
        r"(?![\w-]|\.\w)",
        # The names that Windows, macOS and EC2 give a machine.
        r"(?<![\w.-])(?P<HOST>(?:DESKTOP|LAPTOP|WIN)-[A-Z0-9]{7,11}|ip(?:-\d{1,3}){4}"
        r"|[A-Z]\w{1,32}s-(?:MacBook(?:-Pro|-Air)?|MBP|iMac|Mac-(?:mini|Studio|Pro))(?:-\d+)?)(?![\w-])",
        r"(?i)\b(?P<UUID>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<=GPU-)[0-9a-f]{8}[0-9a-f-]*)\b",
        r"(?i)(?<![\w:])(?P<ADDRESS>[0-9a-f]{2}(?::[0-9a-f]{2}){5})(?![\w:])",
    )
]
# Four numbers with dots are also how kernels, drivers and CUDA libraries are versioned.
_ADDRESS = re.compile(
    r"(?i)(?<![\w.])(?:(?<!version )(?<!version: )(?<!version=)(?<!driver )(?<!driver: )(?<!==)"
    r"\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d|-[a-z])|(?<!:)(?=[a-f:]*\d)[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}(?![\w:]|\.\d))"
)
_ROOTS_HOME = re.compile(r"(?<![\w./~])(?:/var)?/root(?![\w.-])")
_PUBLIC_HOSTS = re.compile(
    r"localhost|None|null|[\d.]+|host\.docker\.internal|(?:.+\.)?(?:github\.(?:com|io)|githubusercontent\.com|ghcr\.io"
    r"|huggingface\.co|hf\.co|pypi\.org|python\.org|ollama\.(?:com|ai)|nvidia\.com|amd\.com|intel\.com|apple\.com"
    r"|microsoft\.com|docker\.(?:io|com)|anaconda\.org|conda-forge\.org|apache\.org|json-schema\.org|w3\.org)"
)


def without_marked(text: str, aliases: Aliases) -> str:
    def aliased(match: re.Match[str]) -> str:
        whole = match[0]
        for group, value in reversed(match.groupdict().items()):
            kind = group.rstrip("_")
            if value and not (kind == "HOST" and _PUBLIC_HOSTS.fullmatch(value)):
                start, end = (edge - match.start() for edge in match.span(group))
                alias = _quoted_alias(value, aliases) if kind == "TEXT" else aliases.of(kind, value)
                whole = whole[:start] + alias + whole[end:]
        return whole

    def address(match: re.Match[str]) -> str:
        try:
            parsed = ipaddress.ip_address(match[0])
        except ValueError:
            return match[0]
        return match[0] if parsed.is_loopback or parsed.is_unspecified else aliases.of("ADDRESS", match[0])

    for mark in _MARKS:
        text = mark.sub(aliased, text)
    text = _ROOTS_HOME.sub(lambda _: f"/home/{aliases.of('USER', 'root')}", text)
    return _ADDRESS.sub(address, text)


def _quoted_alias(value: str, aliases: Aliases) -> str:
    inner = value.strip("'\"\\")
    if not inner:
        return value
    quote = next((quote for quote in ("'\"'\"'", '\\"', '"', "'") if value.startswith(quote)), "")
    return quote + aliases.of("TEXT", inner) + quote
