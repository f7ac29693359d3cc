"""A finding's fix and question, in the words of the program that the user runs."""

import re

from perfdoctor.causes.cause import Suspicion
from perfdoctor.causes.evidence.builds import upstream_build
from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import Facts
from perfdoctor.settings.descriptions import LOG
from perfdoctor.settings.dialects import ollama
from perfdoctor.settings.dialects.host_apps import HOST_APPS
from perfdoctor.settings.places import in_its_place
from perfdoctor.settings.render import spell
from perfdoctor.settings.table import LOAD_MODE
from perfdoctor.state.case import Case

_TITLES = {"ollama": "Ollama", "lm-studio": "LM Studio's runtime", "koboldcpp": "koboldcpp"}
_BUILDS = re.compile(r"cmake|-D[A-Z]|\b[Rr]ebuild\b|\bbuild (?:with|for its)\b")
_FIRST_QUIET_BUILD = 9000


def fix_for(case: Case, suspicion: Suspicion, remedy: str | None) -> str | None:
    spelt = _spelt(case, suspicion.changes[0]) if suspicion.changes else ""
    advice = suspicion.advice or (None if spelt else remedy)
    if advice and case.facts.host_app in HOST_APPS and _BUILDS.search(advice):
        advice = (
            None if spelt else f"Update {_TITLES[case.facts.host_app or '']}, which brings its own build of llama.cpp"
        )
    return ("\n" if "\n" in spelt else "; ").join(part for part in (spelt, advice) if part) or None


def asking(case: Case, text: str) -> str:
    """Only recent llama.cpp has a level of verbosity to raise."""
    old = 0 < (upstream_build(case.facts) or 0) < _FIRST_QUIET_BUILD
    if case.facts.host_app or case.about.is_binding or case.log.fork or old:
        return text.replace(" (-lv 4)", "").replace("log with -lv 4", "give the log of the whole load")
    return text


def where_it_goes(change: Change, facts: Facts) -> str:
    """The fix for a run that does not take it as plain flags, keywords or variables. Empty for one that does."""
    if facts.host_app == "ollama":
        return ollama.steps(change, facts)
    return "" if facts.host_app else in_its_place(change, facts, facts.front_end or LOG.kind)


def _spelt(case: Case, change: Change) -> str:
    facts = case.facts
    if (placed := where_it_goes(change, facts)) or facts.host_app == "ollama":
        return placed
    # A build that prints its load mode has dropped the older flags.
    by_mode = case.log.load_mode and set(change.settings) <= {"mmap", "mlock"}
    try:
        spelt = spell(change, case.engine, facts.flags or (LOAD_MODE if by_mode else ()), facts.host_app, facts.origin)
    except UserError:
        return ""  # this front end has no such setting; the advice or the remedy stands in
    if facts.launcher == "llama-swap" and spelt.startswith("-"):
        return f"{spelt} in the model's cmd, in llama-swap's config.yaml"
    return f"{spelt} in the model's load settings" if facts.host_app == "lm-studio" and '"' in spelt else spelt
