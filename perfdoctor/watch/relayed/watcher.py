"""Watching a server through the relay, which sees every request whole and so needs no polling."""

import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache

from perfdoctor.engines.http.urls import root_of
from perfdoctor.engines.process import tree
from perfdoctor.engines.relay.exchange import Exchange
from perfdoctor.engines.relay.relay import Relay
from perfdoctor.engines.running.local_server import with_log
from perfdoctor.engines.running.polling import NoAnswer, Poller
from perfdoctor.engines.running.target import Target
from perfdoctor.probes.sampling.sampler import Sampler
from perfdoctor.record.errors import UserError
from perfdoctor.record.recording import Run
from perfdoctor.record.relayed import MOST_REQUESTS
from perfdoctor.record.samples import Phase, Sample
from perfdoctor.record.store import Writer
from perfdoctor.watch.relayed.clients import OTHERS, run_of
from perfdoctor.watch.relayed.ledger import Ledger, Settled
from perfdoctor.watch.router import Router
from perfdoctor.watch.traffic import MOST_CLIENTS
from perfdoctor.watch.watcher import OnLook, Watcher

_LOOK_SECONDS = 0.2
_SAVE_IDLE_SECONDS, _SAVE_BUSY_SECONDS = 5, 60
_GRACE_SECONDS = 30  # for answers that are under way when the time is up
_SWITCH_SECONDS = 0.0005
_ALL_SAMPLES = 1000  # of each phase; later ones are thinned


class RelayWatcher(Watcher):
    needs_key = False  # its clients bring their own

    def __init__(self, target: Target, port: int) -> None:
        if not target.url:
            raise UserError("The process listens on no port that can be seen. Give --listen the server's URL instead.")
        super().__init__(target)
        self.ledger = Ledger(self._server.facts)
        self.relay = Relay(root_of(target.url), port, self.clock)
        self.on_request: Callable[[Settled], None] = lambda _: None
        self.on_ready: Callable[[], None] = lambda: None
        self.is_done: Callable[[], bool] = lambda: False
        self._sampled: Counter[Phase] = Counter()
        self._lacks_key = bool(self._poller and self._poller.refused)
        self._keys_tried: set[str] = set()
        self._trying_key = threading.Lock()
        if self._router or self._lacks_key:
            self.relay.on_arrival = self._note_statuses

    def models_asked(self) -> dict[str, str]:
        return {each.name: each.model for each in self.ledger.clients.all() if each.model}

    def _note_statuses(self, exchange: Exchange) -> None:
        """Only before a router gets a request does it show whether the request will wait for a load."""
        with self._trying_key:
            is_new_key = exchange.key and exchange.key not in self._keys_tried
            if self._lacks_key and is_new_key and len(self._keys_tried) < MOST_CLIENTS:
                self._keys_tried.add(exchange.key)
                self._look_for_router(exchange.key)
        if self._router:
            exchange.statuses = self._router.statuses()

    def _look_for_router(self, key: str) -> None:
        """A server that refused to describe itself is asked again, with the key that a client is sending it."""
        poller = Poller(self._target.url or "", key)
        with suppress(NoAnswer):
            poller.facts()
            self._lacks_key = poller.refused
            if poller.is_router and not poller.refused:
                self._router = Router(poller, self.clock)

    def _add_sample(self, writer: Writer, sample: Sample) -> None:
        """However long the relay is left on, only the latest is in memory, and the file grows ever more slowly."""
        self._sampled[sample.phase] += 1
        count = self._sampled[sample.phase]
        if count % (1 + count // _ALL_SAMPLES) == 0:
            writer.add_sample(sample)
        self.recording.samples[:] = [sample]

    def _loop(self, seconds: float | None, sampler: Sampler, writer: Writer, on_look: OnLook) -> None:
        process, saved, unsaved = self._target.process, -math.inf, False
        with _quick_switches(), self.relay:
            self.on_ready()
            while not self._is_over(seconds):
                unsaved |= self._look()
                if process and not tree.alive(process):
                    self.recording.notes.append(
                        f"The server ended after {self.clock():.0f} s, and the relay went on. "
                        "The settings and the load shown are those of its first process."
                    )
                    sampler.mark(None, "idle", [])
                    process = None
                    self.ledger.forget_slots()
                if process:
                    sampler.mark(*self.ledger.state(), self._pids(process.pid))
                if unsaved and self.clock() - saved > (
                    _SAVE_BUSY_SECONDS if self.ledger.open_count else _SAVE_IDLE_SECONDS
                ):
                    self._save_quietly(writer)
                    saved, unsaved = self.clock(), False
                on_look(*self.ledger.state())
                time.sleep(_LOOK_SECONDS)

    def _is_over(self, seconds: float | None) -> bool:
        grace = _GRACE_SECONDS if self.ledger.open_count else 0
        return self.is_done() or (seconds is not None and self.clock() >= seconds + grace)

    def _look(self) -> bool:
        arrivals = list(self.relay.arrivals())
        if self._ollama or arrivals or self.ledger.open_count:
            self._look_at_loads()
        if self._router:
            self.ledger.routed = self._router.models
        settled = self.ledger.look(arrivals)
        for each in settled:
            self.on_request(each)
        return bool(settled)

    def _save_quietly(self, writer: Writer) -> None:
        """A full disk must not cut the clients off. The last save meets it too, and tells."""
        self._list_runs(self._server_of)
        with suppress(UserError):
            writer.save()

    def _list_runs(self, server_of: Callable[[str | None], Run]) -> None:
        clients = [each for each in self.ledger.clients.all() if each.traffic.count]
        self.recording.runs = [run_of(each, server_of(each.model)) for each in clients] or [server_of(None)]

    def _logged_server_of(self, model: str | None) -> Run:
        server = self._server_of(model)
        logged = self._local.logged_of(server.facts.model_path) if self._router else self._logged()
        # The relay has timed the requests that the log tells of, and knows whose they are.
        facts = replace(with_log(server.facts, logged.facts), activity=None, timings=[], requests=0)
        return replace(server, facts=replace(facts, gen_tps=None, prompt_tps=None), log=logged.log)

    def _finish(self, writer: Writer) -> None:
        self._look()
        described = cache(self._logged_server_of)
        self._list_runs(lambda model: described(model if self._router else None))
        self.recording.notes += self._unseen()
        self.recording.finished = True
        writer.save()

    def _unseen(self) -> Iterator[str]:
        clients = self.ledger.clients.all()
        requests = [each for client in clients for each in client.traffic.requests]
        if not requests:
            yield f"No request for text came through the relay. Point a client at {self.relay.url}, and repeat."
        if any(each.estimated for each in requests):
            yield "The server counts no cached tokens, so shares marked ~ come from the prompts and their times."
        if any(each.ending == "answered" and each.ttft_ms is None and not each.streamed for each in requests):
            yield "Some answers came whole and without the server's timers, so they have no first token or rate."
        if self.ledger.unread:
            yield f"Requests whose body could not be read were passed on and timed all the same: {self.ledger.unread}."
        if sum(client.traffic.count for client in clients) > MOST_REQUESTS:
            yield f"The wait and the findings are of every request, and the table of the latest {MOST_REQUESTS:,}."
        if any(client.name == OTHERS for client in clients):
            yield f"There were too many clients to tell apart, so the later ones are counted as `{OTHERS}`."
        if not self._target.process:
            yield "The server's process was not found here, so no load was sampled. Try --pid."


@contextmanager
def _quick_switches() -> Iterator[None]:
    """While this thread reads or draws, Python would otherwise keep a token waiting for 5 ms at each step."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
