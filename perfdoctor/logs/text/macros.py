"""llama-swap's config with its macros put in, so that each model's command is whole."""

import re

_BLOCK = re.compile(r"^macros: {0,9}\n((?:(?:[ #][^\n]{0,400})?\n){1,200})", re.M)
_MACRO = re.compile(r"^( {1,8})\"?([\w.-]{1,64})\"?:([^\n]{0,400}(?:\n\1 [^\n]{0,400}){0,60})", re.M)
_USE = re.compile(r"\$\{([\w.-]{1,64})\}")
_MOST_USES = 500
_LONGEST = 2000


def with_macros(text: str) -> str:
    if "macros:" not in text or not (block := _BLOCK.search(text)):
        return text
    macros: dict[str, str] = {}

    def filled(text: str) -> str:
        return _USE.sub(lambda use: macros.get(use[1], use[0]), text, _MOST_USES)

    for _, name, value in _MACRO.findall(block[1]):
        words = " ".join(re.sub(r"(?m)(?:^| )#.*", "", value).split())
        macros[name] = filled(re.sub(r"^[|>][+-]? ", "", words).strip("\"'"))[:_LONGEST]
    rest = text[block.end() :]
    return text[: block.start()] + filled(rest) if "cmd:" in rest else text
