"""llama-server's slots, in the wording since September 2024 and in the older one that ik_llama.cpp keeps."""

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.rule import INT, NUMBER, Match, fields, integer, rule
from perfdoctor.record.events import count_cut
from perfdoctor.settings.dialects.ollama import runs_llama_server

_TASK = rf"id (\d{{1,4}}) \| task ({INT}) \|"
_OLD_TASK = rf"(?:id_slot|slot_id)=(\d{{1,4}}) (?:id_task|task_id)=({INT})"


def _ready(load: ModelLoad) -> None:
    """A server that wakes prints nothing at the end of its load, so its first line of work stands in."""
    if load.stay is None and "loading" in load.keys and not load.hosted:
        _arrived(load)


@rule("loaded", r"^(?:srv \w{1,20}: |main: |INFO \[ ?main\] )model loaded", once=True)
def _loaded(load: ModelLoad, found: Match) -> None:
    _arrived(load)


def _arrived(load: ModelLoad) -> None:
    if load.stay is None and not load.hosted:
        now = load.scheduler.clock.now()
        seconds = now - load.began if now is not None and load.began is not None else None
        load.scheduler.loaded(load, seconds if seconds and seconds > 0 else None, "engine")


@rule("similarity", rf"selected slot by \w{{3}} similarity,.{{0,60}}?(?:sim_best|similarity) = ({NUMBER})")
def _similar(load: ModelLoad, found: Match) -> None:
    load.slots.choose(min(1.0, float(found[1])), load.line)


@rule("LRU", r"selected slot by LRU")
def _unlike(load: ModelLoad, found: Match) -> None:
    load.slots.choose(0.0, load.line)


@rule("processing", rf"{_TASK} processing task")
@rule("processing", rf"slot is processing task \|.{{0,80}}?{_OLD_TASK}")
def _launch(load: ModelLoad, found: Match) -> None:
    _ready(load)
    turn = load.slots.begin(found[1], found[2], load.line)
    # A host's own line for the request holds its wait.
    if not load.hosted:
        load.slots.place(turn, load.facts.n_parallel)


@rule("defer", rf"defer task, id(?:_task)? = ({INT})")
def _defer(load: ModelLoad, found: Match) -> None:
    if not load.hosted:
        load.slots.defer(found[1])


@rule("new", rf"(?:{_TASK} )?new prompt, .{{0,60}}?(?:n_prompt_tokens|task\.n_tokens) = ({INT})", LoadStage.SERVING)
def _new_prompt(load: ModelLoad, found: Match) -> None:
    load.requests.task = found[2] or ""
    load.requests.expect(load.requests.task, int(found[3]))
    load.slots.turn(found[1] or "", found[2] or found[3]).whole = int(found[3])


@rule("forcing", rf"(?:{_TASK} )?forcing full prompt re-?processing")
def _forced(load: ModelLoad, found: Match) -> None:
    slots = load.slots
    turn = slots.turn(found[1], found[2]) if found[1] else slots.current
    if turn is None or turn.forced or turn.timing:
        turn = slots.turn("", str(load.scheduler.clock.turn()))
    turn.forced = True


@rule("print_timing", rf"print_timing: {_TASK}(?:$| prompt eval| n_(?:decoded|gen) =| prompt processing)")
@rule("print_timings", rf"^(?=.{{0,40}}prompt eval time.{{0,200}}?{_OLD_TASK})")
def _timed_task(load: ModelLoad, found: Match) -> None:
    load.requests.task = found[2]
    load.slots.at_work(found[1], found[2])


@rule("processing", rf"\| prompt processing, n_tokens = ({INT}), progress = ({NUMBER}), t = ({NUMBER}) s")
def _reading(load: ModelLoad, found: Match) -> None:
    load.slots.read_so_far(int(found[1]), min(1.0, float(found[2])), float(found[3]))


@rule("tg", rf"\| n_(?:gen|decoded) = ({INT}), tg = ({NUMBER}) t/s")
def _writing(load: ModelLoad, found: Match) -> None:
    if (turn := load.slots.current) and float(found[2]):
        turn.written = int(found[1]), float(found[2])


@rule("cache", rf"^slot \d{{1,4}} : in cache: ({INT}) tokens \| to process: ({INT}) tokens", LoadStage.SERVING)
def _prompt_in_2023(load: ModelLoad, found: Match) -> None:
    load.slots.turn("", str(load.scheduler.clock.turn())).whole = int(found[1]) + int(found[2])


@rule("stop", rf"{_TASK} stop processing: n_(?:tokens|past) = ({INT})(?:, truncated = (\d))?")
def _release(load: ModelLoad, found: Match) -> None:
    load.slots.release(found[1], found[2], None if found[4] == "1" else int(found[3]), load.line)


@rule("released", rf"slot released \|.{{0,80}}?{_OLD_TASK}")
def _release_in_2024(load: ModelLoad, found: Match) -> None:
    given = fields(found.string)
    held = integer(given.get("n_past"))
    if held and given.get("n_cache_tokens") == "0":
        load.set("cache_prompt", False, "request")
    load.slots.release(found[1], found[2], None if given.get("truncated") == "true" else held, load.line)


@rule("idle", r"all slots are idle")
def _idle(load: ModelLoad, found: Match) -> None:
    _ready(load)
    load.slots.rest()


@rule(
    "truncated",
    rf"input truncated.{{0,80}}?n_ctx ?= ?(?P<limit>{INT})(?:.{{0,80}}n_prompt_tokens = (?P<prompt>{INT}))?",
)
@rule("exceeds", rf"request \((?P<prompt>{INT}) tokens\) exceeds the available context size \((?P<limit>{INT}) tokens")
@rule("exceeds", rf'input exceeds context length" prompt=(?P<prompt>{INT}) limit=(?P<limit>{INT})')
def _too_long(load: ModelLoad, found: Match) -> None:
    count_cut(load.activity, int(found["prompt"] or 0), int(found["limit"]))


@rule("truncating", rf'truncating input prompt" limit=({INT}) prompt=({INT})(?: keep=({INT}))?')
def _cut_by_ollama(load: ModelLoad, found: Match) -> None:
    """Its own runners log the context as the limit. Over llama-server it logs the length that is left."""
    limit, facts = int(found[1]), load.facts
    context = limit
    if "source=llama_server.go" in found.string or runs_llama_server(facts):
        context = (facts.n_ctx or 0) // (facts.n_parallel or 1)
        if not limit <= context <= 2 * limit:
            context = _context_before_cut(limit, int(found[3] or 0))
    count_cut(load.activity, int(found[2]), context, kept=limit)


def _context_before_cut(limit: int, keep: int) -> int:
    """Ollama keeps the first `keep` tokens and half of the rest, or in some versions all but one of the context."""
    if (limit + 1) % 256 == 0:
        return limit + 1
    doubled = 2 * limit - min(keep, limit)
    return doubled - doubled % 2


@rule(
    "shift shifting", rf"slot(?: \d{{1,4}} ?:)? context shift|context limit hit - shifting(?:.{{0,20}} limit=({INT}))?"
)
def _shift(load: ModelLoad, found: Match) -> None:
    load.activity.shifts += 1
    load.activity.cut_to = max(load.activity.cut_to, int(found[1] or 0))


@rule("exceeds", r"the request exceeds the available context size")
def _too_long_in_2025(load: ModelLoad, found: Match) -> None:
    count_cut(load.activity)


@rule("Context", r"send_error: .{0,60}Context size has been exceeded")
def _cache_full(load: ModelLoad, found: Match) -> None:
    load.activity.cache_full += 1


@rule("sleep", rf"^sleep-idle-seconds = ({INT})$")
def _preset_sleeps(load: ModelLoad, found: Match) -> None:
    load.facts.other["--sleep-idle-seconds"] = found[1]


@rule("sleeping", r"server is entering sleeping state")
def _sleep(load: ModelLoad, found: Match) -> None:
    load.scheduler.unloaded(load, "slept")


@rule("spawning", r"spawning server instance with name=(?:.{0,200} on port (\d{4,5}))?")
def _router_loads(load: ModelLoad, found: Match) -> None:
    load.scheduler.manages, load.scheduler.keep_alive_s = True, float("inf")
    load.scheduler.spawned = found[1] or ""
    load.scheduler.clock.now()


@rule("LRU", r"models_max limit reached, removing LRU")
def _router_evicts(load: ModelLoad, found: Match) -> None:
    load.scheduler.unloaded(load, "evicted")
