"""Requests for a profile, and the slices that come of them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal
from weakref import WeakKeyDictionary

from perfdoctor.engines.engine import Engine, Request
from perfdoctor.engines.process.failure import CONTEXT_TOO_SMALL
from perfdoctor.measure.fitting import probe_for
from perfdoctor.measure.fleet import Fleet
from perfdoctor.measure.lengths import Lengths
from perfdoctor.measure.pace import LONGEST_SLICE, WARMUP_TOKENS, Costs, burst_tokens
from perfdoctor.measure.room import may_be_crowding
from perfdoctor.measure.rounds.pricing import Prices
from perfdoctor.probes.cpu.yardstick import yardstick_ms
from perfdoctor.record.errors import EngineError
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Answer, Slice
from perfdoctor.workloads.conversations import Turn, clients_of, of_first_request, opening, probe
from perfdoctor.workloads.prompts import prompt_for

# Keeps apart the prompts of two runs that talk to one server, which would otherwise share its cache.
_SERIALS_A_RUN, _SERIALS_A_TRY = 100_003, 10_007
# Every process warms up on this prompt, and works on from its cache until a new one is due.
FIRST_PROMPT = 0
_TAIL_TOKENS = 16
_YARDSTICK_SHARE, _YARDSTICK_SECONDS = 0.1, (0.01, 0.1)


class Crowded(Exception):
    """An engine failed for want of the memory that others hold. It has been stopped, and may work alone."""


class Slicer:
    def __init__(
        self, fleet: Fleet, profile: Profile, seed: int, lengths: Lengths, record: Callable[[Slice], None]
    ) -> None:
        self.speeds: dict[str, Costs] = {}
        self.stage = "compare"
        self.visit = 0
        self.side_by_side = True
        self.wary = False  # whether a failure beside other engines may end in loading them one at a time
        self.fresh_every: int | None = None  # blocks, where a job knows how much the first token matters
        self.longest_slice = LONGEST_SLICE
        # Set until the job's first request has shown the speed. Is given its run, and returns the work that fits.
        self.fit: Callable[[str], Profile] | None = None
        self.profile = profile
        self.prices = Prices(profile)
        self._fleet = fleet
        self._seed = seed
        self._lengths = lengths
        self._record = record
        self._cached: WeakKeyDictionary[Engine, tuple[int, int]] = WeakKeyDictionary()  # its prompt's serial and depth
        self._tries: Counter[tuple[str, int]] = Counter()
        self._yardstick: tuple[float, float] | None = None  # when it was last read, and its time

    def begin(self, stage: str, seconds_a_round: float) -> None:
        self.stage, self.prices.seconds_a_round = stage, seconds_a_round
        self._price_rounds()

    def profile_of(self, name: str) -> Profile:
        if self.fit:
            return probe_for(self.profile)
        depth = self._fleet.root(name).depth
        return self.profile if depth is None else replace(self.profile, depth=depth)

    def request(self, name: str, serial: int, tokens: int, fresh: bool = True) -> Request:
        """A request that is not `fresh` repeats whichever prompt the engine holds."""
        serial, profile = self._own_serial(name, serial), self.profile_of(name)
        if engine := self._fleet.loaded.get(name):
            serial = serial if fresh else self._cached.get(engine, (serial, 0))[0]
            self._cached[engine] = serial, profile.depth
        turn = opening(profile, serial, self._seed, tokens, self._lengths.scale_of(name))
        return replace(self._request_for(name, serial, turn), fresh=fresh)

    def prompt_of(self, name: str, tokens: int, client: int = 0) -> str:
        """Return a prompt that the run reads as so many tokens, outside a chat.

        The prompts of one client begin alike, so a longer one is read on top of a shorter. Those of two clients do not.
        """
        profile = Profile(depth=max(0, tokens - _TAIL_TOKENS), prompt_tokens=min(tokens, _TAIL_TOKENS))
        return prompt_for(profile, 0, self._seed + client, self._lengths.scale_of(name))

    def _own_serial(self, name: str, serial: int) -> int:
        commands = self._fleet.commands
        shares = commands[name].url or self._fleet.shared_process(name) is not None
        return serial + _SERIALS_A_RUN * list(commands).index(name) if shares else serial

    def _request_for(self, name: str, serial: int, turn: Turn) -> Request:
        profile = self.profile
        fields, stream = {**profile.request, **self._fleet.commands[name].request}, profile.stream or profile.in_rounds
        request = Request(turn.prompt, turn.tokens, True, profile.chat, stream, self._seed + serial, fields)
        request.messages, request.inputs, request.task = turn.messages, turn.inputs, profile.task
        request.in_round, request.in_company = profile.in_rounds, profile.is_concurrent
        return request

    def recall(self, slices: list[Slice]) -> None:
        """A resumed job prices its work by what the recording shows."""
        for piece in slices:
            if piece.round:
                self.prices.tokens_by_stage[piece.stage] = piece.asked_tokens
            elif piece.answer.times and piece.stage == "compare":
                self._learn(piece.run, piece.answer, piece.answer.times[-1], piece.fresh)

    def warm_up(self, name: str, serial: int) -> None:
        """The first request of a process pays for page faults, graph building and any depth, so it is not timed."""
        known = self.speeds.get(name) or next(iter(self.speeds.values()), None)
        self.take(name, -1, serial, known.tokens_in(1.0, WARMUP_TOKENS) if known else WARMUP_TOKENS, kind="warmup")
        if self.fit and name in self.speeds:
            self._take_up(name, self.fit(name), serial)

    def _take_up(self, name: str, profile: Profile, serial: int) -> None:
        """Go on with the work that fits, now that the run has answered the short first request."""
        probed = of_first_request(self.profile_of(name)).prompt_tokens
        self.fit, self.profile = None, profile
        self.prices = Prices(profile, self.prices.seconds_a_round)
        if profile.in_rounds:
            costs = self.speeds[name]
            costs.prompt_seconds *= of_first_request(profile).prompt_tokens / probed
            self.prices.guess(name, costs)
            self._price_rounds()
        elif profile.prompt_tokens != probed:
            del self.speeds[name]
            self.warm_up(name, serial)

    def take(
        self,
        name: str,
        block: int,
        serial: int,
        tokens: int,
        fresh: bool = True,
        kind: Literal["warmup", "timed", "full"] = "timed",
        retries: int = 2,
    ) -> Answer | None:
        """None if the engine has failed."""
        if name not in self._fleet.loaded:
            return None
        depth = self.profile_of(name).depth
        if kind != "warmup" and self._cached.get(self._fleet.loaded[name], (0, depth))[1] != depth:
            self.warm_up(name, serial)  # the process last worked at another depth
            return self.take(name, block, serial, tokens, fresh, kind, retries)
        clock, pauses = self._fleet.clock, self._fleet.pauses
        before = self._read_yardstick(name, tokens, kind)
        piece, paused = (
            Slice(name, self.stage, block, 0, 0.0, tokens, Answer(), fresh, kind, self.visit),
            pauses.so_far(),
        )
        try:
            self._fleet.patiently(name, lambda: self._fill(piece, serial))
        except EngineError as error:
            if retries and pauses.so_far() != paused and not self._fleet.loaded[name].owned:
                # Its connection did not last the pause.
                return self.take(name, block, serial, tokens, False, kind, retries - 1)
            # Memory is taken by a load, which for llama-cli is every request, and by the first request after it.
            allocates = (kind == "warmup" and fresh) or not self._fleet.loaded[name].resident
            if self.wary and allocates and (beside := self._fleet.beside(name)) and may_be_crowding(error, beside):
                self._fleet.stop(name)
                raise Crowded from error
            self._fleet.fail(name, self._with_lengths(name, error))
            return None
        # A machine that pauses again and again is swapping or throttled, and the client would wait for that too.
        if retries and pauses.so_far() != paused:
            return self.take(name, block, serial, tokens, False, kind, retries - 1)
        answer = piece.answer
        if piece.round:
            self.prices.learn(name, piece.asked_tokens, clock() - piece.at)
            self._price_rounds()
        elif answer.times and (kind != "warmup" or name not in self.speeds):
            self._learn(name, answer, clock() - piece.at, fresh)
        piece.fresh = bool(piece.round) or (fresh and not self._came_from_cache(name, answer, depth))
        piece.first_token_at = self._fleet.first_token_at if self.profile.stream else None
        after = self._read_yardstick(name, tokens, kind)
        piece.side_by_side, piece.yardstick_ms = self.side_by_side, before and after and (before + after) / 2
        self._record(piece)
        return answer

    def _fill(self, piece: Slice, serial: int) -> None:
        name, fleet = piece.run, self._fleet
        first = of_first_request(self.profile_of(name))
        self._lengths.find(name, first, partial(self._count_texts, name))
        if piece.kind != "timed" or not self.profile.in_rounds:
            request = self.request(name, serial, piece.asked_tokens, piece.fresh)
            piece.at = fleet.clock()
            piece.answer, piece.process = fleet.ask(name, request)
            if not self.fit:
                self._lengths.settle(name, first, piece.answer, partial(self._count, name, request))
            return
        piece.asked_tokens = self.prices.tokens_by_stage.setdefault(self.stage, self.prices.tokens(self.stage))
        # A round that is played again must not find its prompts in the cache.
        self._tries[name, piece.block] += 1
        serial = self._own_serial(name, piece.block + _SERIALS_A_TRY * self._tries[name, piece.block])
        steady = bool((change := fleet.run(name).change) and change.steady_client)
        scale = self._lengths.scale_of(name)
        clients = clients_of(self.profile_of(name), serial, self._seed, piece.asked_tokens, steady, scale)
        piece.at = fleet.clock()
        piece.round, piece.process = fleet.play(name, clients, lambda turn: self._request_for(name, serial, turn))
        piece.answer = next((each.answer for each in piece.round if each.answer.times), Answer())

    def _count_texts(self, name: str, texts: list[str]) -> int | None:
        return self._count(name, self._request_for(name, 0, probe(self.profile, texts)))

    def _count(self, name: str, request: Request) -> int | None:
        return self._fleet.alone(name).count_tokens(request, lambda *_: None)

    def _with_lengths(self, name: str, error: EngineError) -> EngineError:
        """Add the figures to an error that says that the context is too small."""
        profile = self.profile_of(name)
        if str(error) != CONTEXT_TOO_SMALL or profile.prompt is not None or profile.calls or profile.task != "generate":
            return error
        self._fleet.observe(name)
        needed, context = profile.tokens_a_client(profile.prompt_tokens), self._fleet.facts(name).n_ctx
        if not context or needed <= context:
            return error
        return EngineError(f"{error} ({needed:,} tokens in a context of {context:,})", error.last_lines)

    def _price_rounds(self) -> None:
        for name, speed in self.speeds.items():
            speed.round_seconds = self.prices.seconds(name, self.prices.tokens(self.stage))

    def _read_yardstick(self, name: str, tokens: int, kind: str) -> float | None:
        """Side by side, the other run is the yardstick. One reading serves the slices on either side of it."""
        if self.side_by_side or kind == "warmup" or name not in self.speeds:
            return None
        if not self._yardstick or self._fleet.clock() - self._yardstick[0] > _YARDSTICK_SECONDS[0]:
            self._fleet.freeze(but=None)
            shortest, longest = _YARDSTICK_SECONDS
            seconds = max(shortest, min(_YARDSTICK_SHARE * tokens * self.speeds[name].token_seconds, longest))
            reading = yardstick_ms(seconds, self._fleet.facts(name).n_threads or 1)
            self._yardstick = self._fleet.clock(), reading
        return self._yardstick[1]

    def _came_from_cache(self, name: str, answer: Answer, depth: int) -> bool:
        if not answer.cached_tokens or not answer.prompt_tokens:
            return False
        profile = self.profile
        fixed = max(depth, self._lengths.scale_of(name).template)
        new = profile.prompt_tokens if profile.system_tokens or profile.tools else answer.prompt_tokens - fixed
        return answer.prompt_tokens - answer.cached_tokens < new / 4

    def _learn(self, name: str, answer: Answer, wall_seconds: float, fresh: bool) -> None:
        token_seconds = answer.token_seconds or answer.times[-1] / max(1, answer.gen_tokens)
        seen = Costs(token_seconds, answer.times[0], wall_seconds - answer.times[-1], burst_tokens(answer))
        seen.longest_slice = self.longest_slice
        if not (known := self.speeds.get(name)):
            self.speeds[name] = seen
            if self.profile.in_rounds:
                self.prices.guess(name, seen)
                self._price_rounds()
            return
        if not fresh:
            seen = replace(seen, prompt_seconds=known.prompt_seconds)
        self.speeds[name] = Costs(
            (known.token_seconds + seen.token_seconds) / 2,
            (known.prompt_seconds + seen.prompt_seconds) / 2,
            (known.idle_seconds + seen.idle_seconds) / 2,
            seen.burst_tokens,
            known.round_seconds,
            self.longest_slice,
        )
