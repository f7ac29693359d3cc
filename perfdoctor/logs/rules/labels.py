"""The lines that a person puts above each of several runs: a variable, a commit, or a setting."""

from perfdoctor.logs.model_load import ModelLoad
from perfdoctor.logs.rules.bench import read_column
from perfdoctor.logs.rules.program import SPEED_VARIABLE, read_variable
from perfdoctor.logs.rules.rule import Match, rule

_SETTINGS = "rtr fmoe mla fa ngl nkvo ncmoe mmap threads"
_SWITCH = {"yes": "1", "on": "1", "no": "0", "off": "0"}


rule("=", rf'^({SPEED_VARIABLE})="?([^\s"]{{0,80}})"?:?$', own=False, is_label=True)(read_variable)


@rule("commit Commit", r"^[Cc]ommit:? ([0-9a-f]{7,40}):?$", own=False, is_label=True)
def _commit(load: ModelLoad, found: Match) -> None:
    load.set("commit", found[1])


@rule(_SETTINGS, rf"^({_SETTINGS.replace(' ', '|')})=(yes|no|on|off|\d{{1,4}}):?$", own=False, is_label=True)
def _setting(load: ModelLoad, found: Match) -> None:
    read_column(load, found[1], _SWITCH.get(found[2], found[2]))
