"""llama-swap, which starts a server for the model that a request names, and stops it again."""

from perfdoctor.logs.model_load import ModelLoad
from perfdoctor.logs.rules.rule import DURATION, INT, Match, rule, seconds_in

_NAME = r"<([^<>]{1,120})>"


def _under_llama_swap(load: ModelLoad) -> None:
    load.set("launcher", "llama-swap")
    load.scheduler.manages, load.scheduler.keep_alive_s = True, float("inf")


@rule("Health", rf"{_NAME} Health check passed")
def _healthy(load: ModelLoad, found: Match) -> None:
    _under_llama_swap(load)
    load.scheduler.loaded(load, None, "host", found[1])


@rule("TTL", rf"Unloading model(?: \S{{1,120}})?, TTL of {INT}s reached")
def _expired(load: ModelLoad, found: Match) -> None:
    _under_llama_swap(load)
    load.scheduler.unloaded(load, "expired")


@rule(
    "POST",
    r'(?:Request|\[llama-swap\]) \S{1,60} (?:\[[\d :-]{19}\] )?"POST /\S{0,200}?'
    rf'(completions?|embeddings?|messages|responses|rerank\w{{0,3}}|infill) HTTP/[\d.]{{1,3}}" (\d{{3}}) {INT} '
    rf'"[^"]{{0,300}}" ({DURATION})',
)
def _request(load: ModelLoad, found: Match) -> None:
    _under_llama_swap(load)
    if found[2] == "200":
        load.scheduler.answered(load, seconds_in(found[3]), found[1].startswith(("embed", "rerank")), _slots(load))
    elif found[2] == "429":
        load.activity.refused += 1


def _slots(load: ModelLoad) -> int:
    """llama-server has four unless it is told otherwise."""
    return load.facts.n_parallel or 4


@rule("ttl globalTTL", rf"^(?:ttl|globalTTL): ({INT})(?: #|$)")
def _ttl(load: ModelLoad, found: Match) -> None:
    load.set("launcher", "llama-swap")
    if (seconds := int(found[1])) and seconds < int(load.facts.host_settings.get("ttl", seconds + 1)):
        load.facts.host_settings = {**load.facts.host_settings, "ttl": str(seconds)}
        load.quote("host_settings")


@rule("healthCheckTimeout PORT", r"^healthCheckTimeout: \d|--port \$\{PORT\}", own=False)
def _config(load: ModelLoad, found: Match) -> None:
    load.hint("launcher", "llama-swap")
