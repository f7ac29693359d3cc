"""An engine's arguments as flags with their values, whichever way each is spelt."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from perfdoctor.settings.descriptions import about
from perfdoctor.settings.table import CPU_MOE, LOAD_MODE, OTHER_BY_FLAG, TABLE

MODEL = ("-m", "--model")
REMOTE_MODEL = ("-hf", "-hff", "-mu", "-dr")
API_KEY = "--api-key"

_ALIASES = """
    -m --model | -hf -hfr --hf-repo | -hff --hf-file | -hft --hf-token | -mu --model-url | -dr --docker-repo
    | -p --prompt | -f --file | -bf --binary-file | -n --predict --n-predict | -s --seed | -a --alias
    | -sys --system-prompt | -sysf --system-prompt-file | -r --reverse-prompt | -i --interactive
    | -if --interactive-first | -ins --instruct | -cml --chatml | -mli --multiline-input | -cnv --conversation
    | -no-cnv --no-conversation | -st --single-turn | -co --color | -e --escape | -v --verbose --log-verbose
    | -lv --verbosity --log-verbosity | -dio --direct-io | -ndio --no-direct-io
    | -mm --mmproj | -l --logit-bias | -j --json-schema | -jf --json-schema-file | -C --cpu-mask | -Cr --cpu-range
    | -to --timeout | --typical --typical-p
    | --top-nsigma --top-n-sigma | --embedding --embeddings | -ptc --print-token-count
    | --draft --draft-n --draft-max
"""
_GROUPS = [group.split() for group in _ALIASES.split("|")] + [list(LOAD_MODE), list(CPU_MOE)]
_ROWS = (*TABLE.values(), *OTHER_BY_FLAG.values())
_GROUPS += [names.split() for row in _ROWS if row.name != "grammar" for names in (row.flags, row.off)]
_FIRST_SPELLING = {name: group[0] for group in _GROUPS for name in group}

# Their values are free text, which may begin with a hyphen. llama.cpp has no positional arguments, so any other
# word that is no flag belongs to the flag before it, and flags that we have never met need no table.
_TEXT_FLAGS = {"-p", "-sys", "-r", "--in-prefix", "--in-suffix", "--grammar", API_KEY, "--dry-sequence-breaker"}
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?:=|\Z)")


@dataclass
class Option:
    flag: str  # as typed; empty for the words before the first flag
    values: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return canonical(self.flag)


def hyphenated(flag: str) -> str:
    return flag.replace("_", "-") if flag.startswith("--") else flag


def canonical(flag: str) -> str:
    flag = hyphenated(flag)
    return _FIRST_SPELLING.get(flag, flag)


def options_of(args: list[str]) -> list[Option]:
    # A container's arguments may start with its program, whose -m names a module and no model.
    start = args.index("llama_cpp.server") + 1 if "llama_cpp.server" in args[:6] else 0
    options = [Option("", args[:start])]
    for word in args[start:]:
        last = options[-1]
        if _FLAG.match(word) and (last.values or last.name not in _TEXT_FLAGS):
            flag, equals, value = word.partition("=")
            options.append(Option(flag, [value] if equals else []))
        else:
            last.values.append(word)
    return options


def words_of(options: Iterable[Option]) -> list[str]:
    return [word for option in options for word in ([option.flag] if option.flag else []) + option.values]


def normalised(args: list[str], engine: str) -> list[str]:
    """In the form that the engine accepts: llama.cpp rejects --flag=value, and the Python server --n-ctx."""
    options = options_of(args)
    if not about(engine).is_binary:
        for option in options:
            if option.flag.startswith("--"):
                option.flag = "--" + option.flag[2:].replace("-", "_")
    return words_of(options)


def last_value(args: list[str], names: Iterable[str]) -> str | None:
    """Empty for a flag that is there without a value."""
    return last_of(options_of(args), names)


def last_of(options: Iterable[Option], names: Iterable[str]) -> str | None:
    """Return the value of the last option that has one of these names."""
    wanted = {canonical(name) for name in names}
    found = [option for option in options if option.name in wanted]
    return next(iter(found[-1].values), "") if found else None


def replaced(args: list[str], names: Iterable[str], words: list[str]) -> list[str]:
    """`words` stand where the first of these flags stood, or else at the end."""
    unwanted = {canonical(name) for name in names}
    result: list[str] = []
    for option in options_of(args):
        if option.name in unwanted:
            result, words = result + words if words else result, []
        else:
            result += words_of([option])
    return result + words
