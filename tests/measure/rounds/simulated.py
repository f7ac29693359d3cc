"""A server with slots and a prompt cache, played on the scripted machine's clock."""

import os
from dataclasses import dataclass, field

from perfdoctor.record.recording import Answer, RoundRequest


@dataclass
class Server:
    company: float = 0.2  # what each further request adds to a step; 1 gains nothing from batching
    word_ms: float = 1.0
    rewinds: bool = True  # False is a sliding window, which loses the cache unless it is kept whole


@dataclass
class _Job:
    client: int
    turn: object
    number: int
    sent: float
    words: list = field(default_factory=list)
    answer: Answer = field(default_factory=Answer)


class SimulatedRound:
    def __init__(self, server, engine, request_for, on_phase):
        self.server, self.engine, self.request_for = server, engine, request_for
        self.slots = [[] for _ in range(engine.typed.n_parallel or 1)]
        self.now, self.done = 0.0, []

    def play(self, clients):
        machine = self.engine.machine
        self.pace = self.engine.luck * machine.rng.lognormvariate(0, machine.noise) / 1000
        self.clients, self.waiting, active = clients, [], {}
        for client in range(len(clients)):
            self._next(client, 1, None)
        while self.waiting or active:
            self.waiting.sort(key=lambda job: job.sent)
            self.now = self.now if active else max(self.now, self.waiting[0].sent)
            while self.waiting and self.waiting[0].sent <= self.now and len(active) < len(self.slots):
                self._admit(self.waiting.pop(0), active)
            step = machine.token_ms(self.engine.typed) * (1 + self.server.company * (len(active) - 1))
            self.now += step * self.pace
            for slot, job in list(active.items()):
                job.answer.times.append(self.now - job.sent)
                job.answer.tokens.append(1)
                if len(job.answer.tokens) == job.turn.tokens:
                    self._end(active.pop(slot))
                    self._next(job.client, job.number + 1, " said" * job.turn.tokens)
        machine.now += self.now
        return sorted(self.done, key=lambda each: each.at)

    def _admit(self, job, active):
        facts = self.engine._facts(self.request_for(job.turn).fields)
        if facts.n_ctx and len(job.words) > facts.n_ctx // len(self.slots):
            job.answer.cut = True
            return self._end(job)
        kept = {at: len(os.path.commonprefix([held, job.words])) for at, held in enumerate(self.slots)}  # noqa: RUF071
        slot = max((at for at in kept if at not in active), key=lambda at: (kept[at], not self.slots[at]))
        cached = kept[slot] if facts.cache_prompt is not False and (self.server.rewinds or facts.swa_full) else 0
        job.answer.prompt_tokens, job.answer.cached_tokens = len(job.words), cached
        self.now += (len(job.words) - cached) * self.server.word_ms * self.pace
        self.slots[slot], active[slot] = job.words, job
        return None

    def _end(self, job):
        turn = job.turn
        asked = turn.tokens, turn.shared, turn.steady
        self.done.append(RoundRequest(job.client + 1, job.number, job.sent, job.answer, *asked))

    def _next(self, client, number, said):
        try:
            turn = self.clients[client].send(said)
        except StopIteration:
            return
        self.waiting.append(_Job(client, turn, number, max(self.now, turn.at), turn.prompt.split()))
