"""What the engine and its hosts say of their own speed."""

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.rule import DURATION, INT, NUMBER, Match, fields, integer, nothing, number, rule, seconds_in
from perfdoctor.record.activity import Span
from perfdoctor.record.events import Load, count_load, count_stall
from perfdoctor.settings.descriptions import about

_RATE = rf"(?:[^()]{{0,12}}\([^(),]{{0,40}}, ({NUMBER}) tokens per second)?"
_LEAST_LOAD_S = 0.5  # Ollama reports some load time for a model that is in memory


@rule("eval", rf"(prompt )?eval time = ({NUMBER}) ms / ({INT}){_RATE}", LoadStage.SERVING)
def _eval(load: ModelLoad, found: Match) -> None:
    prompt, ms, tokens, rate = found.groups()
    if not load.requests.closed:
        load.requests.add("prompt" if prompt else "gen", int(tokens), float(ms), load.line, float(rate or 0))
        if not found.start():
            load.front_end("llama-server")


@rule("sample sampling", rf"sampl(?:e|ing) time = ({NUMBER}) ms(?: / ({INT}))?", LoadStage.SERVING)
def _sampling(load: ModelLoad, found: Match) -> None:
    if not load.requests.closed:
        timing = load.requests.timing("sample_ms", "prompt_ms", "gen_ms")
        timing.sample_ms, timing.sample_runs = float(found[1]), integer(found[2])
        load.activity.generations.seconds += timing.sample_ms / 1000
        load.quote("timings")


@rule("total", rf"total time = ({NUMBER}) ms", LoadStage.SERVING, own=False)
def _total(load: ModelLoad, found: Match) -> None:
    if not load.requests.closed:
        load.requests.timing("total_ms").total_ms = float(found[1])


@rule("predict", rf"predict time = ({NUMBER}) ms / ({NUMBER}) ms per token", LoadStage.SERVING)
def _predict_in_march_2023(load: ModelLoad, found: Match) -> None:
    if float(found[2]):
        load.requests.add("gen", round(float(found[1]) / float(found[2])), float(found[1]), load.line)


def _another_process(load: ModelLoad, found: Match) -> bool:
    summed_up = load.requests.closed and ("sweep" not in load.keys or load.facts.load_ms is None)
    # The chat client prints the server's lines too.
    chat = load.facts.load_ms is None and load.facts.front_end == "llama-cli"
    return not (summed_up or chat or load.rows) and load.facts.load_ms != float(found[1])


@rule("load", rf"load time = ({NUMBER}) ms", LoadStage.SERVING, "load time", differs=_another_process)
def _load_time(load: ModelLoad, found: Match) -> None:
    if load.facts.load_ms is None:
        load.set("load_ms", float(found[1]))
        # The binding's load time ends with its first batch, which is also timed as a prompt.
        if not about(load.facts.front_end).is_binding and not load.rows:
            load.scheduler.loaded(load, float(found[1]) / 1000, "timer")


def _timed_by_another_program(load: ModelLoad, found: Match) -> bool:
    return load.facts.front_end != "llama-server" and "llama_perf" in "".join(load.facts.quotes.get("load_ms", []))


# The server prints no load time, so beside one its lines are those of a second program, pasted for comparison.
rule(
    "launch_slot_ print_timing",
    r"^slot (?:launch_slot_|print_timing): ",
    LoadStage.SERVING,
    "load time",
    differs=_timed_by_another_program,
    once=True,
)(nothing)


@rule(
    "encoded decoded generated",
    rf"(encoded|decoded|generated) ({INT}) tokens in ({NUMBER}) s(?:econds)?, speed: ({NUMBER})",
    LoadStage.SERVING,
)
def _speculative(load: ModelLoad, found: Match) -> None:
    tokens, ms, rate = int(found[2]), float(found[3]) * 1000, float(found[4])
    load.requests.add("prompt" if found[1] == "encoded" else "gen", tokens, ms, load.line, rate)
    load.requests.closed = True


@rule("n_drafted n_accept", rf"\bn_(drafted|accept) = ({INT})", LoadStage.SERVING)
def _draft_count(load: ModelLoad, found: Match) -> None:
    setattr(load.requests.timing(), "drafted" if found[1] == "drafted" else "accepted", int(found[2]))


@rule("acceptance", rf"draft acceptance.{{1,30}}?\( ?({INT}) accepted / ({INT}) generated", LoadStage.SERVING)
def _acceptance(load: ModelLoad, found: Match) -> None:
    timing = load.requests.timing("drafted")
    timing.accepted, timing.drafted = int(found[1]), int(found[2])


@rule("remaining", rf"({INT}) prefix-match hit, remaining ({INT}) prompt tokens")
def _prefix_match(load: ModelLoad, found: Match) -> None:
    load.requests.expect(load.requests.task, int(found[1]) + int(found[2]))


@rule("Generation", rf"\[ Prompt: ({NUMBER}) t/s \| Generation: ({NUMBER}) t/s", LoadStage.SERVING)
def _chat_client(load: ModelLoad, found: Match) -> None:
    # It gives no token counts. Timings that do give them take its place.
    load.front_end("llama-cli")
    for name, rate in (("prompt_tps", float(found[1])), ("gen_tps", float(found[2]))):
        if 0 < rate < 1e6:
            load.set(name, rate)


@rule("tg", rf"n_(?:gen|decoded) = {INT}, tg = ({NUMBER}) t/s", LoadStage.SERVING)
def _progress(load: ModelLoad, found: Match) -> None:
    load.set("gen_tps", float(found[1]) or None)


@rule("count", rf"(prompt )?eval count: ({INT}) token", LoadStage.SERVING)
def _ollama_count(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    load.requests.expect("count", int(found[2]))


@rule("duration", rf"(prompt eval|eval|load|total) duration: ({DURATION})", LoadStage.SERVING, own=False)
def _ollama_duration(load: ModelLoad, found: Match) -> None:
    ms = 1000 * seconds_in(found[2])
    if found[1] == "load":
        load.own = True
        load.hint("host_app", "ollama")
        load.hint("load_ms", round(ms, 2))
        _ollama_load(load, ms / 1000)
    elif found[1] != "total" and (tokens := load.requests.sizes.pop("count", 0)):
        load.requests.add("gen" if found[1] == "eval" else "prompt", tokens, ms, load.line)
    _against_total(load, found[1], ms / 1000)


def _against_total(load: ModelLoad, part: str, seconds: float) -> None:
    """`ollama run --verbose` gives a request's whole time first and its generation last. The rest is a stall."""
    requests = load.requests
    if part == "total":
        requests.unclaimed_s, requests.total_line = seconds, load.line
    elif requests.total_line:
        requests.unclaimed_s -= seconds
        if part == "eval":
            count_stall(load.activity, "host", requests.unclaimed_s, (requests.total_line, load.line))
            requests.total_line = ""


def _ollama_load(load: ModelLoad, seconds: float) -> None:
    # Pasted answers can be of several models or machines, so a second load is not called a reload.
    if seconds >= _LEAST_LOAD_S and load.stay is None:
        count_load(load.activity, Load(seconds))
        load.activity.add_span(Span(load.scheduler.clock.turn(), load_s=seconds))


@rule("rate", rf"(prompt )?eval rate: ({NUMBER}) tokens/s", LoadStage.SERVING)
def _ollama_rate(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "ollama")
    load.set("prompt_tps" if found[1] else "gen_tps", float(found[2]) or None)


@rule("generate_timings server_timings", r"^(generate|server)_timings: ", LoadStage.SERVING)
def _response(load: ModelLoad, found: Match) -> None:
    given = fields(found.string)
    if found[1] == "generate":
        load.hint("host_app", "ollama")
    names = {"generate": "prompt_eval_count prompt_eval_duration eval_count eval_duration"}.get(
        found[1], "prompt_n prompt_ms predicted_n predicted_ms"
    )
    prompt, prompt_time, gen, gen_time = (number(given.get(name)) or 0.0 for name in names.split())
    scale = 1e-6 if found[1] == "generate" else 1.0
    cached = integer(given.get("cache_n") or given.get("prompt_eval_cached_count"))
    if found[1] == "generate":
        # Ollama's count includes the cached tokens, and its duration does not.
        prompt = max(0, prompt - (cached or 0))
        _ollama_load(load, (number(given.get("load_duration")) or 0) / 1e9)
    load.requests.add("prompt", int(prompt), prompt_time * scale, load.line)
    timing = load.requests.add("gen", int(gen), gen_time * scale, load.line)
    timing.drafted, timing.accepted = integer(given.get("draft_n")), integer(given.get("draft_n_accepted"))
    if cached is not None:
        timing.request_tokens = cached + int(prompt)
