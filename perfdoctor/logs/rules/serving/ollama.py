"""Ollama's scheduler, and its line for each request."""

import re

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.model import read_platform
from perfdoctor.logs.rules.rule import DURATION, INT, NUMBER, Match, integer, rule, seconds_in
from perfdoctor.record.facts import Timing

_VARIABLES = (
    "KEEP_ALIVE|NUM_PARALLEL|CONTEXT_LENGTH|MAX_LOADED_MODELS|FLASH_ATTENTION|KV_CACHE_TYPE|SCHED_SPREAD|VULKAN"
)
_WORK = r"api/(?:chat|generate|embed\w{0,5})|v1/(?:chat/completions|completions|embeddings|messages|responses)"
_MODEL = re.compile(r"\b(?:model|modelPath)=\"?([^\s\"]{1,400})")


def keep_alive_seconds(text: str) -> float:
    """Read a value of OLLAMA_KEEP_ALIVE."""
    return float("inf") if text.startswith("-") else seconds_in(text) or integer(text) or 0


def _model_in(found: Match) -> str:
    named = _MODEL.search(found.string)
    return named[1].replace("\\\\", "\\") if named else ""


@rule("config", r'msg="server config" env=|\bserver config env=', LoadStage.START)
def _config(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    given = dict(re.findall(rf"\b(OLLAMA_(?:{_VARIABLES})):([\w.-]{{1,30}})", found.string))
    load.facts.host_settings = given
    if store := re.search(r"OLLAMA_MODELS:(\S{1,300})", found.string):
        read_platform(load, store[1])
    scheduler, keep_alive = load.scheduler, given.get("OLLAMA_KEEP_ALIVE", "5m")
    scheduler.restart()
    scheduler.keep_alive_s = keep_alive_seconds(keep_alive)


@rule("Listening", r"Listening on \S{1,80} \(version (\d{1,2}\.\d{1,3}\.\d{1,3})")
def _version(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    load.set("host_version", found[1])
    load.scheduler.restart()


@rule("started", rf"llama(?: runner|-server) started in ({NUMBER}) seconds", LoadStage.CONTEXT)
def _started(load: ModelLoad, found: Match) -> None:
    load.set("load_ms", round(float(found[1]) * 1000, 2))
    load.scheduler.manages = True
    if "llama-server" in found[0]:
        load.hint("host_version", "0.30+")
    load.scheduler.loaded(load, float(found[1]), "host")


@rule("GIN", rf"^\[GIN\] [^|]{{0,30}}\| (\d{{3}}) \| ({DURATION}) \|[^|]{{0,60}}\| POST \"?/({_WORK})")
def _request(load: ModelLoad, found: Match) -> None:
    facts = load.facts
    if facts.host_app is None:
        load.set("host_app", "ollama")
    if found[1] == "503":
        load.activity.refused += 1
    elif found[1] in ("200", "499", "500"):
        slots = facts.n_parallel or integer(facts.host_settings.get("OLLAMA_NUM_PARALLEL")) or None
        load.scheduler.answered(load, seconds_in(found[2]), "embed" in found[3], slots)


@rule("aborting", r"aborting (?:completion|embedding) request due to client closing")
def _abandoned(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    load.activity.abandoned += 1


@rule("pending", r"server busy, please try again\.? ?maximum pending requests exceeded")
def _refused(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")


@rule("parallel", r'does not currently support parallel requests"(?: architecture=([\w.-]{1,40}))?')
def _one_slot(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    if found[1]:
        load.hint("architecture", found[1])


@rule("evaluating", r'msg="evaluating already loaded"')
def _asked(load: ModelLoad, found: Match) -> None:
    load.scheduler.asked = _model_in(found)


@rule("resetting", r"resetting model to expire immediately to make room")
def _expired_at_once(load: ModelLoad, found: Match) -> None:
    model = _model_in(found)
    load.scheduler.unloaded(load, "options" if model and model == load.scheduler.asked else "evicted", model)


@rule("reloading", r"source=sched\.go:\d{1,5} msg=reloading")
def _reloading(load: ModelLoad, found: Match) -> None:
    load.scheduler.unloaded(load, "options", _model_in(found))


@rule("expiring", r"(?:timer expired|runner with zero duration has gone idle), expiring to unload")
def _expired(load: ModelLoad, found: Match) -> None:
    load.scheduler.unloaded(load, "expired", _model_in(found))


@rule(
    "evicting achieved changing",
    r"evicting (?:a model|all other)|available memory, evicting|max runners achieved|changing loaded model",
)
def _evicted(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    load.scheduler.unloaded(load, "evicted")


@rule(
    "terminated", r'msg="llama(?: runner|-server) terminated" error="(?!signal: (?:killed|terminated)|exit status \d")'
)
def _crashed(load: ModelLoad, found: Match) -> None:
    load.scheduler.unloaded(load, "crashed")


@rule("existing runners", rf'new model fits with existing models|msg="loaded runners" count=({INT})')
def _beside(load: ModelLoad, found: Match) -> None:
    load.scheduler.beside = load.stay is None and found[1] not in ("0", "1")


@rule("remaining", rf'msg="loading cache slot" id=({INT}) cache={INT} prompt=({INT}) used={INT} remaining=({INT})')
def _cache_slot(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    turn = load.slots.turn("", str(load.scheduler.clock.turn()))
    turn.timing = Timing(prompt_tokens=int(found[3]), request_tokens=int(found[2]))
