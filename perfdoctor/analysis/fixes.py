"""A finding's fix: checked against the host and the memory, and then worded for the program that the user runs."""

from dataclasses import replace
from typing import Any

from perfdoctor.causes.cause import Suspicion
from perfdoctor.causes.evidence.ram import has_room_for
from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import Facts
from perfdoctor.settings.descriptions import LOG
from perfdoctor.settings.dialects import ollama
from perfdoctor.settings.hosts import host_of
from perfdoctor.settings.places import in_its_place
from perfdoctor.settings.render import spell
from perfdoctor.settings.table import LOAD_MODE
from perfdoctor.state.case import Case

# Raising one of these takes memory and frees none. A cause that moves weights sizes its own change.
_TAKE_MEMORY = {"n_ctx", "n_parallel", "n_batch", "n_ubatch", "swa_full", "cache_type_k", "cache_type_v"}
_NO_ROOM = "The setting that would mend it does not fit in memory: make room with a smaller model or quantisation"


def checked(case: Case, suspicion: Suspicion) -> Suspicion:
    """Return the suspicion with only those changes that this host takes and that fit in memory."""
    taken = [change for change in suspicion.changes if change.touched.isdisjoint(case.app.lacks)]
    fitting = [change for change in taken if _fits(case, change)]
    if fitting or not suspicion.changes:
        return replace(suspicion, changes=fitting)
    advice = suspicion.advice or (_NO_ROOM if taken else None)
    return replace(suspicion, changes=[], behaviour=None, advice=advice)


def _fits(case: Case, change: Change) -> bool:
    """An experiment finds that out for itself. Of a context that is not known, no change can be sized."""
    if "n_ctx" in change.settings and not case.facts.n_ctx:
        return True
    return case.measured or not change.touched <= _TAKE_MEMORY or has_room_for(case, _as_loaded(case, change))


def fix_for(case: Case, suspicion: Suspicion, remedy: str | None, is_cure: bool = True) -> str | None:
    """Return the words for the first change, then the advice. The cause's general remedy is the last resort.

    A change that is no cure only tests its cause.
    """
    spelt = _spelt(case, suspicion.changes[0]) if suspicion.changes else ""
    rebuild = suspicion.rebuild
    if rebuild and case.app.has_own_build:
        rebuild = None if spelt and is_cure else f"Update {case.app.title}, which brings its own build of llama.cpp"
    parts = [part for part in (spelt, suspicion.advice, rebuild) if part]
    return ("\n" if "\n" in spelt else "; ").join(parts) or remedy


def where_it_goes(change: Change, facts: Facts) -> str:
    """The fix for a run that does not take it as plain flags, keywords or variables. Empty for one that does."""
    if host_of(facts).schedules:
        return ollama.steps(change, facts)
    return "" if facts.host_app else in_its_place(change, facts, facts.front_end or LOG.kind)


def _as_loaded(case: Case, change: Change) -> dict[str, Any]:
    """Return the settings as the engine gets them. Ollama multiplies the context by the slots."""
    facts, settings = case.facts, change.settings
    if not case.app.schedules or not facts.n_ctx:
        return settings
    slots = facts.n_parallel or 1
    return settings | {"n_ctx": (settings.get("n_ctx") or facts.n_ctx // slots) * (settings.get("n_parallel") or slots)}


def _spelt(case: Case, change: Change) -> str:
    facts = case.facts
    if (placed := where_it_goes(change, facts)) or case.app.schedules:
        return placed
    # A build that prints its load mode has dropped the older flags.
    by_mode = case.log.load_mode and set(change.settings) <= {"mmap", "mlock"}
    try:
        return spell(change, case.engine, facts.flags or (LOAD_MODE if by_mode else ()), case.app, facts.origin)
    except UserError:
        return ""  # this front end has no such setting; the advice or the remedy stands in
