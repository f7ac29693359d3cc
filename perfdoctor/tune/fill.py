"""Prompts as long as the context, in every slot at once. A line that loads can still fail on them."""

import math
from collections.abc import Iterator
from dataclasses import replace

from perfdoctor.causes.evidence.batches import micro_batch
from perfdoctor.causes.evidence.slots import Capacity, capacity_of
from perfdoctor.engines.engine import Request
from perfdoctor.engines.process.failure import CONTEXT_TOO_SMALL
from perfdoctor.measure.job import Job
from perfdoctor.measure.pace import FEWEST_TOKENS
from perfdoctor.record.errors import EngineError
from perfdoctor.record.recording import Answer
from perfdoctor.record.tuning import FULL, Attempt
from perfdoctor.state.case import Case
from perfdoctor.workloads.conversations import Client, Turn

_FIRST_TOKENS, _GROWTH, _LEAST_GROWTH = 256, 4, 1.03
# Shares of the context: left free for a miscount, for the answer at most, and filled after a refusal.
_SLACK, _LONGEST_ANSWER, _AFTER_A_REFUSAL = 0.02, 0.04, 0.93
_ENOUGH_TO_JUDGE = 4000  # tokens; shorter prompts may not fill a batch, and then seem slow
# Each token attends to all before it, so the next stretch is slower than the last.
_SLOWER = 2.0


def capacity_to_fill(case: Case) -> Capacity | None:
    """Return how many requests the line takes at once, and how long each may be."""
    capacity, facts = capacity_of(case), case.facts
    if not capacity:
        return None
    if case.profile and case.profile.task != "generate":
        # An encoder reads its input in one micro-batch, and has no positions beyond those that it was trained on.
        longest = min(filter(None, (capacity.alone, micro_batch(case), facts.n_ctx_train)))
        capacity = Capacity(capacity.slots, longest, min(longest, capacity.together))
    if case.about.is_binding or not case.about.is_server:
        return Capacity(1, capacity.alone, capacity.alone)
    return capacity


def seconds_to_fill(job: Job, name: str, capacity: Capacity, prompt_tokens: int) -> float:
    """Estimate the time of a whole fill from the run's speed on prompts of `prompt_tokens`."""
    speed = job.slicer.speeds.get(name)
    tokens = capacity.slots * capacity.together + (capacity.alone if capacity.is_shared else 0)
    return _SLOWER * tokens * speed.prompt_seconds / prompt_tokens if speed else 0.0


class Fill:
    """Fills every slot at once, and then one slot alone if that can hold more. The attempt records how far it got."""

    def __init__(self, job: Job, attempt: Attempt, seconds: float) -> None:
        self._job, self._attempt, self._name = job, attempt, attempt.trial
        self._ends = job.remaining() - seconds
        self._request = replace(job.slicer.request(self._name, 0, FEWEST_TOKENS), chat=False, messages=[])
        self._sent: tuple[int, int] | None = None  # the latest prompts: how many, and the tokens of each

    def run(self) -> None:
        attempt = self._attempt
        try:
            if not attempt.slots_are_full:
                for tokens in self._ever_longer(attempt.slots, attempt.slot_context or 0):
                    attempt.slot_tokens = max(tokens, attempt.slot_tokens or 0)
                    attempt.tokens = max(tokens, attempt.tokens or 0)
            if attempt.slots_are_full and not attempt.is_full:
                for tokens in self._ever_longer(1, attempt.context or 0):
                    attempt.tokens = max(tokens, attempt.tokens or 0)
        except EngineError as error:
            self._job.fleet.fail(self._name, error)
            attempt.failure = self._with_its_moment(error)

    def _with_its_moment(self, error: EngineError) -> str:
        """Each message is spelt out whole, so that a report knows it for perfdoctor's own."""
        if self._sent is None:
            return f"at its load {error}"
        clients, tokens = self._sent
        if clients == 1:
            return f"on a prompt of {tokens:,} tokens {error}"
        return f"on {clients} prompts at once of {tokens:,} tokens {error}"

    def _ever_longer(self, clients: int, context: int) -> Iterator[int]:
        """Send ever longer prompts, as far as the time allows, and yield the shortest of each set that is answered.

        A client's prompts begin alike, so each is read on top of the last. The short ones show how fast the engine
        reads, and how it counts.
        """
        answer_tokens = self._answer_tokens(clients, context)
        target = context - answer_tokens - max(FEWEST_TOKENS, round(_SLACK * context))
        wanted, done = min(_FIRST_TOKENS, target // _GROWTH), 0
        counted_as, was_refused = 1.0, False  # the engine's tokens for each one that is asked for
        while wanted > _LEAST_GROWTH * done:
            self._load()
            self._job.progress.detail(f"{done:,} of {context:,} tokens")
            self._sent = clients, wanted
            asked, began = max(1, int(wanted / counted_as)), self._job.remaining()
            # An engine that starts for each request may not count a beginning that it has saved, so it gets a new one.
            first = 0 if self._job.fleet.loaded[self._name].resident else done
            prompts = [self._job.slicer.prompt_of(self._name, asked, first + client) for client in range(clients)]
            answers = self._send(prompts, answer_tokens)
            counts = [answer.prompt_tokens or asked for answer in answers]
            if any(answer.cut for answer in answers):
                if was_refused:
                    raise EngineError(f"it refused or shortened what a context of {context:,} should hold")
                # Our count may have been a little low.
                self._job.fleet.stop(self._name)
                was_refused, target = True, min(target, int(_AFTER_A_REFUSAL * context))
                wanted = min(wanted, target)
                continue
            if min(counts) <= done:
                return  # the engine may have shortened it in silence, so no more has been shown
            rate = (min(counts) - done) / max(began - self._job.remaining(), 1e-3)
            done, counted_as = min(counts), max(counts) / asked
            yield done
            affordable = (self._job.remaining() - self._ends) * rate
            is_hopeless = done >= _ENOUGH_TO_JUDGE and done + affordable < FULL * context
            if is_hopeless and self._attempt.required:
                return  # only a whole fill would be of use
            wanted = int(min(target, _GROWTH * done, done + affordable / _SLOWER))

    def _answer_tokens(self, clients: int, context: int) -> int:
        """A slot makes a token for each batch that the others read, and must stay busy until the last has read all."""
        batches = math.ceil((clients - 1) * context / (self._job.fleet.facts(self._name).n_batch or context))
        return FEWEST_TOKENS + min(batches, int(_LONGEST_ANSWER * context))

    def _load(self) -> None:
        fleet = self._job.fleet
        if self._name not in fleet.loaded:
            fleet.stop_all()
            fleet.start(self._name, self._attempt.stage, self._request)

    def _send(self, prompts: list[str], answer_tokens: int) -> list[Answer]:
        """Send the prompts at once. A prompt that is refused as too long gets an answer that is marked as cut."""
        fleet, turns = self._job.fleet, [self._turn(prompt, answer_tokens) for prompt in prompts]

        def request_for(turn: Turn) -> Request:
            request = replace(self._request, prompt=turn.prompt, tokens=turn.tokens, inputs=turn.inputs)
            return replace(request, in_round=True, in_company=True, stream=True) if len(turns) > 1 else request

        try:
            if len(turns) == 1:
                return [fleet.ask(self._name, request_for(turns[0]))[0]]
            requests, _ = fleet.play(self._name, [_client_of(turn) for turn in turns], request_for)
        except EngineError as error:
            if str(error) != CONTEXT_TOO_SMALL:
                raise
            return [Answer(cut=True)]
        return [request.answer for request in requests]

    def _turn(self, prompt: str, answer_tokens: int) -> Turn:
        if self._request.task == "generate":
            return Turn(prompt, answer_tokens)
        return Turn(self._request.prompt, answer_tokens, inputs=[prompt])


def _client_of(turn: Turn) -> Client:
    yield turn
