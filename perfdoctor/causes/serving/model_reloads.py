from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.record.activity import Activity, Tally, Unload
from perfdoctor.record.change import Change
from perfdoctor.record.wait import spoken
from perfdoctor.settings.dialects.config_ini import is_key_for
from perfdoctor.state.case import Case
from perfdoctor.state.traffic import MATTERS, activity_of, price, same_log, share_of, times, whole_log

_SLEEP = "--sleep-idle-seconds"
_LEAST_S = 2.0
_HOLDS_MEMORY = "The model keeps its memory while idle"
_REASONS: dict[Unload, str] = {
    "expired": "it is unloaded when idle",
    "slept": "the server sleeps when idle",
    "evicted": "models take each other's place",
    "options": "requests ask for different load options",
    "crashed": "its runner dies",
    "unknown": "the log does not say why",
}


def detect(case: Case) -> Suspicion | Lacks | None:
    if not (own := activity_of(case)):
        return _while_measured(case) or _by_settings(case)
    whole = whole_log(case)
    if not whole.reloads:
        return _by_unloads(case, own, whole) or _by_settings(case)
    # The loads of one log are one finding, on the run that lost most.
    if max(sorted(same_log(case), key=lambda run: run.name), key=lambda run: _lost(run.facts.activity)) is not case.run:
        return None
    seconds, count = _lost(whole)
    why = max(whole.reloads, key=lambda why: (why != "unknown", whole.reloads[why].seconds, whole.reloads[why].count))
    share, evidence = share_of(whole, seconds), _evidence(case, whole)
    summary = f"A model was loaded again {times(count)}: {_reason(whole, why)}"
    # One load after a long pause is what a keep-alive is for.
    least = 3 * MATTERS if count == 1 and why == "expired" else MATTERS
    # Models that take turns spread their loads over the clients of one server.
    of_all_clients = seconds + sum(_lost(peer.facts.activity)[0] for peer in case.peers if peer.traffic)
    if seconds and (of_all_clients < _LEAST_S or share < least):
        return Suspicion("harmless", f"{summary}, which cost {price(whole, seconds)}", evidence, seconds=seconds)
    if not seconds and count == 1 and why == "expired":
        return Suspicion("harmless", summary, evidence)
    sure = count > 1 or (why != "unknown" and share >= 2 * MATTERS and seconds >= 5 * _LEAST_S)
    # With no request lines, nothing shows how much else there was to wait for.
    cost = share if seconds and whole.requests else 0.5
    return _suspicion(
        case, whole, why, Suspicion("likely" if sure else "possible", summary, evidence, cost, seconds=seconds or None)
    )


def _while_measured(case: Case) -> Suspicion | None:
    """perfdoctor's requests follow each other at once, so a host that unloads between them does so for anyone."""
    seen, run = case.facts.activity, case.run
    if not seen or not seen.reloads or not seen.placed:
        return None
    seconds, count = _lost(seen)
    why = max(seen.reloads, key=lambda why: seen.reloads[why].count)
    reason = "it is unloaded after every request" if why == "expired" else _reason(seen, why)
    summary = f"The model was loaded again for {count} of {seen.placed} requests: {reason}"
    settings = case.facts.host_settings
    evidence = [f"{name}={settings[name]}" for name in ("keep_alive", "OLLAMA_KEEP_ALIVE") if name in settings][:1]
    evidence.append(f"each load took {spoken(seconds / count)}")
    tokens = case.profile.gen_tokens if case.profile else run.gen_tokens or 0
    answer = max((run.ttft_ms or 0.0) / 1000, seconds / seen.placed) + tokens / (run.gen_tps or 1.0)
    sure = 2 * count >= seen.placed and (count > 1 or why == "expired")
    found = Suspicion("likely" if sure else "possible", summary, evidence, seconds / seen.placed / answer)
    found = _suspicion(case, seen, why, found)
    if why == "expired" and "keep_alive" in settings:
        found.changes = [found.changes[0].then(Change({"request.keep_alive": None}))]
    elif why != "expired":
        found.changes = []  # the other client would be missing from the experiment
    return found


def _lost(activity: Activity | None) -> tuple[float, int]:
    """Seconds, with those of the prompts whose cache went with the model, and loads."""
    if activity is None:
        return 0.0, 0
    loads = activity.reloads.values()
    return sum(each.seconds for each in loads) + activity.rereads.get("load", Tally()).seconds, sum(
        each.count for each in loads
    )


def _reason(whole: Activity, why: Unload) -> str:
    if why == "options" and len(whole.contexts) > 1:
        return f"requests ask for different contexts ({', '.join(map(str, whole.contexts))})"
    return _REASONS[why]


def _evidence(case: Case, whole: Activity) -> list[str]:
    counted = f"{whole.loads.count} loads" + (f" took {spoken(whole.loads.seconds)}" if whole.loads.seconds else "")
    return case.log.unloaded[:1] + case.log.load_ended[:1] + [counted] * bool(whole.loads.count)


def _by_unloads(case: Case, own: Activity, whole: Activity) -> Suspicion | None:
    """An excerpt can end before the load that follows. One eviction among requests is a change of model."""
    leasts: dict[Unload, int] = {"options": 1, "evicted": 2 if whole.requests else 1, "expired": 3}
    for why, least in leasts.items():
        if own.unloads.get(why) and whole.unloads.get(why, 0) >= least and whole.loads.count <= (why != "evicted") + 1:
            summary = f"A model was unloaded {times(whole.unloads[why])}: {_REASONS[why]}"
            return _suspicion(
                case, whole, why, Suspicion("possible", summary, _evidence(case, whole) or [summary], 0.4)
            )
    return None


def _by_settings(case: Case) -> Suspicion | None:
    facts = case.facts
    keep_alive = facts.host_settings.get("OLLAMA_KEEP_ALIVE", "")
    # In a log or a measurement, the loads themselves tell.
    if facts.front_end and not facts.activity and keep_alive and not keep_alive.strip("0smh"):
        summary = "The model is unloaded after every request, unless that asks for a keep_alive"
        return _suspicion(
            case, Activity(), "expired", Suspicion("likely", summary, [f"OLLAMA_KEEP_ALIVE={keep_alive}"], 0.5)
        )
    sleep, ttl = str(facts.other.get(_SLEEP, "")), facts.host_settings.get("ttl", "")
    why: Unload = "slept" if sleep.isdecimal() else "expired"
    if not (sleep.isdecimal() or ttl) or (facts.activity and facts.activity.requests > 1):
        return None
    load_ms = case.run.load_ms or facts.load_ms
    summary = f"The model is unloaded after {ttl or sleep} idle seconds, and the next request waits for it to load"
    evidence = [f"{_SLEEP} {sleep}" if why == "slept" else f"ttl: {ttl}"]
    found = Suspicion("possible", summary + (f" ({spoken(load_ms / 1000)})" if load_ms else ""), evidence, 0.1)
    found.settle = "the server's log over a working day, which counts the loads"
    return _suspicion(case, Activity(), why, found)


def _suspicion(case: Case, whole: Activity, why: Unload, found: Suspicion) -> Suspicion:
    # A router's watched clients are runs of one server, as the loads of one log are.
    clients = [case.run, *case.peers] if case.run.traffic or case.watched else []
    models = max(2, len({run.facts.model_path for run in [*same_log(case), *clients]} - {None}))
    if why == "slept":
        # No experiment: a measurement never lets the server sleep.
        found.advice = f"Remove {_where_sleep_is_set(case)}, or raise it above your pauses"
        found.behaviour = _HOLDS_MEMORY
    elif why == "crashed":
        found.advice = "Mend the crash that is logged before each load; if memory ran out, lower the context"
    elif case.app.swaps_servers and why == "evicted":
        found.advice = (
            "If they fit together, list them in one of the groups of llama-swap's config.yaml, with swap: false"
        )
    elif case.app.swaps_servers:
        found.advice, found.behaviour = "Set ttl: 0 for the model in llama-swap's config.yaml", _HOLDS_MEMORY
    elif not case.app.schedules:
        found.advice = f"If they fit together, start the router with --models-max {models}; or use one model"
    elif why == "expired":
        found.changes, found.behaviour = [Change(env={"OLLAMA_KEEP_ALIVE": "-1"})], _HOLDS_MEMORY
        found.advice = "A keep_alive in a request wins over it: send none."
    elif why == "options":
        found.changes = [Change({"n_ctx": max(whole.contexts)})] if len(whole.contexts) > 1 else []
        found.advice = (
            "Have every client send the same options: num_ctx, num_batch, num_gpu and num_thread each reload."
        )
    elif why == "evicted" and 0 < _limit(case) < models:
        found.changes = [Change(env={"OLLAMA_MAX_LOADED_MODELS": str(models)})]
    elif why == "evicted":
        found.advice = (
            "Use one model for every task, or lower num_ctx (OLLAMA_CONTEXT_LENGTH) until the models fit together; "
            f"OLLAMA_MAX_LOADED_MODELS must allow {models}"
        )
    else:
        found.changes = [Change(env={"OLLAMA_KEEP_ALIVE": "-1"})]
        found.advice = "Have every client send the same options (num_ctx above all), and no keep_alive."
        found.settle = "the log with OLLAMA_DEBUG=1, which gives the reason for each unload"
    return found


def _where_sleep_is_set(case: Case) -> str:
    files = [file for file in case.facts.config_ini if any(is_key_for(key, [_SLEEP]) for key in file.keys or ())]
    places = [f"{_SLEEP.removeprefix('--')} from {file.path}" for file in files]
    is_on_the_line = any(is_key_for(key, [_SLEEP]) for file in files for key in file.also_on_the_line)
    if is_on_the_line or not files:
        places.insert(0, _SLEEP)
    return " and ".join(places)


def _limit(case: Case) -> int:
    limit = case.facts.host_settings.get("OLLAMA_MAX_LOADED_MODELS", "")
    return int(limit) if limit.isdecimal() else 0


CAUSE = Cause(
    id="model-reloads",
    title="The model is loaded again and again",
    explanation="A host unloads a model that sits idle, that another needs the room of, or that a request wants with "
    "other load options. The next request waits for the whole load, and then reads its prompt again.",
    signs="Several loads of one model in the log of Ollama, llama-swap or llama-server's router; an expired "
    "keep-alive or `ttl`; loads that differ in their context; `--sleep-idle-seconds`.",
    look_alikes="A first load, a restart of the server, two models that both stay loaded, and one load after a long "
    "pause. Ollama prints `started in` once for each request that was waiting.",
    remedy="Keep the model loaded (`OLLAMA_KEEP_ALIVE=-1`, `ttl: 0`), give every client one context, and let models "
    "that take turns fit together.",
    detect=detect,
    slows="load",
)
