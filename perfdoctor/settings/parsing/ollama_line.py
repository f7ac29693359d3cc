"""`ollama run NAME` and `ollama serve`."""

from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import Command, Hosted
from perfdoctor.settings.descriptions import OLLAMA

_TAKE_A_VALUE = ("--format", "--keepalive", "--dimensions", "--model")
_FORMS = "Give `ollama run NAME`, or `VARIABLE=value ollama serve --model NAME`."


def parse_ollama(words: list[str]) -> Command:
    """`--model` after `serve` is perfdoctor's own, as it is after a URL."""
    verb = {"start": "serve"}.get(verb := "".join(words[1:2]), verb)
    if verb not in ("run", "serve"):
        raise UserError(f"`{' '.join(['ollama', *words[1:2]])[:60]}` runs no model. {_FORMS}")
    flags: dict[str, str] = {}
    names = []
    rest = iter(words[2:])
    for word in rest:
        flag, equals, value = word.partition("=")
        if not word.startswith("--"):
            names.append(word)
        else:
            flags[flag] = next(rest, "") if flag in _TAKE_A_VALUE and not equals else value
    if verb == "serve" and (names or flags.keys() - {"--model"}):
        raise UserError(f"`ollama serve` takes its settings from variables, and has no flags. {_FORMS}")
    request: dict[str, object] = {}
    if flags.get("--format") == "json":
        request["response_format"] = {"type": "json_object"}
    if flags.get("--keepalive"):
        request["keep_alive"] = flags["--keepalive"]
    if "--think" in flags:
        request["think"] = {"": True, "true": True, "false": False}.get(flags["--think"], flags["--think"])
    name = flags.get("--model") or next(iter(names), None)
    return Command(OLLAMA.kind, [words[0], verb], request=request, hosted=Hosted(name))
