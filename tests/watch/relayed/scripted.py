"""Exchanges with scripted times and counts, as the relay would have noted them."""

import json

from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.engines.relay.exchange import Exchange
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Recording, Run
from perfdoctor.watch.relayed.clients import run_of
from perfdoctor.watch.relayed.ledger import Ledger
from perfdoctor.watch.relayed.prompts import prompt_of

READ_S, TOKEN_S, TOKENS = 0.002, 0.02, 20  # 500 t/s for a prompt, and 50 for an answer
LLAMA_SERVER = Facts(front_end="llama-server", model_path="m.gguf", n_parallel=1, n_ctx=32768)
OLLAMA = Facts(host_app="ollama")


def exchange_of(body, events, at=0.0, route="chat", key="", status=200, ending="answered"):
    """`events` are times with objects or bytes."""
    exchange = Exchange(route, at, key=key, sent=True, status=status, ending=ending)
    exchange.add_body(body if isinstance(body, bytes) else json.dumps(body).encode())
    for when, event in events:
        exchange.add_read(when, event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n".encode())
    exchange.ended = events[-1][0] if events else at
    return exchange


class Server:
    """One cached prompt, of four characters a token. With `tells` off it gives no count or timer."""

    def __init__(self, facts=LLAMA_SERVER, tells=True):
        self.ledger, self.tells, self.facts = Ledger(facts), tells, facts
        self.now, self.held, self.settled = 0.0, "", []

    def exchange(self, body, key="", arrived=None, cached=None, thinks=False, route="chat"):
        text = prompt_of(body).text
        same = next((at for at, pair in enumerate(zip(text, self.held, strict=False)) if len(set(pair)) > 1), None)
        whole = len(text) // 4
        cached = (
            min(whole - 1, (min(len(text), len(self.held)) if same is None else same) // 4)
            if cached is None
            else cached
        )
        first, arrived = self.now + (whole - cached) * READ_S, self.now if arrived is None else arrived
        delta = {"choices": [{"delta": {"reasoning_content" if thinks else "content": "a"}}]}
        events = [(first + step * TOKEN_S, delta) for step in range(TOKENS)]
        timings = {"prompt_n": whole - cached, "cache_n": cached, "prompt_ms": 1000 * (first - self.now)}
        self.now, self.held = events[-1][0], text
        events.append(
            (self.now, {"choices": [{"finish_reason": "length"}]} | {"timings": timings if self.tells else {}})
        )
        return exchange_of(body | {"stream": True}, events, arrived, route, key)

    def take(self, *exchanges):
        self.settled += self.ledger.look(exchanges)
        self.now += 1
        return self.settled[-1].request

    def ask(self, body, **how):
        return self.take(self.exchange(body, **how))

    @property
    def requests(self):
        return [each.request for each in self.settled]

    def recording(self):
        server = Run("server", "endpoint", facts=self.facts)
        return Recording("watch", finished=True, runs=[run_of(each, server) for each in self.ledger.clients.all()])

    def findings(self):
        return {each.cause: each for each in diagnose(self.recording()).findings}
