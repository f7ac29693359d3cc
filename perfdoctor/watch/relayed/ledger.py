"""Turns exchanges into each client's requests."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from perfdoctor.engines.relay.exchange import Exchange
from perfdoctor.record.events import USUAL_KEEP_ALIVE_S, Absence, Load, count_cut, count_load
from perfdoctor.record.facts import Facts
from perfdoctor.record.relayed import MOST_REQUESTS, Ending, Relayed
from perfdoctor.record.samples import Phase
from perfdoctor.watch.relayed.billing import as_the_server_reads
from perfdoctor.watch.relayed.clients import Client, Clients, load_options
from perfdoctor.watch.relayed.differences import Difference
from perfdoctor.watch.relayed.history import History, Seen
from perfdoctor.watch.relayed.prompts import Prompt, prompt_of
from perfdoctor.watch.relayed.replies import Reply
from perfdoctor.watch.relayed.sums import count_relayed
from perfdoctor.watch.relayed.timeline import Stay, Timeline
from perfdoctor.watch.router import RoutedModel

_MOST_MODELS = 8
_MOST_STAYS = 512

_QUEUE_FULL = (429, 503)


@dataclass
class Settled:
    client: Client
    request: Relayed
    difference: Difference | None


@dataclass
class _Open:
    number: int
    client: Client
    prompt: Prompt
    stay: Stay
    reply: Reply
    options: dict[str, int]
    uncached: bool
    leaves: bool  # it names a keep-alive of its own
    wakes: bool  # a router's model was asleep


@dataclass
class _Model:
    history: History
    last: Stay | None = None
    options: dict[str, int] = field(default_factory=dict)
    leaves: bool = False


class Ledger:
    def __init__(self, server: Facts) -> None:
        self.clients = Clients()
        self.routed: dict[str, RoutedModel] = {}  # a router's models, by name and alias
        self._timeline = Timeline(server.n_parallel or (1 if server.binding_version else None))
        self._routed_timelines: dict[str, Timeline] = {}
        self.unread = 0  # requests whose body was no JSON object
        self._server = server
        # Such a server answers with its one model, whatever name a client gives.
        self._one_model = not server.host_app and bool(server.model_path or server.binding_version)
        self._count = 0
        self._open: dict[Exchange, _Open | None] = {}
        self._stays: deque[Stay] = deque(maxlen=_MOST_STAYS)
        self._kept: deque[Client] = deque()  # whose each kept request is
        self._models: dict[str, _Model] = {}

    @property
    def open_count(self) -> int:
        return len(self._open)

    def forget_slots(self) -> None:
        """Call when the server has ended: the next one may have another number of them."""
        self._timeline.slots = None

    def state(self) -> tuple[str | None, Phase]:
        """Who is being served, and in which phase."""
        entries = sorted(filter(None, self._open.values()), key=lambda entry: -entry.reply.chunks)
        if not entries:
            return None, "idle"
        first = entries[0]
        if first.stay.awaits_load and first.stay.seen_ready is None and not first.reply.chunks:
            return first.client.name, "load"
        return first.client.name, "generation" if first.reply.chunks or not first.stay.streamed else "prompt"

    def look(self, arrivals: Iterable[Exchange]) -> list[Settled]:
        """Reads what has come since the last look, and gives the requests that have ended."""
        self._open |= dict.fromkeys(arrivals)
        # Noted first, so that the last bytes of each have come when it is read.
        ended = {exchange: exchange.ended for exchange in self._open if exchange.ended is not None}
        for exchange, entry in self._open.items():
            if entry is None and (exchange.sent or exchange in ended):
                self._open[exchange] = entry = self._enter(exchange)
            if entry:
                for at, data in exchange.take_reads():
                    entry.reply.add(at, data)
                entry.stay.began = entry.reply.first
                self._note_readiness(entry.stay)
                if exchange in ended:
                    entry.stay.until = entry.reply.last or ended[exchange]
        settled = []
        for exchange in sorted(ended, key=ended.__getitem__):
            entry = self._open.pop(exchange)
            assert entry is not None
            settled.append(self._settle(exchange, entry, ended[exchange]))
        return settled

    def _enter(self, exchange: Exchange) -> _Open:
        parsed = exchange.take_body()
        body, self.unread = parsed or {}, self.unread + (parsed is None)
        model = body["model"][:200] if isinstance(body.get("model"), str) and not self._one_model else ""
        model = self.routed[model].name if model in self.routed else model
        client = self.clients.of(exchange.agent, exchange.key, model, parsed)
        streamed = bool(body.get("stream", parsed is None or exchange.route.startswith("ollama")))
        self._count += 1
        client.activity.most_open = max(client.activity.most_open, self._open_at(exchange.at))
        stay, uncached = Stay(model, exchange.at, streamed), body.get("cache_prompt") is False
        leaves = body.get("keep_alive") is not None and not str(body["keep_alive"]).startswith("-")
        status = exchange.statuses.get(model, "loaded")
        stay.awaits_load = status != "loaded"
        prompt = prompt_of(as_the_server_reads(body, exchange.route, self._facts_of(model)))
        reply, options = Reply(streamed), load_options(body)
        return _Open(self._count, client, prompt, stay, reply, options, uncached, leaves, wakes=status == "sleeping")

    def _note_readiness(self, stay: Stay) -> None:
        model = self.routed.get(stay.model)
        if model and model.status == "loaded" and model.seen_at > stay.arrived and stay.seen_ready is None:
            stay.seen_ready = model.seen_at

    def _facts_of(self, model: str) -> Facts:
        return self.routed[model].facts_over(self._server) if model in self.routed else self._server

    def _timeline_of(self, model: str) -> Timeline:
        """Each of a router's models has slots of its own."""
        if model not in self.routed:
            return self._timeline
        timeline = self._routed_timelines.setdefault(model, Timeline(None))
        timeline.slots = self._facts_of(model).n_parallel
        return timeline

    def _open_at(self, at: float) -> int:
        return sum(it.at <= at and (it.ended is None or it.ended > at + 0.02 or it.at == at) for it in self._open)

    def _settle(self, exchange: Exchange, entry: _Open, ended: float) -> Settled:
        client, reply, stay = entry.client, entry.reply, entry.stay
        reply.finish()
        ending = _ending(exchange, reply)
        request = Relayed(
            entry.number, round(exchange.at, 4), round(ended - exchange.at, 4), exchange.route, exchange.status, ending
        )
        request.streamed = reply.streamed
        self._keep(client, request)
        activity, found = client.activity, None
        if ending == "refused" or not (exchange.status or ending == "abandoned"):
            request.prompt_tokens = reply.prompt_tokens or 0
            activity.refused += exchange.status in _QUEUE_FULL and self._open_at(exchange.at) > 0
            if reply.too_long:
                count_cut(activity, request.prompt_tokens, int(reply.counts.get("n_ctx", 0)))
            return Settled(client, request, None)

        others = [*self._stays, *(each.stay for each in self._open.values() if each)]
        split = self._timeline_of(stay.model).split(stay, reply, ended, others)
        request.load_ms, request.queue_ms = _ms(split.load_s or None), _ms(split.queue_s)
        request.ttft_ms = None if stay.began is None else _ms(stay.began - stay.arrived)
        request.gen_tokens = reply.gen_tokens
        if split.generation_s and request.gen_tokens > 1:
            request.gen_tps = round((request.gen_tokens - 1) / split.generation_s, 2)
        if ending == "answered" or reply.chunks:
            client.model, client.context = stay.model or None, entry.options.get("num_ctx")
            model = self._model(stay.model)
            if split.load_s:
                self._count_load(entry, model, split.load_s)
            model.last, model.options, model.leaves = stay, entry.options, entry.leaves
            model.history.context = client.context or self._facts_of(stay.model).n_ctx
            # The server's own timer leaves out the waits that no cache would have saved.
            prompt_s = split.prompt_s and min(split.prompt_s, reply.prompt_s or split.prompt_s)
            counted = reply.prompt_tokens or entry.prompt.tokens
            seen = Seen(request, entry.prompt, stay, counted, reply.read_tokens, prompt_s, reply.reasoned)
            seen.uncached, seen.cut = entry.uncached, reply.too_long
            found = model.history.judge(seen)
            if seen.cut:
                uncut = max(request.prompt_tokens, round(len(entry.prompt.text) / seen.chars_a_token))
                count_cut(activity, uncut, (model.history.context or 0) if self._server.host_app else 0)
            self._stays.append(stay)
        count_relayed(client, request, split, reply)
        return Settled(client, request, found)

    def _keep(self, client: Client, request: Relayed) -> None:
        client.traffic.count += 1
        client.traffic.failed += request.ending in ("refused", "broken")
        client.traffic.requests.append(request)
        self._kept.append(client)
        if len(self._kept) > MOST_REQUESTS:
            del self._kept.popleft().traffic.requests[0]

    def _model(self, name: str) -> _Model:
        model = self._models.pop(name, None) or _Model(History(is_host_app=bool(self._server.host_app)))
        self._models = dict(list(self._models.items())[1 - _MOST_MODELS :]) | {name: model}
        return model

    def _count_load(self, entry: _Open, model: _Model, seconds: float) -> None:
        activity, last, stay = entry.client.activity, model.last, entry.stay
        if any(it.model == stay.model and it.loaded and it.loaded > stay.arrived for it in self._stays):
            activity.loads.add(seconds, count=0)  # several requests can wait for one load
            return
        load = Load(
            seconds, contexts=tuple(filter(None, (each.get("num_ctx") for each in (entry.options, model.options))))
        )
        if last:
            load.absence = absence = Absence("slept" if entry.wakes else None)
            absence.another_came = any(it.model != stay.model and it.until > last.until for it in self._stays)
            # A router has no keep-alive, and takes no load options.
            if not stay.awaits_load:
                absence.options_changed = entry.options != model.options
                absence.idle_s = stay.arrived - last.until
                absence.keep_alive_s = 0.0 if model.leaves and not absence.options_changed else USUAL_KEEP_ALIVE_S
        count_load(activity, load)


def _ending(exchange: Exchange, reply: Reply) -> Ending:
    if exchange.status >= 300 or (reply.failed and not reply.chunks):
        return "refused"
    # Clients hang up as soon as they have read the last event.
    return "broken" if reply.failed else "answered" if reply.done else exchange.ending


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else round(1000 * seconds, 1)
